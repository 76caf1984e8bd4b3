"""Matching a policy to a model by the names of states and actions."""

import numpy as np

from tailwise.arrays import Ints
from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model
from tailwise.tabular.names import positions
from tailwise.tabular.policy import NO_ACTION, Actions, Policy


class Binding:
    """A policy's actions in terms of one model's states and pairs. State S is the ended episode."""

    def __init__(self, policy: Policy, model: Model) -> None:
        model.check_horizon(policy.horizon)
        self._policy, self._model = policy, model
        self._policy_state: Ints = np.append(positions(model.states, policy.table.states), -1)
        self._model_action = np.append(positions(policy.table.actions, model.actions), -1)
        layer, state, action = model.pair_keys.T
        self._pair_codes = self._code(layer, state, action)

    def first_budgets(self, states: Ints) -> Ints:
        return self._policy.budgets[self._policy_state[states]]

    def actions(self, step: int, states: Ints, budgets: Ints, lengths: Ints) -> Actions:
        """As `DecisionTable.look_up`, for the model's states."""
        return self._policy.table.look_up(step, self._policy_state[states], budgets, lengths)

    def pairs(self, step: int, states: Ints, actions: Actions) -> Ints:
        """The model's pair for each of the policy's actions; −1 where the episode has ended."""
        pairs = self._find(step if self._model.layers > 1 else 0, states, self._model_action[actions])
        if (stuck := (pairs < 0) & (states < len(self._model.states))).any():
            state, action = self._model.states[states[stuck][0]], actions[stuck][0]
            if action == NO_ACTION:
                cause = (
                    "is for another problem"
                    if self._policy.table.start_known
                    else "is for another problem, or its data never reached this state"
                )
                raise TailwiseError(f"The policy {cause}: it has no action for state {state!r}.")
            raise TailwiseError(
                f"The policy is for another problem: it takes action {self._policy.table.actions[action]!r} in "
                f"state {state!r}, which this problem does not offer."
            )
        return pairs

    def check_rewards(self) -> None:
        """Refuse a model that pays, for some action, nothing in the range that the policy was planned for."""
        table, model = self._policy.table, self._model
        planned_pairs, planned_rewards = table.planned()
        layer, state, action = planned_pairs.T
        model_state = positions(table.states, model.states)[state]
        pairs = self._find(layer if model.layers > 1 else 0, model_state, self._model_action[action])
        shared, (low, high) = pairs >= 0, planned_rewards.T
        paid_low, paid_high = model.reward_ranges[pairs].T
        margin = 1e-6 * np.maximum(np.abs(low), np.abs(high)) + 1e-12 * np.abs(model.reward).max()
        if (other := np.flatnonzero(shared & ((paid_low > high + margin) | (paid_high < low - margin)))).size:
            at = other[0]
            raise TailwiseError(
                f"The policy is for another problem: it expects a reward near {low[at]:g} for action "
                f"{table.actions[action[at]]!r} in state {table.states[state[at]]!r}, where this problem pays "
                f"{paid_low[at]:g}. If that is intended, pass --other-rewards (other_rewards=True in Python)."
            )

    def _code(self, layer: Ints | int, state: Ints, action: Ints) -> Ints:
        return (layer * (len(self._model.states) + 1) + state) * len(self._model.actions) + action

    def _find(self, layer: Ints | int, state: Ints, action: Ints) -> Ints:
        codes = self._code(layer, state, action)
        pairs = np.minimum(np.searchsorted(self._pair_codes, codes), len(self._pair_codes) - 1)
        return np.where((self._pair_codes[pairs] == codes) & (state >= 0) & (action >= 0), pairs, -1)


def check_problem(policy: Policy, model: Model, other_rewards: bool) -> None:
    """Refuse a policy that was planned for another problem."""
    if not other_rewards:
        Binding(policy, model).check_rewards()
