"""Import of history from InfluxDB and Home Assistant."""
