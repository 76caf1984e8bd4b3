"""Built-in problems and environments."""

GYM_PREFIX = "gym:"
