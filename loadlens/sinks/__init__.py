"""Destinations of stored results: InfluxDB, Home Assistant and CSV export."""
