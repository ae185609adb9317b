"""The record log, the result file, and resuming an interrupted run."""
