"""The best policy within limits on risk: an exact solver, SRCPO, and limits that hold from data."""

from tailwise.tabular.constrained.from_data import constrain_from_data
from tailwise.tabular.constrained.graph_solver import METHODS
from tailwise.tabular.constrained.infeasible import InfeasibleError, LeastRisk
from tailwise.tabular.constrained.solver import constrain
from tailwise.tabular.constrained.tables import with_costs
from tailwise.tabular.evaluation import evaluate as evaluate_limits
from tailwise.tabular.policy import Policy as ConstrainedPolicy

__all__ = [
    "METHODS",
    "ConstrainedPolicy",
    "InfeasibleError",
    "LeastRisk",
    "constrain",
    "constrain_from_data",
    "evaluate_limits",
    "with_costs",
]
