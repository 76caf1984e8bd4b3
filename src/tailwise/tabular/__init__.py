"""Finite problems: models, exploration, planning, evaluation, certificates and constraints."""
