"""The config file: settings, endpoints, topics and routes."""
