"""Planning and evaluating on data, with bounds that hold on the true problem."""

from tailwise.tabular.certificates.comparison import Comparison, DataEvaluation, compare_on_data, evaluate_on_data
from tailwise.tabular.certificates.estimates import empirical_model
from tailwise.tabular.certificates.from_data import plan_from_data
from tailwise.tabular.certificates.stopping import NotCertifiedError, explore_until_certified

__all__ = [
    "Comparison",
    "DataEvaluation",
    "NotCertifiedError",
    "compare_on_data",
    "empirical_model",
    "evaluate_on_data",
    "explore_until_certified",
    "plan_from_data",
]
