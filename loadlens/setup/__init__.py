"""Meter detection, config writing and config checks, for `loadlens init` and `check`."""
