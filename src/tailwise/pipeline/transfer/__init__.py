"""The study `transfer`: the same policies on our navigation tasks and on the real Safety-Gymnasium."""
