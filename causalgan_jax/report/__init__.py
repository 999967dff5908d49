"""A run's report: its figures, its verdicts, and advice on what to do next."""
