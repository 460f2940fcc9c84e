"""Delivery of results to Home Assistant: entities through MQTT, and hourly statistics."""
