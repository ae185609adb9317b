"""The zero-shot span models GLiNER and GLiNER2."""
