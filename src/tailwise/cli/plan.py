"""`tailwise plan`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.tabular.planning import Frontier
    from tailwise.tabular.result import Plan
    from tailwise.tasks.questions import Answer

Record = dict[str, Any]
# The worst share that --trade-off draws when only the mean was asked for.
_USUAL_TAU = 0.05
_FRONTIER_ROWS = 11


@click.command("plan", short_help="Find the best policy by a measure of risk.")
@click.argument("problem")
@click.option(
    "--tau", "taus", type=float, multiple=True, help="Optimise the mean of this share of worst episodes; repeatable."
)
@click.option("--objective", "objectives", multiple=True, metavar="MEASURE", help=f"{options.MEASURES}; repeatable.")
@options.problem_options
@options.discount_option
@options.per_start_option
@click.option(
    "--against", metavar="RULE", help='Compare with this rule or policy; with a log, "logged" is its practice.'
)
@click.option("--frontier", is_flag=True, help="Also find the best mean for each value of the worst share --tau.")
@options.tolerance_option
@options.eta_option
@click.option("--effort", type=float, default=1.0, show_default=True, help="Work to spend on narrowing the bracket.")
@click.option(
    "--planner",
    type=click.Choice(["raw", "smoothed", "cautious"]),
    help="With data: how the policy is chosen; see docs/logs.md.",
)
@click.option("--raw", is_flag=True, help="With data: plan on raw frequencies, as the paper does.")
@click.option(
    "--out",
    type=options.FILE,
    metavar="POLICY",
    help="Save the policies: as a table if the name ends in .csv, or else as an archive.",
)
@click.option(
    "--plot",
    type=options.FILE,
    callback=options.check_figure_name,
    help="Draw the distributions of the total (.png, .pdf or .svg).",
)
@click.option("--trade-off", type=options.FILE, callback=options.check_figure_name, help="Draw the frontier.")
@options.force_option
@options.json_option
def command(
    taus: tuple[float, ...],
    objectives: tuple[str, ...],
    against: str | None,
    frontier: bool,
    planner: str | None,
    raw: bool,
    out: Path | None,
    plot: Path | None,
    trade_off: Path | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find the policy whose total reward, or cost, is best by a measure of risk.

    PROBLEM is a table, a PRISM or Storm export, gym:ID, py:MODULE:NAME or a built-in such as grid:1. It may also be a
    dataset or a log of transitions, which needs --reward and gives certified bounds.
    """
    from tailwise.risk import as_objectives
    from tailwise.tabular.planning import frontier as find_frontier
    from tailwise.tabular.result import save_plans

    if not (taus or objectives):
        raise TailwiseError("Say what to optimise: --tau 0.05 for the worst 5% of episodes, or --objective MEASURE.")
    asked = as_objectives(taus, objectives)
    tail = min(each.tau or 1 for each in asked)
    if frontier:
        if tail == 1:
            raise TailwiseError("The frontier sets the mean against a worst share of episodes. Give a --tau below 1.")
        options.refuse_options("with --frontier", "per_start", "eta")
    if settings["eta"] is not None:
        options.refuse_options("with --eta, which fixes the lattice", "tolerance")
    if raw:
        options.refuse_options("with --raw", "planner")
    question = options.take_question(settings, "raw", "planner", "other_rewards")
    options.check_outputs([out, plot, trade_off], [*question.files, against], force)

    chosen = {"planner": "raw" if raw else planner} if question.holds_data else {}
    answer = question.plan([each.measure for each in asked], against, **settings, **chosen)
    result, first, curve = answer.record(), answer.plans[0], None
    if out:
        save_plans(answer.plans, out, overwrite=force)
    if frontier or trade_off:
        shared = {name: settings[name] for name in ("discount", "tolerance", "effort")}
        horizon, tail = first.policy.horizon or math.inf, tail if tail < 1 else _USUAL_TAU
        curve = find_frontier(first.model, horizon, tail, minimise=first.objective.signal, **shared)
    if curve and frontier:
        points = [{"cvar": point.cvar, "mean": point.mean} for point in curve.points]
        result |= {"frontier": points, "frontier_gap": curve.gap}
    if plot or trade_off:
        _draw(answer, Path(against or "").name, curve, plot, trade_off)
    if as_json:
        options.print_json(result)
        return
    _print(answer.plans, result, against, question.delta)
    if frontier:
        _print_frontier(result, f"{'estimated ' * first.estimated}worst {100 * tail:.10g}%")


def _draw(answer: "Answer", rule: str, curve: "Frontier | None", plot: Path | None, trade_off: Path | None) -> None:
    from tailwise.plots import returns, style

    plans, rules = answer.plans, {rule: answer.rule} if answer.rule else {}
    estimated = ", estimated from the data" if plans[0].estimated else None
    if plot and rules:
        style.save(returns.comparison(plans[0].objective, {"the plan": plans[0].evaluation} | rules), plot)
    elif plot:
        certified = {plan.objective: plan.certified for plan in plans if plan.certified}
        title = estimated and f"Distribution of the total {plans[0].objective.signal}{estimated}"
        style.save(
            returns.return_distribution({plan.objective: plan.evaluation for plan in plans}, title, certified), plot
        )
    if trade_off and curve:
        style.save(returns.frontier_plot(curve, rules, estimated and f"The frontier{estimated}"), trade_off)


def _print_frontier(result: Record, tail: str) -> None:
    import numpy as np

    points = result["frontier"]
    tails = np.array([point["cvar"] for point in points])
    shown = np.abs(tails - np.linspace(tails[0], tails[-1], _FRONTIER_ROWS)[:, None]).argmin(axis=1)
    click.echo(f"\nThe frontier: the best mean that each value of the {tail} allows\n")
    options.print_table([{tail: points[row]["cvar"], "mean": points[row]["mean"]} for row in np.unique(shown)])
    margin = f" by more than {100 * gap:.2g}%" if (gap := result["frontier_gap"]) > 1e-9 else ""
    click.echo(f"\nNo policy beats a row{margin} in both figures.")


def _print(plans: list["Plan"], result: Record, against: str | None, delta: float) -> None:
    policy, signal = plans[0].policy, plans[0].objective.signal
    about = signal, plans[0].known_model, policy.horizon or math.inf, policy.discount, policy.per_start
    click.echo(options.describe_totals(*about))
    rows = []
    for plan, record in zip(plans, result["plans"], strict=True):
        named = [("the plan", record), (against, record["against"])] if against else [(None, record)]
        for name, figures in named:
            row = {"objective": plan.objective.words} | ({"policy": name} if against else {})
            if plan.estimated:
                row |= options.certified_columns(figures)
            else:
                row |= {"value": figures["value"], "best possible": figures.get("bound", ""), "mean": figures["mean"]}
            rows.append(row)
    options.print_table(rows)
    click.echo(f"\n{_guarantee(plans, delta)}")
    if against == "logged" and plans[0].certified:
        click.echo(options.describe_scope(logged=True))
    for plan, record in zip(plans, result["plans"], strict=True):
        if against and plan.certified:
            click.echo(_verdict(plan.objective.words, against, record["against"]))
    if (unfinished := max(record["unfinished"] for record in result["plans"])) > options.FEW_UNFINISHED:
        click.echo(options.describe_unfinished(unfinished))


def _guarantee(plans: list["Plan"], delta: float) -> str:
    if plans[0].uncertified:
        return f"No certificate. {plans[0].uncertified}\nThe estimates rest on the same assumption, and may be far off."
    if plans[0].estimated:
        return (
            f"With probability {1 - delta:.10g}, the plan's true value and the true optimum both lie in the certified "
            f"range.\n{options.describe_scope(logged=False)}"
        )
    if all(plan.exact for plan in plans):
        return "Exact: no policy does better" + (
            " within this horizon." if any(plan.unfinished > options.FEW_UNFINISHED for plan in plans) else "."
        )
    return "The plan is sure to reach its value, and no policy does better than the best possible."


def _verdict(objective: str, against: str, rival: Record) -> str:
    name = "the logged practice" if against == "logged" else against
    if rival["beaten"]:
        return f"For the {objective}, the plan is proved better than {name}, by at least {rival['margin']:.4g}."
    text = f"For the {objective}, the plan is not proved better than {name}."
    if rival["more_data"]:
        text += f" About {rival['more_data']:,g} times these data would tell."
    lines = [
        f"  {each['action']!r} in state {each['state']!r}, tried {each['visits']:,} times"
        for each in rival["shortages"]
    ]
    return "\n".join([text + " More data are needed most on:" * bool(lines), *lines])
