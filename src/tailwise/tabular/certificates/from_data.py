"""Planning on a dataset (Algorithm 2 of Ni, Liu and Lai)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack, overload

import numpy as np

from tailwise.checks import check_horizon
from tailwise.tabular.certificates.bounds import Certifier
from tailwise.tabular.certificates.empirical import Evidence
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.exploration.explorer import DEFAULT_DELTA, check_delta
from tailwise.tabular.planning.backward import Task
from tailwise.tabular.planning.planner import PlanOptions, solve, tau_list
from tailwise.tabular.result import Plan
from tailwise.tabular.rewards import Rewards


class DataOptions(PlanOptions, total=False):
    """The options of `plan_from_data`, which describes them."""

    delta: float
    horizon: int | None
    smooth: bool
    certify: bool


@overload
def plan_from_data(data: Dataset, rewards: Rewards, tau: float, **options: Unpack[DataOptions]) -> Plan: ...
@overload
def plan_from_data(
    data: Dataset, rewards: Rewards, tau: Sequence[float], **options: Unpack[DataOptions]
) -> list[Plan]: ...
def plan_from_data(
    data: Dataset,
    rewards: Rewards,
    tau: float | Sequence[float],
    *,
    delta: float = DEFAULT_DELTA,
    horizon: int | None = None,
    smooth: bool = True,
    certify: bool = True,
    **options: Unpack[PlanOptions],
) -> Plan | list[Plan]:
    """Plan on the empirical model, and bound the result on the true problem.

    Trust `Plan.certified`. `Plan.cvar` is only an estimate, and is often far too high, since rare outcomes are the
    last to be seen.

    Args:
        delta: the chance that any certificate from this dataset, for any reward and τ, is wrong.
        horizon: by default, that of the data.
        smooth: plan on empirical-Bayes estimates. False plans on raw frequencies, as the paper does.
        certify: False skips the certificates, for studies that know the true problem.
        options: as in `plan`.
    """
    check_delta(delta)
    check_horizon(data.horizon if horizon is None else horizon)
    evidence = Evidence.of(data, rewards, horizon)
    model = evidence.model(smooth)
    task = Task(
        model,
        evidence.horizon,
        rewards.possible_values,
        evidence.observed(model),
        data.known_start is not None,
        **options,
    )
    plans = [replace(plan, estimated=True) for plan in solve(task, tau_list(tau))]
    if certify:
        bounds = Certifier(evidence, delta, task.discount, task.per_start).certify(plans)
        plans = [replace(plan, certified=pair) for plan, pair in zip(plans, bounds, strict=True)]
    return plans if np.ndim(tau) else plans[0]
