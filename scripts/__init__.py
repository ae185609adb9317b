"""Checks and benchmarks that run from a clone, and are not part of the package."""
