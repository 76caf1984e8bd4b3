"""`tailwise explore`."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import click

from tailwise.cli import options
from tailwise.cli.collect import check_dataset_path, report
from tailwise.cli.reading import reading_options
from tailwise.errors import TailwiseError


def _parse_count(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        count = Decimal(text)
        if 1 <= count < 10**30 and count == count.to_integral_value():
            return int(count)
    except InvalidOperation:
        pass
    raise click.BadParameter(f"write a whole number from 1 up, such as 30000 or 3e9; not {text!r}.")


@click.command("explore", short_help="Collect transitions without seeing a reward.")
@click.argument("problem")
@options.horizon_option
@click.option(
    "--transitions",
    metavar="N",
    callback=_parse_count,
    help="How many to collect, such as 3e9; with --reward, the most.",
)
@click.option(
    "--epsilon",
    type=float,
    help="Stop when the certificate for each --reward and --tau is this narrow. "
    "Without --reward, stop by the paper's rule, which covers every reward in [0, 1].",
)
@click.option("--tau", "taus", type=float, multiple=True, help="With --epsilon: the lower tail's mass; repeatable.")
@click.option(
    "--reward", "rewards", multiple=True, metavar="TABLE", help="With --epsilon: a reward to certify; repeatable."
)
@click.option("--objective", multiple=True, metavar="MEASURE", help="With --reward: a measure to certify; repeatable.")
@click.option("--minimise", metavar="COLUMN", help="With --reward: certify this cost of each table, not its reward.")
@click.option("--focus", is_flag=True, help="With --reward: explore where its certificates need data most.")
@click.option("--possible", metavar="TABLE", help="With --reward: no outcome can happen but those in this table.")
@click.option("--return-range", type=(float, float), metavar="LOW HIGH", help="With --reward: the range of any total.")
@click.option("--other-rewards", is_flag=True, help="The rewards differ on purpose from those in a resumed log.")
@options.discount_option
@options.per_start_option
@options.tolerance_option
@options.eta_option
@options.delta_option
@options.start_option
@options.seed_option
@click.option("--explorer", help="ucrl (the default), ucrl-clipped, express or uniform.")
@click.option("--per-step", is_flag=True, help="Count each step apart, for dynamics that change with the step.")
@click.option("--black-box", is_flag=True, help="Step a gym: environment even if it publishes a table.")
@click.option("--resume", type=click.Path(path_type=Path), metavar="DATA", help="Add to this dataset or log.")
@options.env_arg_option
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, metavar="DATA", help="Where to save the dataset."
)
@reading_options
@options.force_option
@options.json_option
def command(
    problem: str,
    horizon: int | None,
    transitions: int | None,
    epsilon: float | None,
    taus: tuple[float, ...],
    rewards: tuple[str, ...],
    start: tuple[str, ...],
    explorer: str | None,
    black_box: bool,
    resume: Path | None,
    env_args: dict[str, Any],
    out: Path,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Collect transitions without seeing a reward, to plan for any reward later.

    PROBLEM is a CSV table, a built-in such as grid:1, or gym:ID for any environment with discrete spaces.
    """
    from tailwise.tabular import exploration
    from tailwise.tabular.readers import read_dataset
    from tailwise.tasks.gym_simulator import load_simulator
    from tailwise.tasks.questions import Question, horizon_of

    # The options that are not the explorer's own say what is to be certified.
    goal = {name: settings.pop(name) for name in settings.keys() - {"delta", "seed", "per_step"}}
    _check_mode(transitions, epsilon, taus, rewards, goal)
    check_dataset_path(out, [resume] if resume else [], force, [problem, goal["possible"], *rewards])
    simulator = load_simulator(problem, start=options.parse_start(start), env_args=env_args, black_box=black_box)
    earlier = read_dataset(resume) if resume else None
    steps = earlier.horizon if earlier and horizon is None else int(horizon_of(problem, horizon))
    settings |= {"explorer": explorer or exploration.DEFAULT_EXPLORER, "resume": earlier}
    if epsilon is None:
        data = exploration.explore(simulator, steps, transitions or 0, **settings)
    elif not rewards:
        from tailwise.checks import check_tau

        data = exploration.explore_until_pac(simulator, steps, epsilon, min(map(check_tau, taus)), **settings)
    else:
        from tailwise.tabular.certificates import NotCertifiedError, explore_until_certified
        from tailwise.tasks.problems import load_possible, load_rewards

        goal["minimise"] = signal = Question(problem, minimise=goal["minimise"]).signal
        tables = [load_rewards(reward, column=signal, env_args=env_args) for reward in rewards]
        goal["possible"] = goal["possible"] and load_possible(goal["possible"], env_args=env_args)
        settings |= goal | {"max_transitions": transitions}
        try:
            data = explore_until_certified(simulator, steps, tables, taus, epsilon, **settings)
        except NotCertifiedError as error:
            error.dataset.save(out, overwrite=True)
            raise TailwiseError(f"{error} The data so far are in {out}; --resume adds to them.") from error
    data.save(out, overwrite=True)
    report(data, out, as_json)


def _check_mode(
    transitions: int | None, epsilon: float | None, taus: Sequence[float], rewards: Sequence[str], goal: dict[str, Any]
) -> None:
    if epsilon is None:
        if transitions is None:
            raise TailwiseError("Say when to stop: give --transitions, or --epsilon and --tau.")
        options.refuse_options("without --epsilon", "taus", "rewards", *goal)
    elif not (taus or goal["objective"]):
        raise TailwiseError("--epsilon needs --tau or --objective, the measure that it is for.")
    elif not rewards:
        options.refuse_options("without --reward, when the paper's rule says when to stop", "transitions", *goal)
