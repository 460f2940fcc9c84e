"""Numerical solvers that take and return arrays: sparse coding and association mining."""

lazy from loadlens.solvers.lasso import SparseCoder
lazy from loadlens.solvers.mining import generic_rules

__all__ = ["SparseCoder", "generic_rules"]
