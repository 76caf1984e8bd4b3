"""`tailwise constrain`, and `tailwise evaluate` for its policies."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.risk import Limit
    from tailwise.tabular.evaluation import Evaluation
    from tailwise.tabular.model import Model
    from tailwise.tabular.policy import Policy
    from tailwise.tabular.result import Plan
    from tailwise.tabular.rewards import Rewards


@click.command("constrain", short_help="Find the greatest mean reward within limits on risk.")
@click.argument("problem")
@options.horizon_option
@click.option(
    "--limit",
    "given",
    type=(str, str, float),
    multiple=True,
    required=True,
    metavar="COLUMN SPECTRUM BOUND",
    help="Keep the upper-tail risk of a cost's total at or below BOUND; repeatable. SPECTRUM is mean, cvar:0.75 (the "
    "mean of the worst 25%), pow:0.5, wang:1.0 or steps:0.4,1,2.5@0.5,0.8.",
)
@options.start_option
@click.option("--reward", metavar="TABLE", help="A reward table. Needed with data; otherwise replaces the rewards.")
@click.option(
    "--cost",
    metavar="TABLE",
    help="A table with the limits' columns. [default: the problem itself; with data, the reward table]",
)
@options.discount_option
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
    help="Stop within this share of the optimum. [default: 1e-9 for step spectra on exact costs, else 1e-4]",
)
@click.option(
    "--effort", type=float, default=1.0, show_default=True, help="Stop after this much work; 1 is about ten seconds."
)
@click.option("--cells", type=int, help="How finely to remember a cost that must be rounded. [default: by size]")
@click.option("--iterations", type=int, default=300, show_default=True, help="SRCPO's iterations.")
@options.env_arg_option
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), metavar="POLICY", help="Save the policy.")
@options.force_option
@options.json_option
def command(
    problem: str,
    horizon: int | None,
    given: tuple[tuple[str, str, float], ...],
    start: tuple[str, ...],
    reward: str | None,
    cost: str | None,
    env_args: dict[str, Any],
    out: Path | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find the greatest mean reward within limits on the risks of costs.

    PROBLEM is a CSV table with cost columns, gym:ID with --cost, or hazard-grid; or else a dataset or a log of
    transitions, which needs --reward and gives estimates.
    """
    from tailwise.risk import Limit
    from tailwise.storage import check_writable
    from tailwise.tabular.constrained import constrain
    from tailwise.tabular.readers.headers import column_name
    from tailwise.tasks.problems import load_problem

    limits = [Limit(column_name(column), spectrum, bound) for column, spectrum, bound in given]
    if out:
        check_writable(out, force)
    unused = ("tolerance", "effort") if settings["method"] == "srcpo" else ("iterations",)
    options.refuse_options(f"to the method {settings['method']}", *unused)
    if options.holds_data(problem):
        options.refuse_options("to data, which record their own starts", "start")
        plan = _from_data(problem, reward, cost, env_args, limits, horizon=horizon, **settings)
    else:
        model = load_problem(problem, start=options.parse_start(start), env_args=env_args, need_reward=reward is None)
        steps = options.horizon_of(problem, horizon)
        plan = constrain(_with_tables(model, steps, limits, reward, cost, env_args), steps, limits, **settings)
    if out:
        plan.policy.save(out, overwrite=force)
    if as_json:
        names = ("upper", "exact", "method", "rounded", "estimated")
        options.print_json(_record(plan) | {name: getattr(plan, name) for name in names})
    else:
        _print(plan, plan.policy, plan.policy.states, plan.policy.start.tolist(), "estimated " * plan.estimated)
        click.echo(_verdict(plan))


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
    model = _with_tables(model, policy.horizon, policy.limits, reward, cost, env_args)
    if not start_given:
        model = options.at_planned_start(model, policy.states, policy.start)
    result = evaluate_limits(policy, model)
    if as_json:
        options.print_json(_record(result) | {"mean": result.reward})
    else:
        _print(result, policy, model.states, model.start.tolist(), "")


def _cost_tables(spec: str, limits: Sequence["Limit"], env_args: dict[str, Any] | None) -> dict[str, "Rewards"]:
    from tailwise.tasks.problems import load_rewards

    columns = dict.fromkeys(limit.signal for limit in limits)
    return {column: load_rewards(spec, column=column, env_args=env_args) for column in columns}


def _with_tables(
    model: "Model",
    horizon: int,
    limits: Sequence["Limit"],
    reward: str | None,
    cost: str | None,
    env_args: dict[str, Any] | None,
) -> "Model":
    from tailwise.tabular.constrained import with_costs
    from tailwise.tasks.problems import load_rewards

    if reward is not None:
        model = load_rewards(reward, env_args=env_args).applied_to(model, horizon)
    if cost is not None:
        return with_costs(model, _cost_tables(cost, limits, env_args), horizon)
    if not model.costs:
        raise TailwiseError(
            'The problem has no costs. Add a column whose title begins with "cost", or name a table with --cost.'
        )
    return model


def _from_data(
    path: str, reward: str | None, cost: str | None, env_args: dict[str, Any], limits: list["Limit"], **settings: Any
) -> "Plan":
    from tailwise.tabular.constrained import constrain_from_data
    from tailwise.tabular.readers import read_dataset
    from tailwise.tasks.problems import load_rewards

    data = read_dataset(path)
    if reward is None:
        raise TailwiseError(
            f"{path} holds data, of which only the transitions are used. Name a table of rewards with --reward, and "
            "another with --cost if the costs are not in the first."
        )
    costs = _cost_tables(cost or reward, limits, env_args)
    return constrain_from_data(data, load_rewards(reward, env_args=env_args), costs, limits, **settings)


def _record(result: "Evaluation | Plan") -> dict[str, Any]:
    limits = [
        {"column": entry.limit.signal, "spectrum": str(entry.limit.measure), "bound": entry.limit.bound}
        | {"risk": entry.risk, "least": entry.least, "kept": entry.kept, "beta": entry.beta}
        for entry in result.reports
    ]
    return {"reward": result.reward, "risks": result.risks, "limits": limits}


def _print(result: "Evaluation | Plan", policy: "Policy", states: Sequence[str], start: list[float], kind: str) -> None:
    discounted = "" if policy.discount == 1 else f", discounted by {policy.discount:g}"
    starts = [state for state, chance in zip(states, start, strict=True) if chance > 0]
    origin = f"state {starts[0]}" if len(starts) == 1 else "a random start"
    click.echo(f"Totals over {policy.horizon} steps{discounted}, from {origin}\n")
    bracketed = any(entry.least < entry.risk for entry in result.reports)
    rows: list[dict[str, object]] = []
    for entry in result.reports:
        risks = {"risk at least": entry.least, "at most": entry.risk} if bracketed else {"risk": entry.risk}
        kept = "yes" if entry.kept else "no" if entry.least > entry.limit.bound else "too close to tell"
        rows.append(
            {"cost": entry.limit.signal, "spectrum": str(entry.limit.measure)}
            | {f"{kind}upper-tail {name}" if name.startswith("risk") else name: risk for name, risk in risks.items()}
            | {"limit": entry.limit.bound}
            | ({} if kind else {"kept": kept})
        )
    options.print_table(rows)
    click.echo(f"\n{f'{kind}mean reward'.capitalize()}: {result.reward:.7g}")


def _verdict(plan: "Plan") -> str:
    if plan.estimated:
        return (
            "These are estimates from the data, with no guarantee: the policy is fitted to the luck in them, so its\n"
            "true risks may pass the limits. A transition with several possible costs counts at the greatest."
        )
    if plan.exact:
        return "Exact: no policy within the limits does better."
    verdict = f"No policy within the limits earns more than {plan.upper:.7g}."
    if plan.method == "srcpo":
        return f"{verdict} That bound is a quick one; the method lp gives a tight one."
    if plan.upper - plan.reward > 1e-3 * abs(plan.reward):
        return f"{verdict} A greater --effort{' or more --cells' * plan.rounded} may narrow the gap."
    return verdict
