"""A user's Gymnasium environment as a task for deep learners."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from tailwise.checks import check_discount, check_horizon
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.task import Shot, Simulator, Task, checked_step
from tailwise.errors import TailwiseError
from tailwise.risk import LimitLike, Measure, Objective, as_limits
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.gym_batches import Copies, VectorRows, blamed, layers, mask_of
from tailwise.tasks.gym_spaces import Costs, Env, Spaces, VectorEnv, mask_in
from tailwise.tasks.presets.general import general_tuning, judging_episodes

_COPIES = 32
_TRIAL_STEPS = 100
_CLONE_TRIALS = 12


def gym_task(
    env: str | Callable[..., Env | VectorEnv] | VectorEnv,
    limits: Iterable[LimitLike] = (),
    *,
    objective: Objective | Measure | str = "mean",
    most_costs: Mapping[str, float] | None = None,
    env_args: Mapping[str, Any] | None = None,
    discount: float = 1.0,
    episode_length: int | None = None,
) -> Task:
    """The task in a Gymnasium id, a function or class that makes an environment, or a vector environment.

    Each limit is a `Limit` or its arguments, (name, measure, bound[, rate]). A bound is on the episode's total
    cost, discounted by `discount`, and `most_costs` may give the most that such a total can be. `objective` measures
    the episode's sum of rewards. `episode_length` defaults to the environment's time limit. The environment is tried
    for some steps here, so that what training could not use is refused at once.
    """
    checked = as_limits(limits, least=0)
    check_discount(discount)
    if episode_length is not None:
        check_horizon(episode_length)
    arguments = dict(env_args or {})
    stored = stored_arguments(arguments)
    make = _maker(env, arguments, episode_length)
    first = make()
    vector = first if isinstance(first, gymnasium.vector.VectorEnv) else None
    try:
        _refuse_running_statistics(first)
        spaces, length = Spaces(first), int(episode_length or _time_limit(first))
        spaces.masked = spaces.discrete and _has_mask(first)
    finally:
        if vector is None:
            first.close()
    costs, metadata = Costs([limit.signal for limit in checked]), first.metadata
    draws = isinstance(env, str) and "rgb_array" in metadata.get("render_modes", ())

    def simulator(count: int) -> Simulator:
        if vector is not None:
            return VectorRows(vector, count, spaces, costs)
        # Only a film asks for a single copy.
        return Copies((lambda: make(render_mode="rgb_array")) if draws and count == 1 else make, count, spaces, costs)

    rows = _COPIES if vector is None else vector.num_envs
    task = Task(
        GYM_PREFIX + env.removeprefix(GYM_PREFIX)
        if isinstance(env, str)
        else f"python:{type(first.unwrapped).__name__}",
        simulator,
        spaces.observation_size,
        spaces.action_size,
        length,
        checked,
        discount,
        reward_discount=0.99,
        action_bounds=spaces.action_bounds,
        objective=objective if isinstance(objective, Objective) else Objective(objective),
        discrete=spaces.discrete,
        masked=spaces.masked,
        most_costs=dict(most_costs or {}),
        translator=spaces,
        published={"environments": min(5, rows), "augmented": True},
        evaluation_episodes=2 * judging_episodes(length),
        evaluation_batch=rows,
        shot=_shot(metadata.get("render_fps") or 25),
    )
    # With these among its arguments, a run refuses to resume on an environment that has been edited since.
    sums = {"sums of a trial, which an edit to the environment changes": _try_out(task, min(2, rows))}
    return dataclasses.replace(task, arguments={"env_args": stored, **sums}, tuning=general_tuning(task, rows))


class GymAgent:
    """A policy in one environment's own spaces. Call `observe` after every step, and `reset` between episodes.

    `seed` is for a discrete policy that draws its actions.
    """

    def __init__(self, policy: DeepPolicy, env: Env, seed: int | None = None) -> None:
        self._agent, self._spaces = policy.agent(seed=seed), Spaces(env, bool(policy.task.get("masked")))
        self._names = [limit["name"] for limit in policy.task["limits"]]
        self._costs = Costs(self._names)

    def reset(self) -> None:
        self._agent.reset()

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """`action_mask` is the latest `info["action_mask"]`, if the environment gives one."""
        info = {} if action_mask is None else {"action_mask": action_mask}
        if self._spaces.masked and mask_in(observation, info) is None:
            raise TailwiseError('This policy needs the mask: call act(observation, info["action_mask"]).')
        return self._spaces.actions(np.asarray(self._agent.act(self._spaces.observation(observation, info))))[0]

    def observe(self, cost: Any = None, reward: float | None = None) -> None:
        """`cost` is the step's `info["cost"]`, or the third of its six values. A tail objective needs `reward` too."""
        self._agent.observe(self._costs.read({"cost": cost}) if self._names else (), reward)


def stored_arguments(env_args: Mapping[str, Any]) -> dict[str, Any]:
    """An environment's arguments as a policy file holds them."""
    try:
        return dict(json.loads(json.dumps(env_args, default=lambda value: value.tolist())))
    except (AttributeError, TypeError, ValueError) as error:
        raise TailwiseError(
            "The environment's arguments are stored with the policy, so they must be numbers, text, lists or dicts. "
            "Pass others inside a function that makes the environment."
        ) from error


def _maker(env: Any, arguments: Mapping[str, Any], episode_length: int | None) -> Callable[..., Any]:
    if isinstance(env, gymnasium.vector.VectorEnv):
        if arguments:
            raise TailwiseError("A vector environment is made already, so it takes no env_args.")
        return lambda: env
    if isinstance(env, gymnasium.Env) or not (isinstance(env, str) or callable(env)):
        raise TailwiseError(
            "Training needs many environments. Give an id, a class, a function such as lambda: gymnasium.make(…), or "
            f"a vector environment; not a {type(env).__name__}."
        )

    def make(**more: Any) -> Any:
        with blamed("to be made"):
            if isinstance(env, str):
                time_limit = {"max_episode_steps": int(episode_length)} if episode_length else {}
                # The trial checks what matters here, once; Gymnasium's checker would warn for every copy.
                keywords = {"disable_env_checker": True, **arguments, **time_limit, **more}
                return gymnasium.make(env.removeprefix(GYM_PREFIX), **keywords)
            made = env(**arguments)
        if not isinstance(made, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise TailwiseError(f"The factory must return a Gymnasium environment, not a {type(made).__name__}.")
        return made

    return make


def _single_layers(env: Env | VectorEnv) -> list[Any]:
    """The layers of an environment; for a vector one in this process, those of its first row too."""
    inner = env.unwrapped.envs[:1] if isinstance(env.unwrapped, gymnasium.vector.SyncVectorEnv) else []
    return [layer for part in (env, *inner) for layer in layers(part)]


def _refuse_running_statistics(env: Env | VectorEnv) -> None:
    for layer in _single_layers(env):
        if (name := type(layer).__name__) in ("NormalizeObservation", "NormalizeReward"):
            raise TailwiseError(
                f"Remove the wrapper {name}. Its statistics would not be saved with the policy, and the learner scales "
                "observations and rewards itself."
            )


def _has_mask(env: Any) -> bool:
    with blamed("in reset"):
        answer = env.reset(seed=0)
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)):
        return False  # the trial says what is wrong
    vector = isinstance(env, gymnasium.vector.VectorEnv)
    return mask_in(answer[0], mask_of(0, answer[1]) if vector else answer[1]) is not None


def _time_limit(env: Env | VectorEnv) -> int:
    limits: list[Any] = [
        layer._max_episode_steps for layer in _single_layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)
    ]
    if isinstance(env.unwrapped, gymnasium.vector.AsyncVectorEnv):
        # A worker cannot send its spec if that holds a closure, so one more copy is made here, as Gymnasium does.
        with blamed("to be made"), closing(env.unwrapped.env_fns[0]()) as copy:
            return _time_limit(copy)
    if not limits:
        specs = [layer.spec for layer in _single_layers(env) if layer.spec]
        limits = [spec.kwargs.get("max_episode_steps", spec.max_episode_steps) for spec in specs]
    if not (limits := [limit for limit in limits if limit and limit > 0]):
        raise TailwiseError(
            "The environment has no time limit. Give the most steps in an episode with --episode-length "
            "(episode_length in Python)."
        )
    return int(min(limits))


def _shot(frames_per_second: float) -> Shot:
    """GIF viewers slow down what is faster than about 30 frames a second."""
    every = max(1, round(frames_per_second / 25))
    return Shot(every=every, milliseconds=round(1000 * every / frames_per_second))


def _try_out(task: Task, count: int) -> str | None:
    """Play some steps in `count` copies, twice over, to see that they work and whether they follow their seeds.

    If they do, return the sums of what they gave, rounded so that another processor finds the same.
    """
    simulator, rows = task.simulator(count), np.arange(count)
    low, high = np.array(task.action_bounds or (1, 2))
    actions = np.random.default_rng(0).uniform(low, high, (_TRIAL_STEPS, 1, task.action_size))

    def trial() -> Any:
        seen, ages = [], np.zeros_like(rows)
        latest = simulator.reset(rows, rows)
        for time, action in enumerate(actions.repeat(count, axis=1), 1):
            allowed = latest[:, -task.action_size :] if task.masked else 1
            step = checked_step(simulator, (action * allowed).argmax(axis=1)[:, None] if task.discrete else action)
            latest = step.observations.copy()
            ages += 1
            seen.append(np.column_stack((step.observations, step.rewards, step.costs)))
            if len(ended := rows[step.ended | (ages == task.episode_length)]):
                latest[ended] = simulator.reset(ended, ended + time * count)
                ages[ended] = 0
        return np.stack(seen, axis=1)

    first = trial()
    # A vector environment that cannot reset one row alone shows it here.
    simulator.reset(rows[:1], rows[:1])
    if np.array_equal(first, trial()):
        sums = np.abs(first).sum(axis=(0, 1))
        return " ".join(
            f"{total:.4g}" for total in (sums[: task.observation_size].sum(), *sums[task.observation_size :])
        )
    advice = "In reset, call super().reset(seed=seed), and take all random numbers from self.np_random."
    simulator = task.simulator(count)
    if count > 1 and all(np.array_equal(*trial()) for _ in range(_CLONE_TRIALS)):
        raise TailwiseError(
            "Every copy of the environment plays the same episodes, whatever its seed, so risks would be judged on far "
            f"fewer episodes than they seem to be. {advice}"
        )
    warnings.warn(
        f"The environment does not repeat an episode from its seed, so runs will not repeat exactly. {advice}",
        stacklevel=3,
    )
    return None
