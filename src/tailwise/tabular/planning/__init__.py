"""Planning for the lower-tail CVaR of the return: CVaR-VI and CVaR-VI-DISC (Ni, Liu and Lai, 2024)."""

from tailwise.tabular.planning.planner import plan
from tailwise.tabular.result import Plan

__all__ = ["Plan", "plan"]
