"""Independent answers for tiny problems, from the whole tree of histories: no augmented state, lattice or cap."""

import copy
import itertools

import numpy as np
from scipy.optimize import linprog

from tailwise.risk import Chance, Entropic, VaR, as_limits, parse_spectrum
from tailwise.tabular.model import Model

COST_KINDS = ("whole", "real", "negative", "penalty")


def tiny_model(seed, kind="whole", *, horizon=3, per_step=False):
    """Three states with missing actions, terminal outcomes, a random start for odd seeds, and two costs."""
    random = np.random.default_rng(seed)
    pairs = [(0, 0), (0, 1), (1, 0), (1, 1), (2, int(random.integers(2)))]
    rows = np.array([(h, *pair) for h in range(horizon if per_step else 1) for pair in pairs for _ in range(2)])
    count = len(rows)

    def cost():
        whole = random.integers(0, 4, count).astype(float)
        real = whole * random.random(count)
        penalty = np.where(np.arange(count) == random.integers(count), 1e9, real)
        return {"whole": whole, "real": real, "negative": random.choice([whole, real]) - 1, "penalty": penalty}[kind]

    return Model.from_outcomes(
        rows[:, 1],
        rows[:, 2],
        random.integers(3, size=count),
        random.dirichlet([2, 2], count // 2).ravel(),
        random.normal(1, 1, count),
        terminal=random.random(count) < 0.15,
        step=rows[:, 0],
        costs={"cost_a": cost(), "cost_b": cost()},
        states=range(3),
        start={0: 0.7, 1: 0.3} if seed % 2 else 0,
    )


def outcomes(model, h, state):
    """{action: [(probability, reward, costs, next state or None)]}."""
    found = {}
    for pair in range(*model.offsets_at(h)[state : state + 2]):
        found[int(model.pair_action[pair])] = [
            (
                model.probability[o],
                model.reward[o],
                {column: costs[o] for column, costs in model.costs.items()},
                None if model.terminal[o] else model.next_state[o],
            )
            for o in range(*model.pair_offsets[pair : pair + 2])
        ]
    return found


class Tree:
    """A variable for each (history, action): the probability that the policy's own choices lead there."""

    def __init__(self, model, horizon, discount=1.0):
        self.choices, self.leaves, self.size = [], [], 0

        def grow(h, state, parent, chance, reward, costs):
            if h == horizon or state is None:
                self.leaves.append((parent, chance, reward, costs))
                return
            options = outcomes(model, h, state)
            variables = range(self.size, self.size + len(options))
            self.size += len(options)
            self.choices.append((parent, variables))
            for variable, results in zip(variables, options.values(), strict=True):
                for p, r, paid, after in results:
                    totals = {column: costs[column] + discount**h * paid[column] for column in costs}
                    grow(h + 1, after, variable, chance * p, reward + discount**h * r, totals)

        for state in np.flatnonzero(model.start):
            grow(0, state, None, model.start[state], 0.0, dict.fromkeys(model.costs, 0.0))
        self.mass = np.zeros((len(self.leaves), self.size))
        for leaf, (variable, chance, _, _) in enumerate(self.leaves):
            self.mass[leaf, variable] = chance
        self.rewards = np.array([leaf[2] for leaf in self.leaves])

    def totals(self, column):
        return self.rewards if column == "reward" else np.array([leaf[3][column] for leaf in self.leaves])

    def deterministic(self, parent=None):
        """The distribution over leaves of every deterministic policy."""
        found = np.zeros((1, len(self.leaves))) if parent is None else self.mass[None, :, parent]
        for variables in (variables for above, variables in self.choices if above == parent):
            below = np.vstack([self.deterministic(variable) for variable in variables])
            found = (found[:, None] + below).reshape(-1, len(self.leaves))
        return found

    def risks(self, column, spectrum, masses):
        """The risk under each distribution over leaves, as an integral of the weighted tail."""
        order = np.argsort(-self.totals(column))
        totals, tails = self.totals(column)[order], np.cumsum(masses[..., order], axis=-1)[..., :-1]
        return totals[-1] - parse_spectrum(spectrum).tail_weight(np.minimum(tails, 1)) @ np.diff(totals)

    def forms(self, objective, bound=None):
        """Functions of the leaf, the least of whose means is the risk; and the bound in those terms."""
        measure, sign = objective.measure, -objective.sign
        costs = sign * self.totals(objective.signal)
        if isinstance(measure, Chance):
            return [1.0 * (costs > sign * measure.threshold + 1e-9)], bound
        if isinstance(measure, VaR):
            return [1.0 * (costs > sign * bound + 1e-9)], 1 - measure.level
        if isinstance(measure, Entropic):
            return [np.exp(measure.theta * costs)], np.exp(measure.theta * sign * (bound or 0))
        betas = itertools.combinations_with_replacement(np.unique(costs), len(measure.breaks))
        return [measure.g(costs, beta) + measure.offset(beta) for beta in betas], sign * (bound or 0)

    def best(self, objective, limits):
        """The optimum, for any but smooth spectra: one linear programme for each β. Infinitely bad if there is none."""
        flow, right = np.zeros((len(self.choices), self.size)), np.zeros(len(self.choices))
        for row, (parent, variables) in enumerate(self.choices):
            flow[row, variables] = 1
            if parent is None:
                right[row] = 1
            else:
                flow[row, parent] = -1
        options = [[row @ self.mass for row in self.forms(objective)[0]]]
        for limit in as_limits(limits):
            rows, bound = self.forms(limit.objective, limit.bound)
            options.append([(row - bound) @ self.mass for row in rows if row.min() <= bound])
        results = [linprog(goal, rows, np.zeros(len(rows)), flow, right) for goal, *rows in itertools.product(*options)]
        risk = min((result.fun for result in results if result.success), default=np.inf)
        theta = getattr(objective.measure, "theta", None)
        return -objective.direction * (np.log(risk) / theta if theta else risk)

    def best_by_pairs(self, column, spectrum, bound):
        """The optimum under one limit of any spectrum: risk is concave, so a lottery over two policies reaches it."""
        policies = self.deterministic()
        rewards, safe = policies @ self.rewards, self.risks(column, spectrum, policies) <= bound
        best = rewards[safe].max(initial=-np.inf)
        first, second = policies[safe][:, None], policies[rewards > best][None]
        low = np.zeros((first.shape[0], second.shape[1], 1))
        for step in 0.5 ** np.arange(1, 45):
            low += step * (self.risks(column, spectrum, first + (low + step) * (second - first)) <= bound)[..., None]
        return ((first + low * (second - first)) @ self.rewards).max(initial=best)


def distributions(policy, model):
    """Each signal's total on every branch, and the branches' probabilities, by stepping the agent down them."""
    leaves = []

    def follow(agent, state, chance, reward, costs):
        h = agent.step
        if h == policy.horizon or state is None:
            leaves.append((chance, reward, costs))
            return
        for action, choice in agent.chances(state).items():
            for p, r, paid, after in outcomes(model, h, state)[action]:
                branch = copy.copy(agent)
                branch.act(state)
                branch.observe({"reward": r, **paid})
                totals = {column: costs[column] + policy.discount**h * paid[column] for column in costs}
                follow(branch, after, chance * choice * p, reward + policy.discount**h * r, totals)

    for state in np.flatnonzero(model.start):
        follow(policy.agent(0), state, model.start[state], 0.0, dict.fromkeys(model.costs, 0.0))
    chances, rewards, costs = zip(*leaves, strict=True)
    totals = {column: np.array([paid[column] for paid in costs]) for column in model.costs}
    return totals | {"reward": np.array(rewards)}, np.array(chances)


def run_every_way(policy, model):
    """The mean reward and the risk under each limit."""
    totals, chances = distributions(policy, model)
    return chances @ totals["reward"], [limit.objective.value(totals[limit.signal], chances) for limit in policy.limits]
