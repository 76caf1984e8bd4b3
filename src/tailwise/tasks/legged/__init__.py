"""Legged robots in PyBullet that follow a velocity command."""
