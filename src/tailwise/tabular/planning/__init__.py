"""Planning for a measure of the total reward or cost, by dynamic programming."""

from tailwise.tabular.planning.planner import plan
from tailwise.tabular.planning.trade_off import Frontier, FrontierPoint, frontier
from tailwise.tabular.result import Plan

__all__ = ["Frontier", "FrontierPoint", "Plan", "frontier", "plan"]
