"""Matching, counts, metrics, scores, comparisons, slices and ranking. No I/O."""
