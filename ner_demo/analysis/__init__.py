"""Error analysis: mistake kinds, thresholds, weak slices and likely gold errors. No I/O."""
