"""Benchmarks. Each topic measures loadlens and, where one exists, a baseline in the same run."""
