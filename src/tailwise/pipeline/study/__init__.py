"""The comparison of SRCPO with its baselines: its runs, their records in git, and the reports drawn from those."""
