"""Parsing of users' tables."""
