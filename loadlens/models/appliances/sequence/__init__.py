"""The `unet` method: a network for each of minute, quarter-hour and hourly readings."""
