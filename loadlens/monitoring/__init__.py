"""The daemon's health, status and metrics."""
