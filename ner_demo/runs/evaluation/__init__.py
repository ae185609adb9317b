"""`evaluate`, `extract`, `explain`, robustness and the regression gate."""
