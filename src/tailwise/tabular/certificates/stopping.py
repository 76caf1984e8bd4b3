"""Exploring until the certificates for named rewards are narrow."""

import math
from collections.abc import Sequence
from typing import Unpack

from tailwise.errors import TailwiseError
from tailwise.progress import progress
from tailwise.tabular.certificates.from_data import DataOptions, plan_from_data
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.exploration.black_box import BlackBox
from tailwise.tabular.exploration.explorer import Settings
from tailwise.tabular.exploration.runs import Options, begin, check_epsilon, transition_limit
from tailwise.tabular.model import Model
from tailwise.tabular.planning.backward import Task
from tailwise.tabular.planning.planner import tau_list
from tailwise.tabular.rewards import Rewards

DEFAULT_BLACK_BOX_TRANSITIONS = 10**7
_LEAST_GROWTH = 1.03
_ROUGH_TOLERANCE = 0.03


def explore_until_certified(
    simulator: Model | BlackBox,
    horizon: int,
    rewards: Rewards | Sequence[Rewards],
    tau: float | Sequence[float],
    epsilon: float,
    *,
    discount: float = 1.0,
    per_start: bool = False,
    eta: float | None = None,
    tolerance: float = Task.tolerance,
    max_transitions: int | None = None,
    **options: Unpack[Options],
) -> Dataset:
    """Explore until the certificate for each reward and τ is at most `epsilon` wide.

    Rewards decide only when to stop, so the data serve other rewards as well; and stopping on a certificate does
    not weaken it. If `max_transitions` come first (by default 10⁷ for a black box), `NotCertifiedError` carries the
    data collected. The other options are those of `explore` and `plan`.
    """
    check_epsilon(epsilon)
    tables, taus = [rewards] if isinstance(rewards, Rewards) else rewards, tau_list(tau)
    if not tables:
        raise TailwiseError("Give at least one reward to certify.")
    settings = Settings(horizon, **options)
    run = begin(simulator, settings)
    limit = transition_limit(run)
    if max_transitions is not None or not isinstance(simulator, Model):
        limit = min(limit, run.transitions + (max_transitions or DEFAULT_BLACK_BOX_TRANSITIONS))

    def widest_certificate(data: Dataset, precision: float) -> float:
        objective: DataOptions = {"discount": discount, "per_start": per_start, "eta": eta, "tolerance": precision}
        objective |= {"delta": settings.delta, "horizon": horizon}
        plans = [plan for table in tables for plan in plan_from_data(data, table, taus, **objective)]
        width = max(plan.certified[1] - plan.certified[0] for plan in plans if plan.certified)
        # Rough plans are enough to show that a certificate is still far too wide.
        rounding = max(plan.upper - plan.cvar for plan in plans)
        conclusive = precision == tolerance or width - 20 * rounding > epsilon
        return width if conclusive else widest_certificate(data, tolerance)

    total, width, least_growth = max(run.transitions, 10 * horizon), math.inf, _LEAST_GROWTH
    with progress("Exploring", None, " transitions") as advance:
        while True:
            run.run(min(total, limit), 0.0, advance)
            data, earlier = run.dataset(), width
            try:
                width = widest_certificate(data, max(tolerance, _ROUGH_TOLERANCE))
            except TailwiseError as error:
                if earlier == math.inf:
                    raise
                raise NotCertifiedError(str(error), data) from error
            if width <= epsilon:
                return data
            if total >= limit:
                raise NotCertifiedError(
                    f"After {data.transitions:.3g} transitions the certificate is still {width:.4g} wide, not "
                    f"{epsilon:g}. Allow more transitions or a larger epsilon. No amount of data narrows it below a "
                    "few times the planner's tolerance, or where one transition has several rewards.",
                    data,
                )
            # Widths fall like 1/n at first and like 1/√n later, so this seldom overshoots; one that has stopped
            # falling is looked at ever less often.
            least_growth = min(least_growth**2, 4) if width > 0.998 * earlier else _LEAST_GROWTH
            total = int(total * min(max(width / epsilon, least_growth), 4)) + 1


class NotCertifiedError(TailwiseError):
    """Exploration had to stop before the certificates were narrow enough. `dataset` holds what it collected."""

    def __init__(self, message: str, dataset: Dataset) -> None:
        super().__init__(message)
        self.dataset = dataset
