"""`tailwise evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.tabular.model import Model
    from tailwise.tabular.policy import Policy

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("evaluate", short_help="Evaluate a policy or a training run.")
@click.argument("policy", type=click.Path(path_type=Path))
@click.argument("problem", required=False)
@click.option(
    "--tau",
    type=float,
    help="The lower tail's mass. It picks the policy, if the file holds several. [default: the policy's own]",
)
@click.option(
    "--start", multiple=True, metavar="STATE", help="As in plan. [default: the start that the policy was planned for]"
)
@click.option("--reward", metavar="TABLE", help="Rewards to use in place of the problem's.")
@click.option("--cost", metavar="TABLE", help="For a constrained policy: costs to use in place of the problem's.")
@click.option("--other-rewards", is_flag=True, help="Allow rewards other than those planned for.")
@options.env_arg_option
@click.option(
    "--plot", type=_FILE, callback=options.check_figure_name, help="Draw the return distribution, with its tail shaded."
)
@click.option("--episodes", type=click.IntRange(min=1), help="For a training run: how many fresh episodes.")
@options.seed_option
@click.option("--gif", type=_FILE, help="For a training run: render an episode.")
@options.force_option
@options.json_option
def command(
    policy: Path,
    problem: str | None,
    tau: float | None,
    start: tuple[str, ...],
    reward: str | None,
    cost: str | None,
    other_rewards: bool,
    env_args: dict[str, Any],
    plot: Path | None,
    episodes: int | None,
    seed: int,
    gif: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Evaluate a POLICY file on a PROBLEM exactly, or a training run's folder on fresh episodes.

    A run is evaluated on its own task, unless PROBLEM names another: a built-in task or gym:ID.
    """
    from tailwise.storage import archive_kind, check_writable

    if policy.is_dir() or archive_kind(policy) == "deep policy":
        options.refuse_options("to a training run", "tau", "start", "reward", "cost", "other_rewards", "plot")
        from tailwise.cli.evaluate_run import evaluate_run

        evaluate_run(policy, problem, env_args, episodes, seed, gif, force, as_json)
        return

    from tailwise.checks import check_tau
    from tailwise.risk import Worst
    from tailwise.tabular.policy import load_policies, select_policy
    from tailwise.tasks.problems import load_problem, load_rewards

    options.refuse_options("to a table, which is evaluated exactly", "episodes", "seed", "gif")
    if not policy.exists():
        raise TailwiseError(f"There is no policy file or training run at {policy}.")
    if problem is None:
        raise TailwiseError(f"Name the problem to evaluate on: tailwise evaluate {policy} PROBLEM.")
    if plot:
        check_writable(plot, force)
    model = load_problem(problem, start=options.parse_start(start), env_args=env_args, need_reward=reward is None)
    if load_policies(policy)[0].limits:
        options.refuse_options("to a constrained policy", "tau", "other_rewards", "plot")
        from tailwise.cli.constrain import evaluate_constrained

        evaluate_constrained(
            policy, model, as_json, start_given=bool(start), reward=reward, cost=cost, env_args=env_args
        )
        return

    options.refuse_options("to a CVaR policy", "cost")
    policies = load_policies(policy)
    chosen = policies[0] if len(policies) == 1 else select_policy(policies, tau and Worst(tau), policy)
    if reward is not None:
        model = load_rewards(reward, env_args=env_args).applied_to(model, chosen.horizon)
    # A table has no start of its own; an environment's is better than one estimated from data.
    if not start and (chosen.start_known or Path(problem).is_file()):
        model = options.at_planned_start(model, chosen.states, chosen.start)
    _evaluate(chosen, model, chosen.tau if tau is None else check_tau(tau), other_rewards, plot, as_json)


def _evaluate(
    policy: "Policy", model: "Model", tau: float, other_rewards: bool, plot: Path | None, as_json: bool
) -> None:
    from tailwise.tabular.evaluation import evaluate

    result = evaluate(policy, model, other_rewards=other_rewards)
    low, high = result.cvar_bounds(tau)
    if plot:
        from tailwise.plots import returns, style

        style.save(returns.return_distribution({tau: result}), plot)
    if as_json:
        options.print_json({"tau": tau, "cvar": low, "cvar_upper": high, "mean": result.mean, "exact": result.exact})
        return
    click.echo(f"{options.describe_objective(policy.per_start, policy.horizon, model.states, model.start.tolist())}\n")
    bounds = {"CVaR": low} if result.exact else {"CVaR at least": low, "CVaR at most": high}
    options.print_table([{"tau": tau, **bounds, "mean": result.mean}])
