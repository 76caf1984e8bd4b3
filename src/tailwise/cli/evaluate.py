"""`tailwise evaluate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.cli.inputs import Inputs
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.risk import Measure, Objective
    from tailwise.tabular.model import Model
    from tailwise.tabular.policy import Policy

Record = dict[str, Any]
_FOR_RUNS = ("episodes", "seed", "gif")
_FOR_TABLES = (
    "tau",
    "horizon",
    "start",
    "minimise",
    "reward",
    "cost",
    "final",
    "discount",
    "plot",
    "delta",
    "possible",
    "return_range",
    "other_rewards",
    "ignore",
    "exact_names",
)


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

    inputs = Inputs.take(settings)
    if not (policy.exists() or str(policy) == "logged"):
        raise TailwiseError(f"There is no such run, and no policy file, at {policy}.")
    if policy.is_dir() or archive_kind(policy) == "deep policy":
        options.refuse_options("to a training run", *_FOR_TABLES, "objective")
        from tailwise.cli.evaluate_run import evaluate_run

        evaluate_run(policy, inputs.problem, inputs.env_args, force=force, as_json=as_json, **settings)
        return

    from tailwise.risk import as_objectives

    options.refuse_options("to a table, which is evaluated without sampling", *_FOR_RUNS)
    if inputs.problem is None:
        raise TailwiseError(f"Name the problem to evaluate on: tailwise evaluate {policy} PROBLEM.")
    if tau is not None:
        options.refuse_options("with --tau", "objective")
    measure = None if tau is None and objective is None else as_objectives(tau, objective)[0].measure
    options.check_outputs([plot], [*inputs.files, policy], force)
    if inputs.holds_data():
        options.refuse_options("to data, which give bounds and no distribution", "plot")
        _on_data(policy, inputs, measure, discount, as_json)
    else:
        _on_model(policy, inputs, measure, discount, plot, as_json)


def load_policy(path: Path, measure: "Measure | None") -> "Policy":
    """A table or an archive. `measure` picks the policy, if there are several."""
    from tailwise.storage import is_archive
    from tailwise.tabular.policy import load_policies, select_policy
    from tailwise.tabular.readers.policies import read_policy

    if not path.is_file():
        raise TailwiseError(f"There is no rule or policy file at {path}.")
    if not is_archive(path) and path.suffix.lower() != ".npz":
        return read_policy(path, objective=measure)
    policies = load_policies(path)
    return policies[0] if len(policies) == 1 else select_policy(policies, measure, path)


def _question(policy: "Policy | None", inputs: Inputs, measure: "Measure | None") -> tuple["Objective", list[str]]:
    """What to judge the policy by, and every signal that this and the policy need, the objective's first."""
    from tailwise.risk import Objective

    own = (policy and policy.objective) or Objective()
    objective = Objective(measure or own.measure, inputs.signal if inputs.minimise else own.signal)
    others = [*policy.memory.signals, *(limit.signal for limit in policy.limits)] if policy else []
    return objective, list(dict.fromkeys([objective.signal, *others]))


def _on_model(
    path: Path, inputs: Inputs, measure: "Measure | None", discount: float | None, plot: Path | None, as_json: bool
) -> None:
    from tailwise.cli.limits import limits_record, print_limits
    from tailwise.tabular.evaluation import evaluate
    from tailwise.tabular.final import with_final

    policy = load_policy(path, measure)
    objective, signals = _question(policy, inputs, measure)
    model, horizon = inputs.model(signals, policy.horizon or (math.inf if policy.start is not None else None))
    signal, discount = model.cost_name(objective.signal), policy.discount if discount is None else discount
    if not inputs.start:
        model = _at_own_start(model, policy, Path(inputs.problem).is_file())
    if inputs.final:
        model = with_final(model, horizon, inputs.final, discount=discount, signal=signal)
    result = evaluate(
        policy, model, horizon=horizon, discount=discount, minimise=signal, other_rewards=inputs.other_rewards
    )
    value, (low, high) = result.value(objective.measure), result.bounds(objective.measure)
    if plot:
        from tailwise.plots import returns, style

        style.save(returns.return_distribution({objective.tau or 1: result}), plot)
    if as_json:
        record = {"objective": objective.measure.spec, "value": value, "bounds": (low, high), "mean": result.mean}
        record |= {"exact": low == high, "unfinished": result.unfinished}
        record |= {"tau": objective.tau, "cvar": value, "cvar_upper": high} if objective.tau else {}
        options.print_json(record | (limits_record(result) if policy.limits else {}))
        return
    click.echo(options.describe_totals(signal, model, horizon, discount, policy.per_start))
    figures = {"value": value} if low == high else {"at least": low, "at most": high}
    options.print_table([{"measure": objective.words, **figures, "mean": result.mean}])
    if policy.limits:
        click.echo()
        print_limits(result)
    if result.unfinished > options.FEW_UNFINISHED:
        click.echo(f"\n{options.describe_unfinished(result.unfinished)}")


def _at_own_start(model: "Model", policy: "Policy", is_file: bool) -> "Model":
    """A file has no start of its own, so the policy's is used. An environment's is better than one from data."""
    if policy.start is not None and (policy.start_known or is_file):
        return options.at_planned_start(model, policy.states, policy.start)
    if policy.start is None and policy.horizon and is_file:
        import numpy as np

        states = np.arange(len(policy.states))
        covered = set(policy.table.choose(0, states, policy.memory.first(states))[0].tolist())
        if len(covered) == 1 and "*" not in policy.states:
            return model.with_start(policy.states[covered.pop()])
    return model


def _on_data(path: Path, inputs: Inputs, measure: "Measure | None", discount: float | None, as_json: bool) -> None:
    from tailwise.tabular.certificates import evaluate_on_data

    policy = load_policy(path, measure) if path.exists() else None
    objective, signals = _question(policy, inputs, measure)
    data, table, known = inputs.data(signals)
    tables = {"reward" if "reward" in signals else objective.signal: table} | known.pop("costs")
    known, records = known | {"discount": discount}, []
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
        records.append(vars(found) | {"objective": asked.measure.spec, "signal": asked.signal, "words": asked.words})
    if as_json:
        first_record, *limits = ({key: each[key] for key in each if key != "words"} for each in records)
        tail = {"tau": objective.tau, "cvar": first_record["value"]} if objective.tau else {}
        options.print_json(first_record | tail | ({"limits": limits} if limits else {}))
        return
    rows = []
    for record in records:
        ends = zip(("certified lower", "certified upper"), record["certified"] or ("none", "none"), strict=True)
        figures = {"estimate": record["value"], "estimated mean": record["mean"]}
        rows.append({"total of": record["signal"], "measure": record["words"], **dict(ends), **figures})
    options.print_table(rows)
    if cause := records[0]["uncertified"]:
        click.echo(f"\nNo certificate. {cause}")
    else:
        click.echo(f"\nWith probability {1 - inputs.delta:.10g}, the true value lies in the certified range.")
