"""A user's own rule, given as a dict or a function, as a policy."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, spans
from tailwise.errors import TailwiseError
from tailwise.tabular.model import SUM_TOLERANCE
from tailwise.tabular.names import name_of, positions, suggest, values_of
from tailwise.tabular.policy.policy import Policy
from tailwise.tabular.policy.tables import Table
from tailwise.tabular.reading import listed, note

ANY = "*"
Rule = Mapping[Any, Any] | Callable[..., Any]


class FunctionTable(Table):
    """Asks a function about the states that come up, since it may know no others. It asks about each only once."""

    def __init__(
        self, ask: Callable[[int, int], Any], by_step: bool, states: tuple[str, ...], actions: tuple[str, ...]
    ) -> None:
        self._ask, self._by_step, self._states, self._actions = ask, by_step, states, actions
        self._index = {name: position for position, name in enumerate(actions)}
        self._step = -1

    @property
    def steps(self) -> float:
        return np.inf if self._by_step else 1

    def choose(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        if self._step != (step := step * self._by_step):
            self._step, self._action, self._chance = step, np.zeros(0, np.int64), np.zeros(0)
            # The last entries serve the state −1.
            self._first, self._count = np.zeros((2, len(self._states) + 1), np.int64)
            self._count[:-1] = -1
        if len(new := np.unique(states[self._count[states] < 0])):
            answers = [self._chances(state, step) for state in new.tolist()]
            self._count[new] = counts = np.array([len(answer) for answer in answers])
            self._first[new] = len(self._action) + offsets_of(counts)[:-1]
            self._action = np.append(self._action, np.array([key for answer in answers for key in answer], np.int64))
            self._chance = np.append(self._chance, [chance for answer in answers for chance in answer.values()])
        entries = spans(self._first[states], self._count[states])
        return np.repeat(np.arange(len(states)), self._count[states]), self._action[entries], self._chance[entries]

    def _chances(self, state: int, step: int) -> dict[int, float]:
        if (answer := self._ask(state, step)) is None:
            return {}
        given = (
            answer if isinstance(answer, Mapping) else {answer: 1.0} if np.isscalar(answer) else {name_of(answer): 1}
        )
        where, total = f"in state {self._states[state]!r}", sum(given.values())
        if not (abs(total - 1) <= SUM_TOLERANCE and min(given.values()) >= 0):
            raise TailwiseError(f"The rule's probabilities {where} must be at least 0 and sum to 1, not {answer!r}.")
        chances = {name_of(action): chance / total for action, chance in given.items() if chance}
        if unknown := [name for name in chances if name not in self._index]:
            hint = suggest(unknown[0], self._actions)
            raise TailwiseError(f"The rule takes an unknown action, {unknown[0]!r}, {where}. {hint}")
        return {self._index[name]: chance for name, chance in chances.items()}

    def changes(self, step: int) -> tuple[Ints, Ints]:
        return np.arange(len(self._states)), np.zeros(len(self._states), np.int64)


def as_policy(
    rule: Policy | Rule, states: tuple[str, ...], actions: tuple[str, ...], *, complete: bool = True
) -> Policy:
    """A policy over these states and actions. Unless `complete`, as in a log, the problem may have more states.

    `rule` is {state: action}, or a function of the state, or of the state and the step from 0. In place of an action
    it may give {action: probability}. A function gets integers or tuples where all states are named so, and else text.
    """
    if isinstance(rule, Policy):
        if rule.start is None and rule.states is not states:
            _check_states(rule.states, states, complete)
        return rule
    if isinstance(rule, Mapping):
        by_name = {name_of(state): action for state, action in rule.items()}
        _check_states(by_name, states, complete)
        table = FunctionTable(lambda state, _: by_name.get(states[state], by_name.get(ANY)), False, states, actions)
    elif callable(rule):
        values, by_step = values_of(states), _takes_step(rule)
        table = FunctionTable(lambda state, step: rule(values[state], *[step] * by_step), by_step, states, actions)
    else:
        raise TailwiseError(
            f"A policy is a Policy, a dict or a function, not {type(rule).__name__}. For a table, use read_policy."
        )
    return Policy(states=states, actions=actions, table=table)


def _check_states(named: Collection[str], states: Sequence[str], complete: bool) -> None:
    """Name a rule's states that the problem lacks. Beside a default, which would hide a misspelling, refuse them."""
    found = positions(named, states)
    stray = [name for name, position in zip(named, found, strict=True) if position < 0 and name != ANY]
    if stray and ANY in named:
        # A log may lack a state, so there only a name that is 75% like another is refused. The slices bound the time.
        unnamed = [states[position] for position in np.setdiff1d(np.arange(len(states)), found)[:10_000]]
        for name in stray[:100]:
            if complete or (
                not name[-1].isdigit()
                and get_close_matches(name.casefold(), [each.casefold() for each in unnamed], 1, 0.75)
            ):
                raise TailwiseError(f"The rule names an unknown state, {name!r}. {suggest(name, states)}")
    if stray:
        note(f"The rule has states that are not in the {'problem' if complete else 'data'}: {listed(stray)}.")


def _takes_step(rule: Callable[..., Any]) -> bool:
    """Whether it needs a second argument, or calls one `step`. Any other with a default is a setting of its own."""
    try:
        _, second, *_ = inspect.signature(rule).parameters.values()
    except ValueError:
        return False
    positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return positional and (second.default is second.empty or second.name == "step")
