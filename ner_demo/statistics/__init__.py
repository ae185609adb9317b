"""Intervals and significance tests on count vectors. This package knows nothing of spans.

A unit is what is sampled independently: a document, or a group of documents. Its vector holds a
credit and a total for each ratio, and a metric is the mean of those ratios over the summed units.
`significance.py` is the only module that decides whether a difference is real.
"""
