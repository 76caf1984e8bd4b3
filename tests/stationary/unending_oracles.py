"""Independent answers for problems with no horizon: dense tables, long cuts, and a linear programme."""

from collections import defaultdict

import numpy as np
from scipy.optimize import linprog

from tailwise import Model
from tailwise.risk import Chance, Objective, VaR

REWARDS = {
    "costs": lambda random: -random.integers(1, 5),
    "free": lambda random: -random.integers(0, 3) * random.integers(0, 2),
    "mixed": lambda random: random.integers(-4, 3),
    "real": lambda random: random.normal(-1, 1),
}


def random_problem(seed, rewards, states=4, ends=0.3, starts=1):
    random, rows = np.random.default_rng(seed), []
    for state, action in np.ndindex(states, 2):
        weights = random.integers(1, 4, random.integers(1, 3))
        for weight in weights:
            end = random.random() < ends
            paid = REWARDS[rewards](random) + end * random.integers(-3, 6)
            rows.append((state, action, random.integers(states), weight / weights.sum(), paid, end))
    *columns, terminal = zip(*rows, strict=True)
    start = np.zeros(states)
    start[:starts] = random.dirichlet(np.ones(starts))
    return Model.from_outcomes(*columns, terminal=terminal, start=start)


def table(*rows, start=None):
    """A model from rows of (state, action, next state, probability, reward); the next state None ends the episode."""
    state, action, after, probability, reward = zip(*rows, strict=True)
    states, actions = list(dict.fromkeys(state)), list(dict.fromkeys(action))
    return Model.from_outcomes(
        [states.index(each) for each in state],
        [actions.index(each) for each in action],
        [0 if each is None else states.index(each) for each in after],
        probability,
        reward,
        terminal=[each is None for each in after],
        states=states,
        actions=actions,
        start=start,
    )


def optimum(model, measure, reach=150, steps=400):
    """For whole rewards until the end: value iteration on every budget, where not having ended is the worst of all."""
    budgets = np.arange(-reach, reach + 1)
    step = isinstance(measure, Chance | VaR)
    loss = 1.0 * (budgets > 0) if step else np.maximum(measure.levels[0] * budgets, measure.levels[1] * budgets)
    values = np.vstack((np.full((len(model.states), len(budgets)), 1e9), loss))
    after = np.clip(budgets - model.reward[:, None].astype(int), -reach, reach)
    beyond = 0 if step else budgets - model.reward[:, None] - after
    beyond = 0 if step else np.maximum(measure.levels[0] * beyond, measure.levels[1] * beyond)
    for _ in range(steps):
        outcomes = model.probability[:, None] * (values[model.successor[:, None], after + reach] + beyond)
        pairs = np.add.reduceat(outcomes, model.pair_offsets[:-1])
        values[:-1] = np.minimum.reduceat(pairs, model.state_offsets[:-1])
    first = model.start @ values[:-1]
    if isinstance(measure, Chance):
        return first[int(np.ceil(measure.threshold)) + reach]
    return budgets[first <= 1 - measure.level + 1e-9].max() if step else (budgets - first).max()


def achieved(policy, model, measure, steps, least=1e-15):
    """The policy's value, by following each path; and the chance that is left unfollowed."""
    starts = np.flatnonzero(model.start)
    paths = {(s, m, 0.0): model.start[s] for s, m in zip(starts, policy.memory.first(starts), strict=True)}
    pair_of = {(state, action): pair for pair, (_, state, action) in enumerate(model.pair_keys.tolist())}
    ended = defaultdict(float)
    for h in range(steps):
        if not paths:
            break
        states, memories, totals = map(np.array, zip(*paths, strict=True))
        pairs = [pair_of[key] for key in zip(states, policy.table.choose(h, states, memories)[1], strict=True)]
        node, outcome = np.array([(n, o) for n, p in enumerate(pairs) for o in range(*model.pair_offsets[p : p + 2])]).T
        chances = np.array(list(paths.values()))[node] * model.probability[outcome]
        memories = policy.memory.advance(memories[node], model.reward[outcome, None], h)
        totals, paths = (totals[node] + policy.discount**h * model.reward[outcome]).round(9), defaultdict(float)
        for o, memory, total, chance in zip(outcome, memories, totals, chances, strict=True):
            if model.terminal[o] or (h + 1 == steps and policy.discount < 1):
                ended[total] += chance
            elif chance > least:
                paths[model.next_state[o], memory, total] += chance
    return Objective(measure).value(list(ended), list(ended.values())), 1 - sum(ended.values())


def best_gain(model):
    """The greatest mean reward per step of a loop that never ends and that the start can lead to, or −∞."""
    state = model.pair_keys[:, 1]
    pair, reached = np.repeat(np.arange(len(state)), np.diff(model.pair_offsets)), model.start > 0
    for _ in model.states:
        reached[model.next_state[reached[state[pair]] & ~model.terminal]] = True
    flow = np.zeros((len(model.states) + 2, len(state)))
    np.add.at(flow, (model.successor, pair), model.probability)
    flow[state, np.arange(len(state))] -= 1
    flow[-1] = 1
    paid = np.bincount(pair, model.probability * model.reward)
    found = linprog(-paid, A_eq=flow, b_eq=np.eye(len(flow))[-1], bounds=[(0, 1 * ok) for ok in reached[state]])
    return -found.fun if found.success else -np.inf
