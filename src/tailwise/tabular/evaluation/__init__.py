"""What any policy achieves on a model: computed exactly, or sampled."""

from tailwise.tabular.evaluation.exact import Evaluation, LimitReport, evaluate
from tailwise.tabular.evaluation.sampled import rollouts

__all__ = ["Evaluation", "LimitReport", "evaluate", "rollouts"]
