"""`tailwise constrain`, and `tailwise evaluate` for its policies."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.cli.reading import reading_options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.tabular.evaluation import Evaluation
    from tailwise.tabular.evaluation.exact import LimitReport
    from tailwise.tabular.model import Model
    from tailwise.tabular.result import Plan
    from tailwise.tabular.rewards import Rewards

_DATA_OPTIONS = ("delta", "trust_estimates", "possible", "return_range", "other_rewards")
# A gap of more than this share of the value comes with advice.
_WIDE_GAP = 1e-3


@click.command("constrain", short_help="Find the best policy within limits on risk.")
@click.argument("problem")
@options.horizon_option
@click.option(
    "--limit",
    "given",
    type=(str, str, float),
    multiple=True,
    required=True,
    metavar="COLUMN MEASURE BOUND",
    help="Keep a measure of a cost's total at or below BOUND, or one of the reward's at or above it; repeatable. "
    "MEASURE is mean, worst:25%, cvar:0.75, blend:0.5,0.9, pow:0.5, wang:1, steps:…, var:0.95 or entropic:0.5; or "
    "chance:X, with the greatest chance of a total worse than X as BOUND.",
)
@click.option(
    "--objective", default="mean", show_default=True, metavar="MEASURE", help="What to optimise within the limits."
)
@click.option("--minimise", metavar="COLUMN", help="Minimise this cost, instead of maximising the reward.")
@click.option("--final", metavar="TABLE", help="A payoff on the state in which an episode ends.")
@options.start_option
@click.option("--reward", metavar="TABLE", help="A reward table. Needed with data; otherwise replaces the rewards.")
@click.option(
    "--cost",
    metavar="TABLE",
    help="A table with the limits' columns. [default: the problem itself; with data, the reward table]",
)
@options.discount_option
@options.delta_option
@click.option(
    "--trust-estimates", is_flag=True, help="With data: the policy fitted to them, which may break its limits."
)
@click.option("--possible", metavar="TABLE", help="With data: no outcome can happen but those that this table lists.")
@click.option(
    "--return-range", type=(float, float), metavar="LOW HIGH", help="With data: the least and greatest possible total."
)
@click.option("--other-rewards", is_flag=True, help="With a log: the tables differ on purpose from what it paid.")
@click.option(
    "--method",
    type=click.Choice(["lp", "srcpo"], case_sensitive=False),
    default="lp",
    show_default=True,
    help="The exact solver, or the paper's policy gradient.",
)
@click.option(
    "--tolerance",
    type=float,
    help="Stop within this share of the optimum. [default: 1e-9; 1e-4 for smooth spectra, rounded costs and data]",
)
@click.option(
    "--effort", type=float, default=1.0, show_default=True, help="Stop after this much work; 1 is about ten seconds."
)
@click.option("--cells", type=int, help="How finely to remember a cost that must be rounded. [default: by size]")
@click.option("--iterations", type=int, default=300, show_default=True, help="SRCPO's iterations.")
@options.env_arg_option
@reading_options
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="POLICY",
    help="Save the policy: as a table that people can read if the name ends in .csv, and otherwise as an archive.",
)
@options.force_option
@options.json_option
def command(
    problem: str,
    horizon: int | None,
    given: tuple[tuple[str, str, float], ...],
    minimise: str | None,
    start: tuple[str, ...],
    reward: str | None,
    cost: str | None,
    env_args: dict[str, Any],
    out: Path | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find the best policy within limits on the risks of costs, or of the reward.

    PROBLEM is a table with cost columns, gym:ID with --cost, or hazard-grid. It may also be a dataset or a log of
    transitions, with --reward; the limits then hold on the true problem with probability 1 - delta.
    """
    from tailwise.risk import REWARD, Limit
    from tailwise.tabular.constrained import constrain
    from tailwise.tabular.readers.headers import column_name
    from tailwise.tasks.problems import load_problem

    limits = [Limit(column_name(column), measure, bound) for column, measure, bound in given]
    signals = [*(limit.signal for limit in limits), column_name(minimise or REWARD)]
    options.check_outputs([out], [problem, reward, cost, settings["possible"], settings["final"]], force)
    unused = ("tolerance", "effort") if settings["method"] == "srcpo" else ("iterations",)
    options.refuse_options(f"to the method {settings['method']}", *unused)
    settings |= {"limits": limits, "minimise": signals[-1], "readable": bool(out and out.suffix.lower() == ".csv")}
    if options.holds_data(problem):
        options.refuse_options("to data, which record their own starts", "start")
        if settings["trust_estimates"]:
            options.refuse_options("with --trust-estimates", "delta")
        plan = _from_data(problem, reward, cost, env_args, signals, horizon=horizon, **settings)
    else:
        options.refuse_options("to a problem that is known in full", *_DATA_OPTIONS)
        need_reward = reward is None and REWARD in signals
        model = load_problem(problem, start=options.parse_start(start), env_args=env_args, need_reward=need_reward)
        steps = options.horizon_of(problem, horizon)
        model = _with_tables(model, steps, signals, reward, cost, env_args)
        settings["limits"] = [Limit(model.cost_name(limit.signal), limit.measure, limit.bound) for limit in limits]
        settings["minimise"] = model.cost_name(signals[-1])
        plan = constrain(model, steps, **{name: value for name, value in settings.items() if name not in _DATA_OPTIONS})
    if out:
        plan.save(out, overwrite=force)
    if as_json:
        options.print_json(_record(plan) | _plan_record(plan))
    else:
        _print_limits(plan)
        click.echo(_describe(plan, settings["delta"]))


def evaluate_constrained(
    policy_path: Path,
    model: "Model",
    as_json: bool,
    *,
    start_given: bool = False,
    reward: str | None = None,
    cost: str | None = None,
    env_args: dict[str, Any] | None = None,
) -> None:
    """Print a saved policy's reward and true risks on `model`: from its planned start, unless `start_given`."""
    from tailwise.tabular.constrained import evaluate_limits
    from tailwise.tabular.policy import Policy

    policy = Policy.load(policy_path)
    assert policy.horizon is not None and policy.start is not None
    model = _with_tables(model, policy.horizon, policy.memory.signals, reward, cost, env_args)
    if not start_given:
        model = options.at_planned_start(model, policy.states, policy.start)
    result = evaluate_limits(policy, model)
    if as_json:
        options.print_json(_record(result) | {"mean": result.reward})
    else:
        _print_limits(result)
        click.echo(f"Mean reward: {result.reward:.7g}")


def _cost_tables(spec: str, signals: Iterable[str], env_args: dict[str, Any] | None) -> dict[str, "Rewards"]:
    from tailwise.tasks.problems import load_rewards

    columns = [signal for signal in dict.fromkeys(signals) if signal != "reward"]
    return {column: load_rewards(spec, column=column, env_args=env_args) for column in columns}


def _with_tables(
    model: "Model",
    horizon: int,
    signals: Iterable[str],
    reward: str | None,
    cost: str | None,
    env_args: dict[str, Any] | None,
) -> "Model":
    from tailwise.tabular.constrained import with_costs
    from tailwise.tasks.problems import load_rewards

    if reward is not None:
        model = load_rewards(reward, env_args=env_args).applied_to(model, horizon)
    if cost is not None:
        return with_costs(model, _cost_tables(cost, signals, env_args), horizon)
    if not model.costs and set(signals) != {"reward"}:
        raise TailwiseError(
            'The problem has no costs. Add a column whose title begins with "cost", or name a table with --cost.'
        )
    return model


def _from_data(
    path: str,
    reward: str | None,
    cost: str | None,
    env_args: dict[str, Any],
    signals: list[str],
    possible: str | None,
    **settings: Any,
) -> "Plan":
    from tailwise.tabular.constrained import constrain_from_data
    from tailwise.tabular.readers import read_dataset
    from tailwise.tasks.problems import load_possible, load_rewards

    data = read_dataset(path)
    if (spec := cost or reward) is None or (reward is None and "reward" in signals):
        raise TailwiseError(
            f"{path} holds data, of which only the transitions are used. Name a table of rewards with --reward, and "
            "another with --cost if the costs are not in the first."
        )
    costs = _cost_tables(spec, signals, env_args)
    # One table may serve for all the costs, and need not have a reward if nothing is asked about that.
    rewards = load_rewards(reward, env_args=env_args) if reward and (cost or "reward" in signals) else None
    outcomes = load_possible(possible, env_args=env_args) if possible else None
    return constrain_from_data(data, rewards, costs, possible=outcomes, **settings)


def _record(result: "Evaluation | Plan") -> dict[str, Any]:
    objective_is_reward = not result.policy.objective or result.policy.objective.sign > 0
    limits = [
        {"column": report.limit.signal, "spectrum": str(report.limit.measure), "bound": report.limit.bound}
        | {"risk": report.risk, "least": report.least if math.isfinite(report.least) else None}
        | {"kept": report.kept, "beta": report.beta}
        | ({} if report.estimate is None else {"estimate": report.estimate})
        for report in result.reports
    ]
    return {
        "reward": result.reward if result.model.reward.any() or objective_is_reward else None,
        "risks": result.risks,
        "limits": limits,
    }


def _plan_record(plan: "Plan") -> dict[str, Any]:
    names = ("value", "bound", "mean", "upper", "exact", "unfinished", "method", "rounded", "estimated")
    record = {"objective": str(plan.objective.measure)} | {name: getattr(plan, name) for name in names}
    record["kept"] = plan.reports[0].kept
    return record | ({"certified": plan.certified} if plan.estimated else {})


def _print_limits(result: "Evaluation | Plan") -> None:
    policy, model = result.policy, result.model
    discounted = "" if policy.discount == 1 else f", discounted by {policy.discount:g}"
    starts = [state for state, chance in zip(model.states, model.start, strict=True) if chance > 0]
    origin = f"state {starts[0]}" if len(starts) == 1 else "a random start"
    span = f"over {policy.horizon} steps" if policy.horizon else "with no horizon"
    click.echo(f"Totals {span}{discounted}, from {origin}\n")
    bracketed = any(report.least != report.risk for report in result.reports)
    options.print_table([_row(report, bracketed) for report in result.reports])
    click.echo()


def _row(report: "LimitReport", bracketed: bool) -> dict[str, object]:
    limit = report.limit
    row: dict[str, object] = {"total of": limit.signal, "measure": limit.objective.words}
    bound = f"{'at least' if limit.objective.direction > 0 else 'at most'} {limit.bound:.7g}"
    if not report.proved:
        return row | {"estimate": report.risk, "limit": bound}
    if report.estimate is not None:
        row |= {"estimate": report.estimate, "at worst": report.risk}
    else:
        row |= {"at best": report.least, "at worst": report.risk} if bracketed else {"value": report.risk}
    kept = "yes" if report.kept else "too close to tell" if limit.kept_by(report.least) else "no"
    return row | {"limit": bound, "kept": kept}


def _describe(plan: "Plan", delta: float) -> str:
    """The plan's value, and how far it can be trusted."""
    objective, about = plan.objective, ", estimated" * plan.estimated
    lines = [f"Mean {objective.signal}{about}: {plan.mean:.7g}"]
    if objective.tau != 1:
        lines.insert(0, f"{objective.words.capitalize()} of {objective.signal}{about}: {plan.value:.7g}")
    if plan.unfinished > _WIDE_GAP:
        lines.append(f"The horizon cuts off {plan.unfinished:.1%} of episodes before they end.")
    if plan.estimated and not plan.reports[0].proved:
        lines.append(
            "These are estimates from the data, with no guarantee: the policy is fitted to the luck in them, so its\n"
            "true risks may pass the limits."
        )
    elif plan.estimated:
        worth = (
            "" if plan.certified is None else ", and its {} is from {:.7g} to {:.7g}".format(objective, *plan.certified)
        )
        lines.append(f"With probability {1 - delta:.10g}, the policy keeps the limits on the true problem{worth}.")
    elif plan.exact:
        lines.append("Exact: no policy within the limits does better.")
    else:
        lines.append(f"No policy within the limits does better than {plan.bound:.7g}.")
        if plan.method == "srcpo":
            lines[-1] += " That bound is a quick one; the method lp gives a tight one."
        elif abs(plan.bound - plan.value) > _WIDE_GAP * abs(plan.value):
            lines[-1] += f" A greater --effort{' or more --cells' * plan.rounded} may narrow the gap."
    return "\n".join(lines)
