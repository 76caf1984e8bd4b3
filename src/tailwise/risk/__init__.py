"""Risk measures. Returns are judged by their lower tail, and costs by their upper tail; each name says which."""

from tailwise.risk.discretisation import Discretisation, discretise
from tailwise.risk.distributions import lower_cvar
from tailwise.risk.estimation import RiskEstimate, estimate_upper_risk
from tailwise.risk.goals import REWARD, Limit, LimitLike, Objective, as_limits, as_objectives
from tailwise.risk.measures import Chance, Entropic, EVaR, Measure, VaR
from tailwise.risk.parsing import parse_measure, parse_spectrum
from tailwise.risk.spectra import Blend, Custom, CVaR, Mean, Pow, Spectrum, Steps, Wang, Worst

__all__ = [
    "REWARD",
    "Blend",
    "CVaR",
    "Chance",
    "Custom",
    "Discretisation",
    "EVaR",
    "Entropic",
    "Limit",
    "LimitLike",
    "Mean",
    "Measure",
    "Objective",
    "Pow",
    "RiskEstimate",
    "Spectrum",
    "Steps",
    "VaR",
    "Wang",
    "Worst",
    "as_limits",
    "as_objectives",
    "discretise",
    "estimate_upper_risk",
    "lower_cvar",
    "parse_measure",
    "parse_spectrum",
]
