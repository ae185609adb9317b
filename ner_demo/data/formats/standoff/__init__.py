"""Formats that store annotations beside the text, by offsets."""
