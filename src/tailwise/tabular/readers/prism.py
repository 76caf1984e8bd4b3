"""A problem from a model of PRISM or Storm: where its episodes start and end, and what is reward or cost."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.arrays import Bools, Ints, group_starts
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike
from tailwise.tabular.model import Model
from tailwise.tabular.names import suggest
from tailwise.tabular.readers.explicit import Explicit, read_explicit
from tailwise.tabular.readers.headers import column_name
from tailwise.tabular.reading import listed, note
from tailwise.tabular.sorting import row_order

_USUAL_GOALS = ("goal", "target")
_ABSORBING = "absorbing"


def read_prism(
    path: PathLike, *, goal: str | None = None, reward: str | None = None, start: Any = None, need_reward: bool = True
) -> Model:
    """Read an explicit export of PRISM or Storm: a .tra file, with the files beside it, or a .drn file.

    Each reward structure NAME becomes the cost `cost_NAME`, and one without a name the cost `cost`.

    Args:
        goal: the label of the states that end an episode, or labels joined by `|`, `&` and `!`. The label `absorbing`
            stands for the states that are never left and pay nothing. The default is those, and the states labelled
            `goal` or `target`.
        reward: the structure to maximise, or `goal` for 1 on reaching the goal. The default is the only structure, or
            `goal` if there is none.
        start: as in `Model.with_start`. The default is the state labelled `init`.
        need_reward: if false, a model with no default reward pays 0.
    """
    given = _without_deadlocks(read_explicit(Path(path)))
    state, next_state = given.state, given.next_state
    paid = {name: by_state[state] + by_transition for name, (by_state, by_transition) in given.rewards.items()}
    names = given.names if given.names and len(set(given.names)) == given.count else list(map(str, range(given.count)))
    eventful = np.any([next_state != state, *(values != 0 for values in paid.values())], axis=0)
    absorbing = np.bincount(state[eventful], minlength=given.count) == 0

    label = next((each for each in _USUAL_GOALS if each in given.labels), None) if goal is None else str(goal)
    at_goal = np.zeros(given.count, np.bool_) if label is None else _states_with(label, given, absorbing, path)
    traps = np.flatnonzero((absorbing & ~at_goal)[next_state] & ~(absorbing | at_goal)[state])
    if goal is not None and paid and reward != "goal" and traps.size:
        raise TailwiseError(
            f"{path}: the state {names[next_state[traps[0]]]!r} is not a goal, is never left and costs nothing, so a "
            f"plan could prefer it. Give it a cost, or let episodes end there with goal='{label}|absorbing'."
        )
    ends = at_goal | absorbing

    if reward is None and len(paid) <= 1:
        reward = next(iter(paid), "goal" if label else None)
    costs = {column_name(f"cost {name}"): values for name, values in paid.items()}
    if reward in paid:
        gain, meaning = paid[reward], f"the structure {reward!r}" if reward else "its reward structure"
    elif reward == "goal" and label:
        gain, meaning = at_goal[next_state].astype(np.float64), "1 at the goal"
    elif reward is not None or need_reward:
        raise TailwiseError(_which_reward(path, reward, given, list(costs)))
    else:
        gain, meaning = np.zeros(len(state)), ""
    said = [f"episodes end at {label!r}" if label else "episodes end in absorbing states that pay nothing"]
    if need_reward:
        said.append(
            f"the reward is {meaning}"
            + (f" (to keep it low, --minimise {next(iter(costs))})" if len(costs) == 1 and reward in paid else "")
        )
    if others := [repr(each) for each in given.labels if each not in ("init", "deadlock", label) and goal is None]:
        said.append(f"labels not used: {listed(others)} (--env-arg goal=LABEL names the goal)")
    note(f"{path}: {'; '.join(said)}.")

    if start is None:
        initial = given.labels.get("init", [0])
        if len(initial) != 1:
            raise TailwiseError(f"{path} has {len(initial):,} initial states. Choose the start with --start.")
        start = names[initial[0]]
    actions, action = _action_names(given)
    # Nothing counts once the goal is reached, also for an episode that starts there.
    over = at_goal[state]
    return Model.from_outcomes(
        state,
        action,
        np.where(over, state, next_state),
        given.probability,
        np.where(over, reward == "goal" and reward not in paid, gain),
        terminal=ends[next_state] | over,
        costs={name: np.where(over, 0, values) for name, values in costs.items()},
        states=names,
        actions=actions,
        start=start,
        locate=lambda row: f"{path}, state {state[row]}, choice {given.choice[row]}",
    )


def _without_deadlocks(given: Explicit) -> Explicit:
    """Give a loop to each state that has no transition, as both model checkers do."""
    if max(given.state.max(initial=0), given.next_state.max(initial=0)) >= given.count:
        raise TailwiseError(f"The model announces {given.count} states, but its transitions name more.")
    stuck = np.flatnonzero(np.bincount(given.state, minlength=given.count) == 0)
    added: dict[str, Any] = {
        "state": stuck,
        "next_state": stuck,
        "choice": 0,
        "probability": 1.0,
        "action": len(given.actions),
    }
    columns: dict[str, Any] = {
        name: np.append(getattr(given, name), np.broadcast_to(values, stuck.shape)) for name, values in added.items()
    }
    rewards = {name: (by_state, np.pad(rest, (0, len(stuck)))) for name, (by_state, rest) in given.rewards.items()}
    return replace(given, **columns, actions=[*given.actions, ""], rewards=rewards)


def _states_with(formula: str, given: Explicit, absorbing: Bools, path: PathLike) -> Bools:
    """The states that satisfy labels joined by | and &, each perhaps negated by !."""
    labels: dict[str, Any] = {_ABSORBING: np.flatnonzero(absorbing), **given.labels}

    def holds(word: str) -> Bools:
        name = word.strip().removeprefix("!").strip(' "')
        if name not in labels:
            raise TailwiseError(f"{path} has no label {name!r}. {suggest(name, list(labels))}")
        return np.asarray(np.isin(np.arange(given.count), labels[name]) != word.strip().startswith("!"))

    found: Bools = np.any([np.all(list(map(holds, each.split("&"))), axis=0) for each in formula.split("|")], axis=0)
    if not found.any():
        raise TailwiseError(f"No state of {path} is {formula!r}.")
    return found


def _which_reward(path: PathLike, reward: str | None, given: Explicit, costs: list[str]) -> str:
    if not given.rewards:
        return (
            f"{path} has no rewards. Export them beside it, or name a label with --env-arg goal=LABEL (goal= in "
            f"Python) to be paid 1 for reaching it. Its labels are: {listed(list(given.labels), 20) or 'none'}."
        )
    fault = "has several reward structures" if reward is None else f"has no reward structure {reward!r}"
    return (
        f"{path} {fault}. Choose one of {listed(list(map(repr, given.rewards)), 20)} to maximise, with --env-arg "
        f"reward=NAME (reward= in Python); or one of {listed(costs, 20)} to keep low, with --minimise."
    )


def _action_names(given: Explicit) -> tuple[list[str], Ints]:
    """A choice is named by its label. Its number within the state stands in, or is added where a label recurs."""
    labels, label = np.unique(given.actions, return_inverse=True)
    label = label[given.action]
    order = row_order(given.state, label, given.choice)
    firsts = group_starts(given.state[order], label[order])
    lengths, choice = np.diff(firsts, append=len(order)), given.choice[order]
    numbered = labels[label] == ""
    numbered[order] |= np.repeat(choice[firsts] != choice[firsts + lengths - 1], lengths)
    width = int(given.choice.max()) + 2
    kinds, kind = np.unique(label * width + np.where(numbered, given.choice + 1, 0), return_inverse=True)
    parts = zip(labels[kinds // width].tolist(), (kinds % width - 1).tolist(), strict=True)
    written = [name if number < 0 else f"{name}.{number}" if name else str(number) for name, number in parts]
    names, position = np.unique(written, return_inverse=True)
    return names.tolist(), position[kind]
