"""The types that every layer shares: spans, documents, datasets and predictions. No I/O."""
