"""Risk measures. Returns are judged by their lower tail, and costs by their upper tail; each name says which."""

from tailwise.risk.discretisation import Discretisation, discretise
from tailwise.risk.distributions import lower_cvar
from tailwise.risk.estimation import RiskEstimate, estimate_upper_risk
from tailwise.risk.spectra import Custom, CVaR, Mean, Pow, Spectrum, Steps, Wang, parse_spectrum

__all__ = [
    "CVaR",
    "Custom",
    "Discretisation",
    "Mean",
    "Pow",
    "RiskEstimate",
    "Spectrum",
    "Steps",
    "Wang",
    "discretise",
    "estimate_upper_risk",
    "lower_cvar",
    "parse_spectrum",
]
