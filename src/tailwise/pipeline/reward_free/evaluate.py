"""Rule `evaluate`: what the policies of one reward and one τ achieve on the true table, computed exactly."""

from pathlib import Path

from tailwise.pipeline.reward_free.datasets import dataset_path
from tailwise.pipeline.reward_free.problem import Problem, Reward
from tailwise.pipeline.reward_free.records import Picture, PlanRecord, Result, read_records, write_records
from tailwise.tabular.certificates import empirical_model
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.evaluation import Evaluation, evaluate
from tailwise.tabular.policy import Policy


def run(out: Path, problem: Problem | None, reward: Reward, horizon: int, plans: Path, empirical: Path | None) -> None:
    """Where the truth is not known, the picture is of the policy on its own empirical model."""
    truth = reward.true_model(problem, horizon)
    records = read_records(plans, PlanRecord)
    first_seed = min((record.seed for record in records if record.seed is not None), default=None)
    results = []
    for record in records:
        policy = Policy.load(plans / record.policy_file)
        true = shown = evaluate(policy, truth) if truth else None
        if record.seed not in (None, first_seed):
            shown = None
        elif true is None and empirical:
            data = Dataset.load(dataset_path(empirical, record.budget, record.seed or 0))
            shown = evaluate(policy, empirical_model(data, reward.load(), horizon, smooth=record.smooth))
        results.append(
            Result(
                **record.model_dump(),
                true_cvar=true.cvar(record.tau) if true else None,
                true_mean=true.mean if true else None,
                picture=_picture(shown, record.tau) if shown else None,
            )
        )
    write_records(out, results)


def _picture(evaluation: Evaluation, tau: float) -> Picture:
    arrays = {name: getattr(evaluation, name).tolist() for name in ("returns", "probabilities", "visits")}
    return Picture(cvar=evaluation.cvar(tau), mean=evaluation.mean, **arrays)
