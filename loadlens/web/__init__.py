"""The HTTP server of the daemon: web page, health check and metrics."""
