"""Formats with one tag for each token."""
