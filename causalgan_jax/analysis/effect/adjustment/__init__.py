"""Effects and their intervals from the table itself, by doubly robust adjustment for covariates."""
