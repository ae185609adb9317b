"""Words, tokens, tags, offset units and Unicode normalization."""
