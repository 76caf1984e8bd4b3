"""Reinforcement learning where the worst cases matter. docs/api.md lists the names here.

Each is imported on first use, so that a program pays only for the libraries that it needs.
"""

import importlib.util
import pkgutil
from typing import Any

_NAMES = {
    "errors": ("TailwiseError", "TooLargeError"),
    "risk": (
        "CVaR",
        "Custom",
        "Limit",
        "Mean",
        "Measure",
        "Pow",
        "Spectrum",
        "Steps",
        "Wang",
        "discretise",
        "estimate_upper_risk",
        "lower_cvar",
        "parse_measure",
        "parse_spectrum",
    ),
    "tabular.model": ("Model",),
    "tabular.rewards": ("Rewards",),
    "tabular.dataset": ("Dataset",),
    "tabular.policy": ("Agent", "Policy"),
    "tabular.readers": (
        "from_function",
        "from_mdptoolbox",
        "from_quantecon",
        "read_log",
        "read_problem",
        "read_rewards",
    ),
    "tabular.readers.policies": ("read_policy",),
    "tabular.readers.prism": ("read_prism",),
    "tabular.result": ("Plan",),
    "tabular.planning": ("Frontier", "frontier", "plan"),
    "tabular.final": ("with_final",),
    "tabular.evaluation": ("Evaluation", "evaluate", "rollouts"),
    "tabular.exploration": ("EXPLORERS", "BlackBox", "explore", "explore_until_pac", "stopping_times"),
    "tabular.certificates": (
        "NotCertifiedError",
        "compare_on_data",
        "empirical_model",
        "evaluate_on_data",
        "explore_until_certified",
        "plan_from_data",
    ),
    "tabular.constrained": (
        "ConstrainedPolicy",
        "InfeasibleError",
        "constrain",
        "constrain_from_data",
        "evaluate_limits",
        "with_costs",
    ),
    "tasks.hazard_grid": ("hazard_grid",),
    "tasks.grid": ("grid",),
    "tasks.problems": ("load_possible", "load_problem", "load_rewards"),
    "tasks.gym_tables": ("from_gymnasium",),
    "tasks.gym_simulator": ("GymSimulator",),
}
_DEEP_NAMES = {
    "deep.task": ("Task",),
    "deep.settings": ("settings_for",),
    "deep.training": ("train",),
    "deep.policy": ("DeepPolicy",),
    "deep.evaluation": ("evaluate_deep",),
    "deep.film": ("film",),
    "tasks.control": ("load_task", "make_task"),
    "deep.comparison": ("compare_runs",),
    "tasks.table_env": ("TableEnv",),
    "tasks.gym_task": ("GymAgent", "gym_task"),
}
# Where each public name is defined. The pipeline reads this to tell which code a user's module depends on.
HOMES = {
    name: f"{__name__}.{module}:{name.removesuffix('_deep')}"
    for module, names in (_NAMES | _DEEP_NAMES).items()
    for name in names
}
HOMES |= {"ConstrainedPlan": HOMES["Plan"], "CostLimit": HOMES["Limit"]}
# `import *` leaves out the deep names, which would load torch.
__all__ = sorted(name for names in _NAMES.values() for name in names)


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        globals()[name] = pkgutil.resolve_name(HOMES[name])
    except ModuleNotFoundError as error:
        if error.name == "torch":
            error.add_note(f"{__name__}.{name} needs the extra `deep`: install {__name__}[deep].")
        raise
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(HOMES) if importlib.util.find_spec("torch") else __all__
