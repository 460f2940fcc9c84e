"""Disaggregation of a home's mains into appliance categories: models, training and scoring.

Array shapes use k for categories, m for windows (rows) and n for hours (columns).
"""
