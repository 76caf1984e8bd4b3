"""`tailwise constrain`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.cli.limits import limits_record, print_limits

if TYPE_CHECKING:
    from tailwise.tabular.result import Plan

# A gap of more than this share of the value comes with advice.
_WIDE_GAP = 1e-3


@click.command("constrain", short_help="Find the best policy within limits on risk.")
@click.argument("problem")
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
@options.problem_options
@options.discount_option
@click.option(
    "--trust-estimates", is_flag=True, help="With data: the policy fitted to them, which may break its limits."
)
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
@click.option(
    "--out",
    type=options.FILE,
    metavar="POLICY",
    help="Save the policy: as a table that people can read if the name ends in .csv, and otherwise as an archive.",
)
@options.force_option
@options.json_option
def command(
    given: tuple[tuple[str, str, float], ...], out: Path | None, force: bool, as_json: bool, **settings: Any
) -> None:
    """Find the best policy within limits on the risks of costs, or of the reward.

    PROBLEM is a table with cost columns, gym:ID with --cost, or hazard-grid. It may also be a dataset or a log of
    transitions, with --reward; the limits then hold on the true problem with probability 1 - delta.
    """
    from tailwise.risk import REWARD, as_limits

    limits, question = as_limits(given), options.take_question(settings, "trust_estimates", "other_rewards")
    options.check_outputs([out], question.files, force)
    unused = ("tolerance", "effort") if settings["method"] == "srcpo" else ("iterations",)
    options.refuse_options(f"to the method {settings['method']}", *unused)
    if settings["trust_estimates"]:
        options.refuse_options("with --trust-estimates", "delta")
    elif not question.holds_data:
        del settings["trust_estimates"]
    plan = question.constrain(limits, readable=bool(out and out.suffix.lower() == ".csv"), **settings)
    if out:
        plan.save(out, overwrite=force)
    if as_json:
        more = {name: getattr(plan, name) for name in ("upper", "method", "rounded", "estimated")}
        options.print_json(limits_record(plan) | plan.record() | more | {"kept": plan.reports[0].kept})
        return
    policy = plan.policy
    signals = {plan.objective.signal, *(limit.signal for limit in limits)}
    click.echo(
        options.describe_totals(
            "reward and costs" if REWARD in signals else "costs",
            plan.known_model,
            policy.horizon or math.inf,
            policy.discount,
        )
    )
    print_limits(plan)
    click.echo(f"\n{_describe(plan, question.delta)}")


def _describe(plan: "Plan", delta: float) -> str:
    """The plan's value, and how far it can be trusted."""
    objective, about = plan.objective, ", estimated" * plan.estimated
    name = f"mean {objective.signal}" if objective.tau == 1 else str(objective)
    lines = [f"Mean {objective.signal}{about}: {plan.mean:.7g}"]
    if objective.tau != 1:
        lines.insert(0, f"{objective.words.capitalize()} of {objective.signal}{about}: {plan.value:.7g}")
    if plan.unfinished > _WIDE_GAP:
        lines.append(options.describe_unfinished(plan.unfinished))
    if plan.estimated and not plan.reports[0].proved:
        lines.append(
            "These are estimates from the data, with no guarantee: the policy is fitted to the luck in them, so its\n"
            "true risks may pass the limits."
        )
    elif plan.estimated:
        lines.append(f"With probability {1 - delta:.10g}, the policy keeps the limits on the true problem.")
        if plan.certified is not None:
            side = int(objective.direction < 0)
            lines[-1] += f" Its true {name} is then at {('least', 'most')[side]} {plan.certified[side]:.7g}."
    elif plan.exact:
        lines.append("Exact: no policy within the limits does better.")
    else:
        lines.append(f"No policy within the limits does better than {plan.bound:.7g}.")
        if plan.method == "srcpo":
            lines[-1] += " That bound is a quick one; the method lp gives a tight one."
        elif (plan.policy.horizon or plan.policy.discount < 1) and abs(plan.bound - plan.value) > _WIDE_GAP * abs(
            plan.value
        ):
            lines[-1] += f" A greater --effort{' or more --cells' * plan.rounded} may narrow the gap."
    return "\n".join(lines)
