"""The study `study`: SRCPO beside its baselines, as in Kim et al. (2024)."""
