"""`tailwise evaluate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.risk import Measure, Objective
    from tailwise.tabular.model import Model
    from tailwise.tabular.policy import Policy
    from tailwise.tasks.questions import Question

Record = dict[str, Any]
_FOR_RUNS = ("episodes", "seed", "gif")


@click.command("evaluate", short_help="Evaluate a rule, a policy or a training run.")
@click.argument("policy", type=click.Path(path_type=Path))
@click.argument("problem", required=False)
@click.option("--tau", type=float, help="Judge the mean of this share of worst episodes.")
@click.option("--objective", metavar="MEASURE", help=f"{options.MEASURES}. [default: the policy's own, or the mean]")
@options.problem_options
@click.option("--discount", type=float, help="Step h, from 0, counts discount^h times. [default: the policy's own]")
@click.option(
    "--plot", type=options.FILE, callback=options.check_figure_name, help="Draw the distribution of the total."
)
@click.option("--episodes", type=click.IntRange(min=1), help="For a training run: how many fresh episodes.")
@options.seed_option
@click.option("--gif", type=options.FILE, help="For a training run: render an episode.")
@options.force_option
@options.json_option
def command(
    policy: Path,
    tau: float | None,
    objective: str | None,
    discount: float | None,
    plot: Path | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Evaluate a POLICY: a rule in a table, a saved plan, or the folder of a training run.

    A rule or plan is evaluated exactly on a PROBLEM, or with certified bounds on a dataset or log; there, the POLICY
    "logged" is the practice in the log. If a file holds several policies, --tau or --objective picks one.

    A run is evaluated on fresh episodes of its own task, unless PROBLEM names another: a built-in task or gym:ID.
    """
    from tailwise.storage import archive_kind

    if not (policy.exists() or str(policy) == "logged"):
        raise TailwiseError(f"There is no such run, and no policy file, at {policy}.")
    if policy.is_dir() or archive_kind(policy) == "deep policy":
        for_runs = {"policy", "problem", "env_args", "force", "as_json", *_FOR_RUNS}
        options.refuse_options("to a training run", *click.get_current_context().params.keys() - for_runs)
        from tailwise.cli.evaluate_run import evaluate_run

        own = {name: settings[name] for name in _FOR_RUNS}
        evaluate_run(policy, settings["problem"], settings["env_args"], force=force, as_json=as_json, **own)
        return

    from tailwise.risk import as_objectives

    options.refuse_options("to a table, which is evaluated without sampling", *_FOR_RUNS)
    if settings["problem"] is None:
        raise TailwiseError(f"Name the problem to evaluate on: tailwise evaluate {policy} PROBLEM.")
    if tau is not None:
        options.refuse_options("with --tau", "objective")
    measure = None if tau is None and objective is None else as_objectives(tau, objective)[0].measure
    question = options.take_question(settings)
    options.check_outputs([plot], [*question.files, policy], force)
    if question.holds_data:
        options.refuse_options("to data, which give bounds and no distribution", "plot")
        _on_data(policy, question, measure, discount, as_json)
    else:
        _on_model(policy, question, measure, discount, plot, as_json)


def _judged_by(
    policy: "Policy | None", question: "Question", measure: "Measure | None"
) -> tuple["Objective", list[str]]:
    """What to judge the policy by, and every signal that this and the policy need, the objective's first."""
    from tailwise.risk import Objective

    own = (policy and policy.objective) or Objective()
    objective = Objective(measure or own.measure, question.signal if question.minimise else own.signal)
    others = [*policy.memory.signals, *(limit.signal for limit in policy.limits)] if policy else []
    return objective, list(dict.fromkeys([objective.signal, *others]))


def _on_model(
    path: Path,
    question: "Question",
    measure: "Measure | None",
    discount: float | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    from tailwise.cli.limits import limits_record, print_limits
    from tailwise.tabular.evaluation import evaluate
    from tailwise.tabular.final import with_final
    from tailwise.tabular.policy import RescaledBudget
    from tailwise.tasks.questions import load_policy

    policy = load_policy(path, measure)
    objective, signals = _judged_by(policy, question, measure)
    # A plan without a horizon was made for none. A rule does not say, and only a plan has a start or a first budget.
    planned = policy.start is not None or isinstance(policy.memory, RescaledBudget)
    model, horizon = question.model(signals, policy.horizon or (math.inf if planned else None))
    signal, discount = model.cost_name(objective.signal), policy.discount if discount is None else discount
    if question.start is None:
        model = _at_own_start(model, policy, Path(question.problem).is_file())
    if question.final:
        model = with_final(model, horizon, question.final, discount=discount, signal=signal)
    result = evaluate(
        policy, model, horizon=horizon, discount=discount, minimise=signal, other_rewards=question.other_rewards
    )
    low, high = result.bounds(objective.measure)
    value, simulated = low if objective.direction > 0 else high, not result.proved(objective.measure)
    if plot:
        from tailwise.plots import returns, style
        from tailwise.risk import Objective

        style.save(returns.return_distribution({Objective(objective.measure, signal): result}), plot)
    if as_json:
        record = {"objective": objective.measure.spec, "value": value, "bounds": (low, high), "mean": result.mean}
        record |= {"exact": low == high, "unfinished": result.unfinished, "simulated": simulated}
        record |= {"tau": objective.tau, "cvar": value, "cvar_upper": high} if objective.tau else {}
        options.print_json(record | (limits_record(result) if policy.limits else {}))
        return
    click.echo(options.describe_totals(signal, model, horizon, discount, policy.per_start))
    figures = {"value": value} if low == high else {"at least": low, "at most": high}
    options.print_table([{"measure": objective.words, **figures, "mean": result.mean}])
    if simulated:
        click.echo(
            "\nThis policy has too many possible memories to follow. The range is a 99.8% interval from simulation."
        )
    if policy.limits:
        click.echo()
        print_limits(result)
    if result.unfinished > options.FEW_UNFINISHED:
        click.echo(f"\n{options.describe_unfinished(result.unfinished)}")


def _at_own_start(model: "Model", policy: "Policy", is_file: bool) -> "Model":
    """A file has no start of its own, so the policy's is used. An environment's is better than one from data."""
    if policy.start is not None and (policy.start_known or is_file):
        try:
            return model.with_start({state: p for state, p in zip(policy.states, policy.start, strict=True) if p > 0})
        except TailwiseError as error:
            raise TailwiseError(f"The policy is for another problem. {error}") from error
    if policy.start is None and policy.horizon and is_file:
        import numpy as np

        states = np.arange(len(policy.states))
        covered = set(policy.table.choose(0, states, policy.memory.first(states))[0].tolist())
        if len(covered) == 1 and "*" not in policy.states:
            return model.with_start(policy.states[covered.pop()])
    return model


def _on_data(
    path: Path, question: "Question", measure: "Measure | None", discount: float | None, as_json: bool
) -> None:
    from tailwise.tabular.certificates import evaluate_on_data
    from tailwise.tasks.questions import load_policy

    policy = load_policy(path, measure) if path.exists() else None
    objective, signals = _judged_by(policy, question, measure)
    data, table, known = question.data(signals)
    tables = {"reward" if "reward" in signals else objective.signal: table} | known.pop("costs")
    known, records, rows = known | {"discount": discount}, [], []
    for asked in (objective, *(limit.objective for limit in (policy.limits if policy else ()))):
        first = "reward" if "reward" in tables else asked.signal
        others = {signal: each for signal, each in tables.items() if signal != first}
        own: Record = {} if asked is objective else {"final": None, "return_range": None}
        found = evaluate_on_data(
            policy or "logged",
            data,
            tables[first],
            objective=asked.measure,
            minimise=asked.signal,
            costs=others,
            **known | own,
        )
        records.append(vars(found) | {"objective": asked.measure.spec, "signal": asked.signal})
        rows.append({"total of": asked.signal, "measure": asked.words} | options.certified_columns(records[-1]))
    if as_json:
        first_record, *limits = records
        tail = {"tau": objective.tau, "cvar": first_record["value"]} if objective.tau else {}
        options.print_json(first_record | tail | ({"limits": limits} if limits else {}))
        return
    options.print_table(rows)
    if cause := records[0]["uncertified"]:
        click.echo(f"\nNo certificate. {cause}")
    else:
        click.echo(f"\nWith probability {1 - question.delta:.10g}, the true value lies in the certified range.")
        click.echo(options.describe_scope(logged=policy is None))
