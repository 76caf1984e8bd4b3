"""What a policy achieves on a model: computed exactly, or sampled."""

from tailwise.tabular.evaluation.exact import Evaluation, evaluate
from tailwise.tabular.evaluation.sampled import rollouts

__all__ = ["Evaluation", "evaluate", "rollouts"]
