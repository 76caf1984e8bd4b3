"""Safety-Gymnasium's navigation tasks, batched in numba."""
