"""Reinforcement learning where the worst cases matter. docs/api.md lists the names here.

Each is imported on first use, so that a program pays only for the libraries that it needs.
"""

import importlib
from typing import Any

_HOMES = {
    "errors": ("TailwiseError", "TooLargeError"),
    "risk": (
        "CVaR",
        "Custom",
        "Mean",
        "Pow",
        "Spectrum",
        "Steps",
        "Wang",
        "discretise",
        "estimate_upper_risk",
        "lower_cvar",
        "parse_spectrum",
    ),
    "tabular.model": ("Model",),
    "tabular.rewards": ("Rewards",),
    "tabular.dataset": ("Dataset",),
    "tabular.policy": ("Agent", "Policy"),
    "tabular.readers": ("from_mdptoolbox", "from_quantecon", "read_log", "read_problem", "read_rewards"),
    "tabular.planning": ("Plan", "plan"),
    "tabular.evaluation": ("Evaluation", "evaluate", "rollouts"),
    "tabular.exploration": ("EXPLORERS", "BlackBox", "explore", "explore_until_pac", "stopping_times"),
    "tabular.certificates": ("NotCertifiedError", "empirical_model", "explore_until_certified", "plan_from_data"),
    "tabular.constrained": (
        "ConstrainedPlan",
        "ConstrainedPolicy",
        "InfeasibleError",
        "Limit",
        "constrain",
        "constrain_from_data",
        "evaluate_limits",
        "with_costs",
    ),
    "tasks.hazard_grid": ("hazard_grid",),
    "tasks.grid": ("grid",),
    "tasks.problems": ("load_problem", "load_rewards"),
    "tasks.gym_tables": ("from_gymnasium",),
    "tasks.gym_simulator": ("GymSimulator",),
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
