"""`tailwise plan`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.cli.evaluate import load_policy
from tailwise.cli.inputs import Inputs
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.risk import Measure
    from tailwise.tabular.evaluation import Evaluation
    from tailwise.tabular.result import Plan

Record = dict[str, Any]
LOGGED = "logged"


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
    from tailwise.tabular.result import save_plans

    inputs = Inputs.take(settings)
    if not (taus or objectives):
        raise TailwiseError("Say what to optimise: --tau 0.05 for the worst 5% of episodes, or --objective MEASURE.")
    asked = as_objectives(taus, objectives)
    tail = min((each.tau for each in asked if each.tau), default=None)
    if (frontier or trade_off) and tail is None:
        raise TailwiseError("The frontier sets the mean against a worst share of episodes. Give that with --tau.")
    if settings["eta"] is not None:
        options.refuse_options("with --eta, which fixes the lattice", "tolerance")
    if raw:
        options.refuse_options("with --raw", "planner")
    options.check_outputs([out, plot, trade_off], [*inputs.files, against], force)

    measures = [each.measure for each in asked]
    if inputs.holds_data("raw", "planner", "other_rewards"):
        plans, _, rivals = _on_data(inputs, measures, against, "raw" if raw else planner, settings)
    else:
        plans, _, rivals = _on_model(inputs, measures, against, settings)
    if out:
        save_plans(plans, out, overwrite=force)
    result: Record = {"plans": [plan.record() for plan in plans]}
    for record, rival in zip(result["plans"], rivals, strict=False):
        record["against"] = rival
        result.setdefault("against", rival)
    if plot:
        from tailwise.plots import returns, style

        style.save(returns.return_distribution({plan.tau: plan.evaluation for plan in plans}), plot)
    if trade_off:
        from tailwise.plots import returns, style

        style.save(returns.trade_off(plans), trade_off)
    if as_json:
        options.print_json(result)
    else:
        _print(plans, result, against, inputs.delta)


def _on_model(
    inputs: Inputs, measures: list["Measure"], against: str | None, settings: Record
) -> tuple[list["Plan"], "Evaluation | None", list[Record]]:
    """The plans, the rule's evaluation, and its figures for each objective."""
    from tailwise.tabular.evaluation import evaluate
    from tailwise.tabular.planning import plan

    model, horizon = inputs.model([inputs.signal])
    if against == LOGGED:
        raise TailwiseError(f"--against {LOGGED} needs a log, and {inputs.problem} is a problem.")
    rule = load_policy(Path(against), measures[0]) if against else None
    signal = model.cost_name(inputs.signal)
    plans = plan(model, horizon, objective=measures, minimise=signal, final=inputs.final, **settings)
    if rule is None:
        return plans, None, []
    rule = replace(rule, per_start=settings["per_start"])
    found = evaluate(
        rule, plans[0].model, (), horizon=horizon, discount=settings["discount"], minimise=signal, other_rewards=True
    )
    rest = {"mean": found.mean, "unfinished": found.unfinished}
    return plans, found, [{"value": found.value(each), "bounds": found.bounds(each)} | rest for each in measures]


def _on_data(
    inputs: Inputs, measures: list["Measure"], against: str | None, planner: Any, settings: Record
) -> tuple[list["Plan"], "Evaluation | None", list[Record]]:
    from tailwise.tabular.certificates import compare_on_data, plan_from_data

    data, table, known = inputs.data([inputs.signal])
    known |= {"minimise": inputs.signal}
    rule = load_policy(Path(against), measures[0]) if against and against != LOGGED else None
    plans = plan_from_data(data, table, objective=measures, planner=planner, **known, **settings)
    rivals = []
    for plan in plans if against else ():
        found = compare_on_data(plan, rule or "logged", data, table, tolerance=settings["tolerance"], **known)
        record = {name: value for name, value in vars(found).items() if name != "objective"}
        rivals.append(record | {"shortages": [shortage._asdict() for shortage in found.shortages]})
    return plans, None, rivals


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
                ends = zip(
                    ("certified lower", "certified upper"), figures["certified"] or ("none", "none"), strict=True
                )
                row |= dict(ends) | {"estimate": figures["value"], "estimated mean": figures["mean"]}
            else:
                row |= {"value": figures["value"], "best possible": figures.get("bound", ""), "mean": figures["mean"]}
            rows.append(row)
    options.print_table(rows)
    click.echo(f"\n{_guarantee(plans, delta)}")
    for plan, record in zip(plans, result["plans"], strict=True):
        if against and plan.certified:
            click.echo(_verdict(plan.objective.words, against, record["against"]))
    if (unfinished := max(record["unfinished"] for record in result["plans"])) > options.FEW_UNFINISHED:
        click.echo(options.describe_unfinished(unfinished))
    if "frontier" in result:
        click.echo("\nThe best mean for each value of the worst share\n")
        options.print_table([{"worst share": each["cvar"], "mean": each["mean"]} for each in result["frontier"]])


def _guarantee(plans: list["Plan"], delta: float) -> str:
    if plans[0].uncertified:
        return f"No certificate. {plans[0].uncertified}\nThe estimates rest on the same assumption, and may be far off."
    if plans[0].estimated:
        return (
            f"With probability {1 - delta:.10g}, the plan's true value and the true optimum both lie in the certified "
            "range.\nThat holds at once for every reward and objective. The estimates carry no guarantee."
        )
    if all(plan.exact for plan in plans):
        return "Exact: no policy does better" + (
            " within this horizon." if any(plan.unfinished > options.FEW_UNFINISHED for plan in plans) else "."
        )
    return "The plan is sure to reach its value, and no policy does better than the best possible."


def _verdict(objective: str, against: str, rival: Record) -> str:
    name = "the logged practice" if against == LOGGED else against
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
