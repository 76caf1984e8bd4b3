"""Unlike families of problems, and logs drawn from them, for the benchmarks of planning from data."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import poisson
from timing import random_problem

import tailwise as tw
from tailwise.arrays import Floats, Ints, owners


class Family(NamedTuple):
    model: tw.Model
    horizon: int
    tau: float


def from_rows(rows: list[tuple], start: int = 0) -> tw.Model:
    """Rows of state, action, next state, probability, reward and terminal flag."""
    *columns, terminal = zip(*rows, strict=True)
    return tw.Model.from_outcomes(*columns, terminal=terminal, start=start)


def cash_out() -> Family:
    """Every action may crash, except cashing out at the start."""
    rows = [(0, 0, 1, 1, 1, 0), (1, 0, 1, 1, 1, 0)]
    rows += [(0, 1, 2, 0.9, 1, 0), (0, 1, 20, 0.1, -5, 1), (0, 2, 2, 0.9, 1, 0), (0, 2, 21, 0.1, -100, 1)]
    for state, action in itertools.product(range(2, 20), range(3)):
        rows += [(state, action, 2 + (state - 1) % 18, 0.98, 1, 0), (state, action, 20, 0.02, -5, 1)]
    return Family(from_rows(rows), 20, 0.1)


def wear() -> Family:
    """A machine in eight grades of wear, which may be kept (0) or replaced (1). State 8 is broken."""
    rows = [(8, 1, 0, 1, -25, 0)]
    for grade, fails in enumerate((0.001, 0.002, 0.005, 0.01, 0.03, 0.06, 0.12, 0.25)):
        worsens = (1 - fails) * 0.4 * (grade < 7)
        rows += [(grade, 1, 0, 1, -25, 0), (grade, 0, 8, fails, -50 - grade, 0)]
        rows += [(grade, 0, grade, 1 - fails - worsens, -grade, 0), (grade, 0, grade + 1, worsens, -grade, 0)]
    return Family(from_rows(rows), 24, 0.1)


def inventory() -> Family:
    """Order up to 4 items for a shelf of 12, with Poisson demand. Unmet demand is lost."""
    rows = []
    for stock, order in itertools.product(range(13), range(5)):
        if (held := stock + order) <= 12:
            chances = np.append(poisson.pmf(np.arange(held), 3), poisson.sf(held - 1, 3))
            rows += [(stock, order, held - n, p, 5 * n - 2 * order - (held - n), 0) for n, p in enumerate(chances)]
    return Family(from_rows(rows), 12, 0.2)


def betting() -> Family:
    """Bet up to 3 from a purse of 5: a likely win, a rare jackpot or a loss."""
    rows = [
        (money, bet, after, chance, after - money, 0)
        for money in range(31)
        for bet in range(min(money, 3) + 1)
        for after, chance in ((min(money + bet, 30), 0.7), (min(money + 5 * bet, 30), 0.05), (money - bet, 0.25))
    ]
    return Family(from_rows(rows, start=5), 10, 0.3)


def river() -> Family:
    """A small sure reward at the bank (0), and a large one after swimming upstream (1) against the current."""
    rows = []
    for place in range(8):
        rows += [(place, 0, max(place - 1, 0), 1, int(place == 0), 0)]
        moves = (min(place + 1, 7), 0.45), (place, 0.45), (max(place - 1, 0), 0.1)
        rows += [(place, 1, after, chance, 10 * (after == 7), 0) for after, chance in moves]
    return Family(from_rows(rows), 40, 0.5)


def treatments(seed: int = 0) -> Family:
    """Ten treatments in 60 conditions. Most differ little, and a patient recovers (60) or dies (61) in the end."""
    random, rows = np.random.default_rng(seed), []
    for state in range(60):
        nearby = np.unique(np.clip(state + random.integers(-8, 9, 6), 0, 59))
        usual = np.append(random.dirichlet(np.ones(len(nearby))), [0.2 * (1 - state / 60), 0.01 + 0.1 * state / 60])
        for action in range(10):
            chances = random.dirichlet(150 * usual + 0.1)
            ends = zip([*nearby, 60, 61], chances, strict=True)
            rows += [(state, action, after, p, int(after == 60), after >= 60) for after, p in ends]
    return Family(from_rows(rows).with_start(dict.fromkeys(range(60), 1 / 60)), 40, 1.0)


def lake() -> Family:
    model = tw.load_problem("gym:FrozenLake8x8-v1")
    return Family(replace(model, reward=1.0 * (model.next_state == 63)), 100, 0.5)


FAMILIES: dict[str, Callable[[], Family]] = {
    "grid": lambda: Family(tw.grid(1), 20, 0.05),
    "cash-out": cash_out,
    "wear": wear,
    "inventory": inventory,
    "betting": betting,
    "river": river,
    "treatments": treatments,
    "lake": lake,
    "cliff": lambda: Family(tw.load_problem("gym:CliffWalkingSlippery-v1"), 60, 0.5),
    "random": lambda: Family(random_problem(200, 5, seed=7), 15, 0.1),
}


def _draw(offsets: Ints, weights: Floats, rows: Ints, random: np.random.Generator) -> Ints:
    """One entry of each of `rows`, in proportion to the weights."""
    totals = np.append(0, np.cumsum(weights))
    low, high = totals[offsets[rows]], totals[offsets[rows + 1]]
    drawn = np.searchsorted(totals, low + (high - low) * random.random(len(rows)), "right") - 1
    return np.clip(drawn, offsets[rows], offsets[rows + 1] - 1)


def draw_log(
    model: tw.Model,
    horizon: int,
    episodes: int,
    seed: int,
    *,
    weights: Floats | None = None,
    learning: bool = False,
    upset: Callable[[Floats, int, Ints], Floats] | None = None,
) -> tw.Dataset:
    """A log of a policy that takes each pair in proportion to `weights`, by default evenly.

    Args:
        learning: the policy is ε-greedy on what it has learnt so far instead, in 40 rounds.
        upset: the chance that an outcome is the pair's first, whatever was drawn, given each episode's place in the
            log from 0 to 1, the step, and the actions so far.
    """
    random, parts = np.random.default_rng(seed), []
    pair_state, pair_of = owners(model.state_offsets), owners(model.pair_offsets)
    weights = np.ones(len(pair_state)) if weights is None else weights
    seen, values = np.zeros(len(pair_of)), np.zeros(len(model.states) + 1)
    for batch in np.array_split(np.arange(episodes), min(episodes, 40) if learning else 1):
        state = random.choice(len(model.states), len(batch), p=model.start)
        taken = np.zeros((len(batch), 0), np.int64)
        for step in range(horizon):
            pair = _draw(model.state_offsets, weights, state, random)
            outcome = _draw(model.pair_offsets, model.probability, pair, random)
            taken = np.column_stack((taken, model.pair_action[pair]))
            if upset is not None:
                upsets = random.random(len(pair)) < upset(batch / episodes, step, taken)
                outcome = np.where(upsets, model.pair_offsets[pair], outcome)
            parts.append(np.column_stack((batch, outcome)))
            np.add.at(seen, outcome, 1)
            going = ~model.terminal[outcome]
            batch, state, taken = batch[going], model.next_state[outcome[going]], taken[going]
            if not len(batch):
                break
        if learning:
            for _ in range(5):
                worth = np.bincount(pair_of, seen * (model.reward + 0.9 * values[model.successor]))
                worth /= np.maximum(np.bincount(pair_of, seen), 1)
                values[pair_state] = -np.inf
                np.maximum.at(values, pair_state, worth)
            weights = 0.03 + (worth == values[pair_state])
    rows = np.vstack(parts)
    episode, outcome = rows[np.argsort(rows[:, 0], kind="stable")].T
    columns = dict(zip(("state", "action", "next_state", "terminal"), model.outcome_keys[outcome, 1:].T, strict=True))
    ids = list(map(str, range(episodes)))
    return tw.Dataset.from_log(model.states, model.actions, ids, episode=episode, horizon=horizon, **columns)
