"""Estimates by minute for a stored home, shared by the workers, the sinks and the web page."""
