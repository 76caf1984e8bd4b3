"""Independent answers, in plain Python: no budgets, lattices or kernels."""

import itertools
from collections import defaultdict

import numpy as np

from tailwise import Model


def random_model(seed, states=3, actions=2, outcomes=2, rewards="whole", layers=1, ends=0.15, starts=1):
    random = np.random.default_rng(seed)
    draw = {
        "whole": lambda: random.integers(-3, 4),
        "wide": lambda: random.integers(-40, 60),
        "cents": lambda: random.integers(-300, 300) * 0.01,
        "thirds": lambda: random.integers(-6, 7) / 3,
        "real": lambda: random.normal(1, 2),
        "positive": lambda: random.uniform(1, 2),
    }[rewards]
    rows = []
    for step, state in itertools.product(range(layers), range(states)):
        offered = [action for action in range(actions) if random.random() < 0.85] or [actions - 1]
        for action in offered:
            # Few distinct probabilities make ties common.
            weights = random.integers(1, 4, outcomes)
            for weight in weights:
                end = random.random() < ends
                rows.append((state, action, random.integers(states), weight / weights.sum(), draw(), end, step))
    *columns, terminal, step = zip(*rows, strict=True)
    start = np.zeros(states)
    start[:starts] = random.dirichlet(np.ones(starts))
    return Model.from_outcomes(*columns, terminal=terminal, step=step, actions=range(actions), start=start)


def choices(model, step, state):
    """{action: [(probability, next state, reward, terminal)]}"""
    offsets, found = model.offsets_at(step), {}
    for pair in range(offsets[state], offsets[state + 1]):
        own = slice(model.pair_offsets[pair], model.pair_offsets[pair + 1])
        columns = model.probability[own], model.next_state[own], model.reward[own], model.terminal[own]
        found[model.actions[model.pair_action[pair]]] = list(zip(*columns, strict=True))
    return found


def cvar(distribution, tau):
    """The mean of the lowest `tau` of a list of (probability, value)."""
    left, total = tau, 0.0
    for probability, value in sorted(distribution, key=lambda atom: atom[1]):
        taken = min(probability, left)
        total, left = total + taken * value, left - taken
    return total / tau


def mean(distribution):
    return sum(probability * value for probability, value in distribution)


def _mixtures(branches):
    return [[atom for branch in picked for atom in branch] for picked in itertools.product(*branches)]


def all_distributions(model, horizon, discount=1.0, start=None):
    """The return distribution of every deterministic history-dependent policy."""

    def grow(step, state, chance, so_far, ended):
        if ended or step == horizon:
            return [[(chance, so_far)]]
        return [
            mixture
            for outcomes in choices(model, step, state).values()
            for mixture in _mixtures(
                [grow(step + 1, to, chance * p, so_far + discount**step * r, end) for p, to, r, end in outcomes]
            )
        ]

    starts = {start: 1.0} if start is not None else {s: p for s, p in enumerate(model.start) if p}
    return _mixtures([grow(0, state, chance, 0.0, False) for state, chance in starts.items()])


def best_cvar_by_recursion(model, horizon, tau):
    """For whole rewards: the textbook recursion over every whole budget."""
    reach = int(horizon * np.abs(model.reward).max())
    budgets = np.arange(-2 * reach, 2 * reach + 1)
    final = np.maximum(budgets, 0.0)
    values = [final] * len(model.states)
    for step in reversed(range(horizon)):
        values = [
            np.min(
                [
                    sum(p * np.roll(final if end else values[to], int(r)) for p, to, r, end in outcomes)
                    for outcomes in choices(model, step, state).values()
                ],
                axis=0,
            )
            for state in range(len(model.states))
        ]
    # Rolling wraps round, which spoils only the budgets within `reach` of either end.
    return (budgets - model.start @ np.array(values) / tau)[reach:-reach].max()


def walk(policy, model):
    """Every path of the policy's agent: its (probability, return) list, and the expected visits to each state."""
    discount, atoms, visits = policy.discount, [], defaultdict(float)

    def follow(history, state, chance, so_far):
        agent = policy.agent()
        for earlier, reward in history:
            agent.act(model.states[earlier])
            agent.observe(reward)
        visits[state] += chance
        for p, to, r, end in choices(model, len(history), state)[str(agent.act(model.states[state]))]:
            total = so_far + discount ** len(history) * r
            if end or len(history) + 1 == policy.horizon:
                atoms.append((chance * p, total))
            else:
                follow([*history, (state, r)], to, chance * p, total)

    for state in np.flatnonzero(model.start):
        follow([], state, model.start[state], 0.0)
    return atoms, np.array([visits[state] for state in range(len(model.states))])


class Stepper:
    """A model as a black box, stepped one transition at a time. Every state must offer every action."""

    def __init__(self, model):
        self.model, self.states, self.actions = model, model.states, model.actions
        self.rows = [choices(model, 0, state) for state in range(len(model.states))]

    def reset(self, seed):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.state = int(np.searchsorted(np.cumsum(self.model.start), self.random.random()))
        return self.state

    def step(self, action):
        left = self.random.random()
        outcomes = self.rows[self.state][self.actions[action]]
        _, self.state, _, end = next((each for each in outcomes if (left := left - each[0]) < 0), outcomes[-1])
        return int(self.state), bool(end), False
