"""Matching a policy to a model by the names of states, actions and signals."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, owners, spans
from tailwise.checks import check_discount, require_memory
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Objective
from tailwise.tabular.model import Model
from tailwise.tabular.names import positions, suggest
from tailwise.tabular.policy import NO_ACTION, Actions, Policy
from tailwise.tabular.policy.rules import Rule, as_policy

ADVICE = "Shorten the horizon, let the policy remember its totals more coarsely, or sample with rollouts."


def signal_of(model: Model, signal: str) -> Floats:
    """The reward, or the cost of this name, of each outcome."""
    if signal != REWARD and signal not in model.costs:
        hint = suggest(signal, list(model.costs)) if model.costs else 'It has no costs; their titles begin with "cost".'
        raise TailwiseError(f"The problem has no cost column {signal!r}. {hint}")
    return model.reward if signal == REWARD else model.costs[signal]


def as_gains(model: Model, signal: str) -> Model:
    """`model` with a reward to maximise in place of `signal`: a cost changes its sign."""
    return model if signal == REWARD else replace(model, reward=0.0 - signal_of(model, signal))


def endings(model: Model) -> Bools:
    """The outcomes that end an episode: those marked so, and those into a state that is never left and pays nothing."""
    state = model.pair_keys[owners(model.pair_offsets), 1]
    eventful = (model.next_state != state) | (model.reward != 0)
    for cost in model.costs.values():
        eventful |= cost != 0
    idle = np.bincount(state[eventful], minlength=len(model.states)) == 0
    return np.asarray(model.terminal | idle[model.next_state])


class Binding:
    """A policy's actions in terms of one model's states and pairs. State S is the ended episode."""

    def __init__(self, policy: Policy, model: Model) -> None:
        self._policy, self._model = policy, model
        same = model.states is policy.states
        self.policy_state: Ints = np.append(
            np.arange(len(model.states)) if same else positions(model.states, policy.states), -1
        )
        self._model_action = np.append(positions(policy.actions, model.actions), -1)
        self._pair_codes = self._code(*model.pair_keys.T)

    def first_memories(self, states: Ints) -> Ints:
        return self._policy.memory.first(self.policy_state[states])

    def observed(self) -> Floats:
        """What each outcome tells the policy's memory: (outcomes, signals)."""
        columns = [signal_of(self._model, signal) for signal in self._policy.memory.signals]
        return np.column_stack(columns) if columns else np.empty((len(self._model.reward), 0))

    def choose(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        """As `Table.choose`, for the model's states and giving its pairs. Every node must have an action."""
        node, action, chance = self._policy.table.choose(step, self.policy_state[states], memories)
        if not (counts := np.bincount(node, minlength=len(states))).all():
            self._refuse(step, int(states[np.argmin(counts)]), NO_ACTION)
        return node, self.pairs(step, states[node], action), chance

    def edges(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        """As `choose`, for each outcome that may follow."""
        model, (node, pairs, chance) = self._model, self.choose(step, states, memories)
        counts = model.pair_offsets[pairs + 1] - model.pair_offsets[pairs]
        require_memory(150.0 * counts.sum(), f"Evaluating step {step + 1} of this policy", ADVICE)
        outcome = spans(model.pair_offsets[pairs], counts)
        return np.repeat(node, counts), outcome, np.repeat(chance, counts) * model.probability[outcome]

    def pairs(self, step: int, states: Ints, actions: Actions) -> Ints:
        """The model's pair for each of the policy's actions; −1 where the episode has ended."""
        pairs = self._find(step if self._model.layers > 1 else 0, states, self._model_action[actions])
        if (stuck := (pairs < 0) & (states < len(self._model.states))).any():
            self._refuse(step, int(states[stuck][0]), int(actions[stuck][0]))
        return pairs

    def check_rewards(self) -> None:
        """Refuse a model that pays, for some action, nothing in the range that the policy was planned for."""
        policy = self._policy
        if policy.planned is None or policy.objective is None:
            return
        model, sign = as_gains(self._model, policy.objective.signal), policy.objective.sign
        planned_pairs, planned_gains = policy.planned()
        layer, state, action = planned_pairs.T
        model_state = positions(policy.states, model.states)[state]
        pairs = self._find(layer if model.layers > 1 else 0, model_state, self._model_action[action])
        shared, (low, high) = pairs >= 0, planned_gains.T
        paid_low, paid_high = model.reward_ranges[pairs].T
        margin = 1e-6 * np.maximum(np.abs(low), np.abs(high)) + 1e-12 * np.abs(model.reward).max()
        if (other := np.flatnonzero(shared & ((paid_low > high + margin) | (paid_high < low - margin)))).size:
            at = other[0]
            raise TailwiseError(
                f"The policy is for another problem: it expects a {policy.objective.signal} near {sign * low[at]:g} "
                f"for action {policy.actions[action[at]]!r} in state {policy.states[state[at]]!r}, where this problem "
                f"pays {sign * paid_low[at]:g}. If that is intended, pass --other-rewards (other_rewards=True in "
                "Python)."
            )

    def _refuse(self, step: int, state: int, action: int) -> None:
        policy, name = self._policy, self._model.states[state]
        if action != NO_ACTION:
            fault = f"takes action {policy.actions[action]!r} in state {name!r}, which this problem does not offer"
        else:
            fault = f"has no action for state {name!r}, which it can reach after {step} step{'s' * (step != 1)}"
        if policy.start is None:
            raise TailwiseError(f"The rule {fault}.")
        unseen = ", or its data never reached this state" * (action == NO_ACTION and not policy.start_known)
        raise TailwiseError(f"The policy is for another problem{unseen}: it {fault}.")

    def _code(self, layer: Ints | int, state: Ints, action: Ints) -> Ints:
        return (layer * (len(self._model.states) + 1) + state) * len(self._model.actions) + action

    def _find(self, layer: Ints | int, state: Ints, action: Ints) -> Ints:
        codes = self._code(layer, state, action)
        pairs = np.minimum(np.searchsorted(self._pair_codes, codes), len(self._pair_codes) - 1)
        return np.where((self._pair_codes[pairs] == codes) & (state >= 0) & (action >= 0), pairs, -1)


def resolve(
    rule: Policy | Rule,
    model: Model,
    horizon: float | None,
    discount: float | None,
    minimise: str | None,
    other_rewards: bool,
) -> tuple[Policy, Any, float, str]:
    """Check the arguments of `evaluate`. Gives the policy, and the horizon, discount and signal: by default its own."""
    policy = as_policy(rule, model.states, model.actions)
    check_discount(discount := policy.discount if discount is None else discount)
    if not other_rewards:
        Binding(policy, model).check_rewards()
    if horizon is None and policy.horizon is None and policy.objective is None:
        raise TailwiseError(
            "This rule has no horizon of its own. Give the steps in an episode, or inf, with --horizon."
        )
    steps: Any = (policy.horizon or math.inf) if horizon is None else horizon
    if steps != math.inf:
        model.check_horizon(steps)
    # A rule from a table may leave out the last steps, if no episode gets there.
    if steps > (policy.horizon or steps) and policy.start is not None:
        raise TailwiseError(f"The policy covers {policy.horizon} steps, so the horizon cannot be {steps}.")
    return policy, steps, discount, minimise or (policy.objective or Objective()).signal
