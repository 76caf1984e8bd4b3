"""Reward-free exploration: CVaR-RF-UCRL (Ni, Liu and Lai, 2024) and its variants."""

from tailwise.tabular.exploration.black_box import BlackBox
from tailwise.tabular.exploration.explorer import DEFAULT_DELTA, DEFAULT_EXPLORER, EXPLORERS
from tailwise.tabular.exploration.runs import explore, explore_until_pac, stopping_times

__all__ = [
    "DEFAULT_DELTA",
    "DEFAULT_EXPLORER",
    "EXPLORERS",
    "BlackBox",
    "explore",
    "explore_until_pac",
    "stopping_times",
]
