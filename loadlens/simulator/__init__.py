"""Synthetic homes and buildings, injected faults, and replay to a broker."""
