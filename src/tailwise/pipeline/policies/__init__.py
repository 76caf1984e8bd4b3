"""The jobs that train, evaluate and ship deep policies."""
