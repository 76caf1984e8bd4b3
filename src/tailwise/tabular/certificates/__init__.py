"""Planning from data, with bounds that hold on the true problem."""

from tailwise.tabular.certificates.empirical import empirical_model
from tailwise.tabular.certificates.from_data import plan_from_data
from tailwise.tabular.certificates.stopping import NotCertifiedError, explore_until_certified

__all__ = ["NotCertifiedError", "empirical_model", "explore_until_certified", "plan_from_data"]
