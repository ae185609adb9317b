"""Errors, option names and logging: the text that a user reads beside a result."""
