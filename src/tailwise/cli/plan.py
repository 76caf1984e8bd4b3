"""`tailwise plan`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.tabular.model import Model
    from tailwise.tabular.planning import Plan

_TRADE_OFF_TAUS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("plan")
@click.argument("problem")
@options.horizon_option
@click.option(
    "--tau", "taus", type=float, multiple=True, required=True, help="The lower tail's mass, in (0, 1]; repeatable."
)
@options.start_option
@click.option(
    "--reward",
    metavar="TABLE",
    help="A reward table or a problem. Needed with data; otherwise replaces the problem's rewards.",
)
@options.discount_option
@options.per_start_option
@options.tolerance_option
@options.eta_option
@options.delta_option
@click.option("--raw", is_flag=True, help="With data, plan on raw frequencies as the paper does, without smoothing.")
@options.env_arg_option
@click.option("--out", type=_FILE, metavar="POLICY", help="Save the policies, for every tau, in this file.")
@click.option(
    "--plot",
    type=_FILE,
    callback=options.check_figure_name,
    help="Draw the return distributions, with tails shaded (.png, .pdf or .svg).",
)
@click.option(
    "--trade-off", type=_FILE, callback=options.check_figure_name, help="Draw mean against CVaR as tau varies."
)
@options.force_option
@options.json_option
def command(
    problem: str,
    horizon: int | None,
    taus: tuple[float, ...],
    start: tuple[str, ...],
    reward: str | None,
    delta: float,
    raw: bool,
    env_args: dict[str, Any],
    out: Path | None,
    plot: Path | None,
    trade_off: Path | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find the policy whose worst returns are best.

    PROBLEM is a CSV table, gym:ID or a built-in such as grid:1; or else a dataset or a log of transitions, which
    needs --reward and gives certified bounds.
    """
    from tailwise.storage import check_writable
    from tailwise.tabular.planning.planner import tau_list
    from tailwise.tabular.policy import save_policies

    levels = tau_list(taus)
    if settings["eta"] is not None:
        options.refuse_options("with --eta, which fixes the lattice", "tolerance")
    for path in filter(None, (out, plot, trade_off)):
        check_writable(path, force)
    if options.holds_data(problem):
        options.refuse_options("to data, which record their own starts", "start")
        planner, model = _from_data(problem, reward, env_args, horizon=horizon, delta=delta, smooth=not raw, **settings)
    else:
        options.refuse_options("to a known problem; it is for data", "delta", "raw")
        planner, model = _from_model(problem, reward, env_args, horizon, options.parse_start(start), **settings)
    plans = planner(levels)
    if out:
        save_policies([plan.policy for plan in plans], out, overwrite=force)
    if plot or trade_off:
        _draw(plans, planner, model(), plot, trade_off)
    if as_json:
        options.print_json({"plans": [_record(plan) for plan in plans]})
    else:
        _print(plans, delta)


Planner = Callable[[Sequence[float]], list["Plan"]]


def _from_model(
    problem: str, reward: str | None, env_args: dict[str, Any], horizon: int | None, start: Any, **settings: Any
) -> tuple[Planner, Callable[[], "Model"]]:
    from tailwise.tabular.planning import plan
    from tailwise.tasks.problems import load_problem, load_rewards

    model = load_problem(problem, start=start, env_args=env_args, need_reward=reward is None)
    steps = options.horizon_of(problem, horizon)
    if reward is not None:
        model = load_rewards(reward, env_args=env_args).applied_to(model, steps)
    return lambda taus: plan(model, steps, taus, **settings), lambda: model


def _from_data(
    path: str, reward: str | None, env_args: dict[str, Any], **settings: Any
) -> tuple[Planner, Callable[[], "Model"]]:
    from tailwise.tabular.certificates import empirical_model, plan_from_data
    from tailwise.tabular.readers import read_dataset
    from tailwise.tasks.problems import load_rewards

    data = read_dataset(path)
    if reward is None:
        raise TailwiseError(
            f"{path} holds transitions without rewards. Name a reward table or a problem with --reward."
        )
    rewards = load_rewards(reward, env_args=env_args)
    model = partial(empirical_model, data, rewards, settings["horizon"], smooth=settings["smooth"])
    return lambda taus: plan_from_data(data, rewards, taus, **settings), model


def _draw(plans: list["Plan"], planner: Planner, model: "Model", plot: Path | None, trade_off: Path | None) -> None:
    from tailwise.plots import returns, style
    from tailwise.tabular.evaluation import evaluate

    title = ", estimated from the data" if plans[0].certified else ""
    if plot:
        evaluations = {plan.tau: evaluate(plan.policy, model) for plan in plans}
        certified = {plan.tau: plan.certified for plan in plans if plan.certified}
        style.save(returns.return_distribution(evaluations, f"Distribution of the return{title}", certified), plot)
    if trade_off:
        least = min(plan.tau for plan in plans)
        ladder = planner(sorted({*(tau for tau in _TRADE_OFF_TAUS if tau > least), *(plan.tau for plan in plans)}))
        evaluations = {plan.tau: evaluate(plan.policy, model) for plan in ladder}
        style.save(
            returns.trade_off(ladder, f"Mean and CVaR of the best policy for each τ{title}", evaluations), trade_off
        )


def _record(plan: "Plan") -> dict[str, Any]:
    names = ("tau", *(["certified"] if plan.certified else []), "cvar", "upper", "mean", "budget", "exact")
    return {name: getattr(plan, name) for name in names}


def _print(plans: list["Plan"], delta: float) -> None:
    policy = plans[0].policy
    click.echo(
        f"{options.describe_objective(policy.per_start, policy.horizon, policy.states, policy.start.tolist())}\n"
    )
    rows: list[dict[str, object]] = []
    for plan in plans:
        if plan.certified:
            low, high = plan.certified
            values = {
                "certified lower": low,
                "certified upper": high,
                "estimated CVaR": plan.cvar,
                "estimated mean": plan.mean,
            }
        else:
            values = {"CVaR": plan.cvar, "upper bound": plan.upper, "mean": plan.mean}
        rows.append({"tau": plan.tau, **values, "budget": plan.budget})
    options.print_table(rows)
    if plans[0].certified:
        click.echo(
            f"\nWith probability {1 - delta:.10g}: certified lower <= this policy's true CVaR <= the true optimum <= "
            "certified upper.\nThe estimates carry no guarantee, and are often too high."
        )
    elif all(plan.exact for plan in plans):
        click.echo("\nExact: no policy does better.")
    else:
        click.echo("\nThe policy is sure to reach its CVaR, and no policy exceeds the upper bound.")
