"""The greatest mean reward within limits on the upper-tail risks of costs: an exact solver, and SRCPO."""

from tailwise.tabular.constrained.evaluation import ConstrainedEvaluation, LimitReport, evaluate_limits
from tailwise.tabular.constrained.infeasible import InfeasibleError, LeastRisk
from tailwise.tabular.constrained.limit import Limit
from tailwise.tabular.constrained.policy import ConstrainedAgent, ConstrainedPolicy
from tailwise.tabular.constrained.solver import METHODS, ConstrainedPlan, constrain
from tailwise.tabular.constrained.tables import constrain_from_data, estimated_model, with_costs

__all__ = [
    "METHODS",
    "ConstrainedAgent",
    "ConstrainedEvaluation",
    "ConstrainedPlan",
    "ConstrainedPolicy",
    "InfeasibleError",
    "LeastRisk",
    "Limit",
    "LimitReport",
    "constrain",
    "constrain_from_data",
    "estimated_model",
    "evaluate_limits",
    "with_costs",
]
