"""Training and validation of the shipped appliance model."""
