"""Safety-Gymnasium's navigation tasks, batched in numba, and a bridge to the real ones."""
