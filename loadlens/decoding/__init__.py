"""Decoding of MQTT payloads into samples, according to each meter's configuration."""
