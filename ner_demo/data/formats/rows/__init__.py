"""Formats whose documents are rows of JSON, Parquet or a table."""
