"""What `plan`, `evaluate` and `constrain` make of PROBLEM and its tables: a known model, or data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from tailwise.cli import options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.tabular.dataset import Dataset
    from tailwise.tabular.model import Model
    from tailwise.tabular.rewards import Rewards


@dataclass(frozen=True)
class Inputs:
    """The argument PROBLEM, and the values of `options.problem_options`."""

    problem: str
    horizon: float | None
    start: tuple[str, ...]
    reward: str | None
    cost: str | None
    minimise: str | None
    final: str | None
    env_args: dict[str, Any]
    delta: float
    possible: str | None
    return_range: tuple[float, float] | None
    other_rewards: bool

    @classmethod
    def take(cls, settings: dict[str, Any]) -> "Inputs":
        """Remove these from a command's parameters."""
        return cls(**{field.name: settings.pop(field.name) for field in fields(cls)})

    @property
    def files(self) -> list[str | None]:
        return [self.problem, self.reward, self.cost, self.final, self.possible]

    @property
    def signal(self) -> str:
        """The column to optimise, as titles are spelt once they have been read."""
        from tailwise.tabular.readers.headers import column_name

        return column_name(self.minimise) if self.minimise else "reward"

    def holds_data(self, *data_options: str) -> bool:
        """Whether PROBLEM is a dataset or a log. Options for the other kind are refused, with these for data."""
        if options.holds_data(self.problem):
            options.refuse_options("to data, which record their own starts", "start")
            return True
        options.refuse_options("to a known problem; it is for data", "delta", "possible", "return_range", *data_options)
        return False

    def model(self, signals: Sequence[str], horizon: float | None = None) -> tuple["Model", float]:
        """The problem with these signals, some perhaps from tables; and the horizon, for which one may be suggested."""
        from tailwise.tasks.problems import load_problem, load_rewards

        need_reward = self.reward is None and "reward" in signals
        start = options.parse_start(self.start)
        model = load_problem(self.problem, start=start, env_args=self.env_args, need_reward=need_reward)
        steps: Any = options.horizon_of(self.problem, horizon if self.horizon is None else self.horizon)
        missing = [signal for signal in signals if model.cost_name(signal) not in ("reward", *model.costs)]
        if self.reward is not None and ("reward" in signals or self.cost or not missing):
            model = load_rewards(self.reward, env_args=self.env_args).applied_to(model, steps)
        if self.cost is not None or (missing and self.reward is not None):
            from tailwise.tabular.constrained import with_costs

            model = with_costs(model, self._cost_tables(signals if self.cost else missing), steps)
        elif missing and not model.costs:
            raise TailwiseError(
                'The problem has no costs. Add a column whose title begins with "cost", or name a table with --cost.'
            )
        return model, steps

    def data(self, signals: Sequence[str]) -> tuple["Dataset", "Rewards", dict[str, Any]]:
        """The data, the table of the first signal or of the reward, and the options of the functions on data."""
        from tailwise.tabular.readers import read_dataset
        from tailwise.tasks.problems import load_possible, load_rewards

        data = read_dataset(self.problem)
        if self.reward is None and ("reward" in signals or self.cost is None):
            raise TailwiseError(
                f"{self.problem} holds data, of which only the transitions are used. Name a table of rewards with "
                "--reward, and another with --cost if the costs are not in the first."
            )
        costs = self._cost_tables(signals)
        table = (
            costs.pop(signals[0]) if "reward" not in signals else load_rewards(str(self.reward), env_args=self.env_args)
        )
        possible = load_possible(self.possible, env_args=self.env_args) if self.possible else None
        names = ("horizon", "final", "delta", "return_range", "other_rewards")
        return data, table, {name: getattr(self, name) for name in names} | {"costs": costs, "possible": possible}

    def _cost_tables(self, signals: Iterable[str]) -> dict[str, "Rewards"]:
        from tailwise.tasks.problems import load_rewards

        columns, table = [signal for signal in dict.fromkeys(signals) if signal != "reward"], self.cost or self.reward
        if self.cost and not columns:
            raise TailwiseError("--cost does not apply, as no cost is minimised or limited.")
        return {column: load_rewards(str(table), column=column, env_args=self.env_args) for column in columns}
