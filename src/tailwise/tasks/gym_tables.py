"""Problems from Gymnasium environments that publish their dynamics: toy-text tables, and ICU-Sepsis."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model, check_outcomes
from tailwise.tabular.names import name_of, positions
from tailwise.tasks.user_code import search_current_folder

Env = gymnasium.Env[Any, Any]

# These leave observations, actions, rewards and ends as they are. The horizon takes the place of a time limit.
_NEUTRAL_WRAPPERS = {
    "gymnasium": {
        "HumanRendering",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
        "TimeLimit",
    },
    "icu_sepsis": {"FlattenActionWrapper"},
}
_TRIAL_STEPS = 1_000


def make_env(env_id: str, env_args: Mapping[str, Any] | None = None) -> Env:
    """`gymnasium.make`, with its failures as clear errors. `module:ID` first imports the module that registers ID."""
    if ":" in env_id:
        search_current_folder()
    try:
        return gymnasium.make(env_id, **(env_args or {}))
    except Exception as error:  # an environment's constructor may raise anything at a wrong argument
        given = f" with {dict(env_args)}" if env_args else ""
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise TailwiseError(f"Gymnasium cannot make {env_id!r}{given}. {type(error).__name__}: {cause}") from error


def has_table(env: Env) -> bool:
    """Whether the environment publishes a table, and `step` follows it."""
    return _why_no_table(env) is None


def from_gymnasium(env: Env, *, start: Any = None, need_start: bool = True) -> Model:
    """The problem in the environment's table. `start` is as in `Model.with_start`, and defaults to its own.

    Without `need_start`, a table that gives no start begins in its first state, which is enough to read its rewards.
    """
    if not isinstance(env, gymnasium.Env):
        raise TailwiseError(f"A Gymnasium environment is needed, as from gymnasium.make; not a {type(env).__name__}.")
    name = env.spec.id if env.spec else type(env.unwrapped).__name__
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise TailwiseError(
            f"{name} with a fickle passenger is not a Markov problem: its observation does not show whether the "
            "passenger may still change destination. Neither a table nor exploration can give a right answer for it."
        )
    if reason := _why_no_table(env):
        raise TailwiseError(
            f"{name} cannot be read as a table: {reason}. If its spaces are discrete, it can be explored as a black "
            "box, and the plan made from that data."
        )
    core = _table_holder(env)
    return _from_toy_text(core, start, need_start) if _has_own_table(core) else _from_sepsis(env, start)


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_sepsis(env: Env) -> bool:
    return any(_package(kind) == "icu_sepsis" for kind in type(env.unwrapped).__mro__)


def _is_neutral(wrapper: Any) -> bool:
    passive = wrapper.step is gymnasium.Wrapper.step and wrapper.reset is gymnasium.Wrapper.reset
    return passive or wrapper.__name__ in _NEUTRAL_WRAPPERS.get(_package(wrapper), ())


def _has_own_table(env: Env) -> bool:
    return isinstance(getattr(env, "P", None), Mapping | list)


def _table_holder(env: Env) -> Any:
    """The outermost wrapper that has a table P, or else the environment inside them all."""
    while isinstance(env, gymnasium.Wrapper) and not _has_own_table(env):
        env = env.env
    return env


def _why_no_table(env: Env) -> str | None:
    core = _table_holder(env)
    if not (_is_sepsis(env) or _has_own_table(core)):
        return "it has no table P of (probability, next state, reward, terminated)"
    while isinstance(env, gymnasium.Wrapper) and env is not core:
        if not _is_neutral(type(env)):
            return f"its wrapper {type(env).__name__} may change what the table says"
        env = env.env
    if getattr(core.unwrapped, "fickle_passenger", False):
        return "the fickle passenger's change of mind is not in its table"
    familiar: Any = next(kind for kind in type(core).__mro__ if _package(kind) in ("gymnasium", "icu_sepsis"))
    if familiar is gymnasium.Env or isinstance(core, gymnasium.Wrapper):
        return _disagreement(core)
    if type(core).step is not familiar.step or type(core).reset is not familiar.reset:
        return f"it replaces the step or reset of {familiar.__name__}, which the table describes"
    return None


def _disagreement(core: Any) -> str | None:
    """Try an unfamiliar environment for some steps, and report the first that its table rules out."""
    try:
        listed = {(state, action, to, float(pay), bool(end)) for state, action, _, to, pay, end in _outcomes(core.P)}
    except (TypeError, ValueError):
        return "its P is not a table of (probability, next state, reward, terminated) by state and action"
    offers = {name_of(state): [action for action, _ in _items(row)] for state, row in _items(core.P)}
    trial, random = copy.copy(core), np.random.default_rng(0)
    state = name_of(trial.reset(seed=0)[0])
    for _ in range(_TRIAL_STEPS):
        if not offers.get(state):
            return f"its table has no actions for the observation {state!r}"
        action = offers[state][random.integers(len(offers[state]))]
        observation, reward, terminated, truncated, _ = trial.step(action)
        if (state, name_of(action), name_of(observation), float(reward), bool(terminated)) not in listed:
            return (
                f"action {name_of(action)!r} in state {state!r} led to {name_of(observation)!r} with reward {reward} "
                f"and terminated={terminated}, which its table does not list"
            )
        state = name_of(trial.reset()[0] if terminated or truncated else observation)
    return None


def _items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _outcomes(table: Any) -> Iterator[tuple[str, str, float, str, float, bool]]:
    for state, row in _items(table):
        for action, outcomes in _items(row):
            pair = name_of(state), name_of(action)
            for probability, next_state, reward, terminated in outcomes:
                yield *pair, probability, name_of(next_state), reward, terminated


def _own_start(core: Any) -> dict[Any, float] | None:
    # `isd` is the name in environments written for the original Gym.
    chances = getattr(core, "initial_state_distrib", getattr(core, "isd", None))
    if chances is not None:
        return {key: chance for key, chance in _items(chances) if chance}
    # A wrapper starts as the environment inside it does, unless it has a reset of its own.
    inherits = isinstance(core, gymnasium.Wrapper) and (
        type(core).reset is gymnasium.Wrapper.reset or _is_neutral(type(core))
    )
    return _own_start(core.env) if inherits else None


def _from_toy_text(core: Any, start: Any, need_start: bool) -> Model:
    state, action, probability, next_state, reward, terminal = zip(*_outcomes(core.P), strict=True)
    tabled = [name_of(key) for key, _ in _items(core.P)]
    states, actions = list(dict.fromkeys([*tabled, *next_state])), list(dict.fromkeys(action))
    if start is None:
        start = _own_start(core)
    if start is None:
        if need_start:
            raise TailwiseError(f"{type(core).__name__} has no initial_state_distrib, so give the start.")
        start = states[0]
    return Model.from_outcomes(
        positions(state, states),
        positions(action, actions),
        positions(next_state, states),
        probability,
        reward,
        terminal=terminal,
        states=states,
        actions=actions,
        start=start,
        locate=lambda outcome: f"P[{state[outcome]}][{action[outcome]}]",
    )


def _from_sepsis(env: Env, start: Any) -> Model:
    from icu_sepsis.utils import constants  # type: ignore[import-not-found, import-untyped, unused-ignore]

    core: Any = env.unwrapped
    dynamics = core.dynamics
    chances = dynamics["tx_mat"]
    # The tables hold the strategy "mean", under which an inadmissible action acts as the admissible ones' average.
    if (strategy := core._inadmissible_action_strategy) != "mean":
        inadmissible = np.ones(chances.shape[:2], np.bool_)
        for row, admissible in zip(inadmissible, dynamics["admissible_actions"], strict=True):
            row[admissible] = False
        chances = np.where(inadmissible[..., None], 0.0, chances)
        chances[inadmissible, constants.STATE_DEATH] = strategy == "terminate"
    check_outcomes(int(np.count_nonzero(chances)))
    state, action, next_state = outcomes = np.nonzero(chances)
    flat = isinstance(env.action_space, gymnasium.spaces.Discrete)
    return Model.from_outcomes(
        state,
        action,
        next_state,
        chances[outcomes],
        dynamics["r_mat"][outcomes],
        terminal=np.isin(next_state, list(constants.STATES_TERMINAL)),
        states=range(core.num_states),
        actions=range(core.num_actions) if flat else list(np.ndindex(*core.action_space.nvec)),
        start=dynamics["d_0"] if start is None else start,
    )
