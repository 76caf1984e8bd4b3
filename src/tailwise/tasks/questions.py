"""A question as the command line and `params.yaml` put it: a known problem or data, named with its tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Limit, Measure
from tailwise.storage import PathLike, is_archive
from tailwise.tabular.evaluation import Evaluation, evaluate
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy, load_policies, select_policy
from tailwise.tabular.reading import note
from tailwise.tabular.result import Plan
from tailwise.tabular.rewards import Rewards
from tailwise.tasks.problems import default_horizon, load_possible, load_problem, load_rewards

if TYPE_CHECKING:
    from tailwise.tabular.dataset import Dataset

Record = dict[str, Any]
LOGGED = "logged"


class Answer(NamedTuple):
    """A plan for each measure; and with a rule to compare, its figures for each, and its evaluation on a model."""

    plans: list[Plan]
    rivals: Sequence[Record] = ()
    rule: Evaluation | None = None

    def record(self) -> Record:
        """As `tailwise plan --json` gives it."""
        plans = [plan.record() for plan in self.plans]
        if not self.rivals:
            return {"plans": plans}
        compared = [plan | {"against": rival} for plan, rival in zip(plans, self.rivals, strict=True)]
        return {"plans": compared, "against": self.rivals[0]}


@dataclass(frozen=True)
class Question:
    """The fields are the options of `tailwise plan`. `reward_column` takes the reward from another column."""

    problem: str
    horizon: float | None = None
    start: Any = None
    reward: str | None = None
    reward_column: str = REWARD
    cost: str | None = None
    minimise: str | None = None
    final: str | None = None
    env_args: Mapping[str, Any] = field(default_factory=dict)
    delta: float = 0.05
    possible: str | None = None
    return_range: tuple[float, float] | None = None
    other_rewards: bool = False

    @property
    def files(self) -> list[str | None]:
        return [self.problem, self.reward, self.cost, self.final, self.possible]

    @property
    def signal(self) -> str:
        """The column to optimise."""
        if self.minimise and _column(self.minimise) == REWARD:
            raise TailwiseError(
                f"{self.minimise!r} is the reward, which is always maximised. To minimise a column, begin its title "
                'with "cost".'
            )
        return _column(self.minimise) if self.minimise else REWARD

    @cached_property
    def holds_data(self) -> bool:
        """Whether `problem` is a dataset or a log."""
        return holds_data(self.problem)

    def model(self, signals: Sequence[str], horizon: float | None = None) -> tuple[Model, Any]:
        """The problem with these signals, some perhaps from tables; and the horizon, for which one may be suggested."""
        need_reward = self.reward is None and REWARD in signals
        model = load_problem(self.problem, start=self.start, env_args=self.env_args, need_reward=need_reward)
        steps: Any = horizon_of(self.problem, horizon if self.horizon is None else self.horizon)
        if model.layers > steps:
            note(f"{self.problem}: the rows for the steps after the first {steps} are past the horizon, and not used.")
        missing = [signal for signal in signals if model.cost_name(signal) not in (REWARD, *model.costs)]
        if self.reward == self.problem and self.reward_column in model.costs:
            model = replace(model, reward=model.costs[self.reward_column])
        elif self.reward is not None and (REWARD in signals or self.cost or not missing):
            model = self._rewards().applied_to(model, steps)
        if self.cost is not None or (missing and self.reward is not None):
            from tailwise.tabular.constrained import with_costs

            model = with_costs(model, self._costs(signals if self.cost else missing), steps)
        elif missing and not model.costs:
            raise TailwiseError(
                'The problem has no costs. Add a column whose title begins with "cost", or name a table with --cost.'
            )
        return model, steps

    def data(self, signals: Sequence[str]) -> tuple["Dataset", Rewards, Record]:
        """The data; the table of the reward, or else of the first signal; and the options of the functions on data."""
        from tailwise.tabular.readers import read_dataset

        data = read_dataset(self.problem)
        if self.reward is None and (REWARD in signals or self.cost is None):
            raise TailwiseError(
                f"{self.problem} holds data, of which only the transitions are used. Name a table of rewards with "
                "--reward, and another with --cost if the costs are not in the first."
            )
        costs = self._costs(signals)
        table = self._rewards() if REWARD in signals else costs.pop(signals[0])
        possible = load_possible(self.possible, env_args=self.env_args) if self.possible else None
        names = ("horizon", "final", "delta", "return_range", "other_rewards")
        return data, table, {name: getattr(self, name) for name in names} | {"costs": costs, "possible": possible}

    def plan(self, measures: Sequence[Measure], against: str | None = None, **settings: Any) -> Answer:
        """`plan` or `plan_from_data`, with their `settings`. `against` is the file of a rule, or "logged"."""
        if against == LOGGED and not self.holds_data:
            raise TailwiseError(f"--against {LOGGED} needs a log, and {self.problem} is a problem.")
        rule = load_policy(against, measures[0]) if against and against != LOGGED else None
        signals = [self.signal, *(rule.memory.signals if rule else ())]
        if self.holds_data:
            return self._plan_on_data(measures, rule or against, signals, settings)
        from tailwise.tabular.planning import plan

        model, horizon = self.model(signals)
        signal = model.cost_name(self.signal)
        plans = plan(model, horizon, objective=measures, minimise=signal, final=self.final, **settings)
        if rule is None:
            return Answer(plans)
        own = plans[0].policy
        rule = replace(rule, per_start=own.per_start, discount=own.discount, limits=())
        try:
            found = evaluate(rule, plans[0].model, horizon=horizon, minimise=signal, other_rewards=True)
        except TailwiseError as error:
            raise TailwiseError(f"There is a plan, but {against} cannot be compared with it. {error}") from error
        rest = {"mean": found.mean, "unfinished": found.unfinished}
        return Answer(
            plans, [{"value": found.value(each), "bounds": found.bounds(each)} | rest for each in measures], found
        )

    def _plan_on_data(self, measures: Sequence[Measure], rival: Any, signals: list[str], settings: Record) -> Answer:
        from tailwise.tabular.certificates import compare_on_data, plan_from_data

        data, table, known = self.data(signals)
        known |= {"minimise": self.signal}
        plans, rivals = plan_from_data(data, table, objective=measures, **known, **settings), []
        for plan in plans if rival else ():
            found = compare_on_data(plan, rival, data, table, tolerance=settings.get("tolerance", 1e-3), **known)
            record = {name: value for name, value in vars(found).items() if name != "objective"}
            rivals.append(record | {"shortages": [shortage._asdict() for shortage in found.shortages]})
        return Answer(plans, rivals)

    def constrain(self, limits: Sequence[Limit], **settings: Any) -> Plan:
        """`constrain` or `constrain_from_data`, with their `settings`. Signals may be spelt as a user would."""
        from tailwise.tabular.constrained import constrain, constrain_from_data

        limits = [replace(limit, signal=_column(limit.signal)) for limit in limits]
        signals = [self.signal, *(limit.signal for limit in limits)]
        if self.holds_data:
            # One table may serve for all the costs, and need not have a reward if nothing is asked about that.
            has_reward = REWARD in signals or bool(self.reward and self.cost)
            data, table, known = self.data([*signals, *[REWARD] * has_reward])
            known["costs"] |= {} if has_reward else {self.signal: table}
            return constrain_from_data(
                data, table if has_reward else None, limits=limits, minimise=self.signal, **known, **settings
            )
        model, horizon = self.model(signals)
        limits = [replace(limit, signal=model.cost_name(limit.signal)) for limit in limits]
        return constrain(model, horizon, limits, minimise=model.cost_name(self.signal), final=self.final, **settings)

    def _rewards(self) -> Rewards:
        return load_rewards(str(self.reward), column=self.reward_column, env_args=self.env_args)

    def _costs(self, signals: Iterable[str]) -> dict[str, Rewards]:
        columns, table = [signal for signal in dict.fromkeys(signals) if signal != REWARD], self.cost or self.reward
        if self.cost and not columns:
            raise TailwiseError("--cost does not apply, as no cost is minimised or limited.")
        return {column: load_rewards(str(table), column=column, env_args=self.env_args) for column in columns}


def _column(typed: str) -> str:
    """A title as it is spelt once it has been read."""
    from tailwise.tabular.readers.headers import column_name

    return column_name(typed)


def holds_data(problem: str) -> bool:
    """Whether PROBLEM is a dataset or a log, and not a problem."""
    if not Path(problem).is_file():
        return False
    from tailwise.tabular.readers import is_log

    return is_archive(problem) or is_log(problem)


def horizon_of(problem: str, horizon: float | None) -> float:
    """The horizon that was given, which only a built-in problem can do without."""
    if (steps := default_horizon(problem) if horizon is None else horizon) is None:
        raise TailwiseError(f"{problem} has no horizon of its own. Give --horizon a number of steps, or inf.")
    return steps


def load_policy(path: PathLike, measure: Measure | None) -> Policy:
    """A table or an archive. `measure` picks the policy, if there are several."""
    if not Path(path).is_file():
        raise TailwiseError(f"There is no rule or policy file at {path}.")
    if not is_archive(path) and Path(path).suffix.lower() != ".npz":
        from tailwise.tabular.readers.policies import read_policy

        return read_policy(path, objective=measure)
    policies = load_policies(path)
    return policies[0] if len(policies) == 1 else select_policy(policies, measure, path)
