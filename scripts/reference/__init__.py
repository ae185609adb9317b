"""Generate the reference pages in docs/ from the docstrings and the argument parsers."""
