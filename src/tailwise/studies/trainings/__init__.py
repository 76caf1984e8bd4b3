"""Deep runs: their jobs, their records in git, and the study `policies`."""
