"""Delivery of results to InfluxDB 1.x, 2.x and 3."""
