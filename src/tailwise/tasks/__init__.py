"""Built-in problems and environments."""
