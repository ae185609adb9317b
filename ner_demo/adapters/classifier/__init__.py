"""Token classifiers: tokenization, PyTorch inference and tag decoding."""
