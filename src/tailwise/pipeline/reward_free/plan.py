"""Rule `plan`: the best policy for one reward and one τ, on the true table and on each empirical model."""

from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline.reward_free.datasets import datasets_in
from tailwise.pipeline.reward_free.options import Planning
from tailwise.pipeline.reward_free.problem import Problem, Reward
from tailwise.pipeline.reward_free.records import PlanRecord, write_records
from tailwise.tabular.certificates import plan_from_data
from tailwise.tabular.planning import Plan, plan


def run(
    out: Path,
    problem: Problem | None,
    reward: Reward,
    tau: float,
    options: Planning,
    empirical: Path | None,
    delta: float,
    smooth: list[bool],
) -> None:
    records = []

    def keep(made: Plan, **origin: Any) -> None:
        values = {name: getattr(made, name) for name in ("tau", "certified", "cvar", "upper", "mean")}
        records.append(PlanRecord(**values, **origin))
        made.policy.save(out / records[-1].policy_file)

    if model := reward.true_model(problem, options.horizon):
        keep(plan(model, tau=tau, **options.model_dump()))
    if empirical:
        rewards = reward.load()
        for budget, seed, data in datasets_in(empirical):
            for smoothed in smooth:
                made = plan_from_data(data, rewards, tau, delta=delta, smooth=smoothed, **options.model_dump())
                keep(made, smooth=smoothed, budget=budget, seed=seed, transitions=data.transitions)
    if not records:
        raise TailwiseError(f"{problem and problem.spec} has no table to plan on, so give `explore` or `logs`.")
    write_records(out, records)
