"""Association rules and anomaly alerts for buildings."""
