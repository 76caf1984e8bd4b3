"""A problem as the solvers without a horizon see it: bare arrays, which can be cut down and renumbered."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints, offsets_of, owners, spans
from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model
from tailwise.tabular.stationary import graphs

# A process as kernels take it.
Rows = tuple[Ints, Ints, Ints, Floats, Floats]


@dataclass(frozen=True, eq=False)
class Process:
    """Sparse rows as in `Model`. State number `count` is the end of the episode.

    `origin` gives each pair's position among the pairs of `model`, or −1 for the pair that draws a random start.
    """

    model: Model
    discount: float
    state_offsets: Ints
    pair_offsets: Ints
    successor: Ints
    probability: Floats
    reward: Floats
    origin: Ints

    @classmethod
    def of(cls, model: Model, discount: float) -> "Process":
        """The model, and after its states one more, which draws the start and pays nothing."""
        check_timeless(model)
        starts, pairs = np.flatnonzero(model.start), len(model.pair_action)
        return cls(
            model,
            discount,
            np.append(model.state_offsets, pairs + 1),
            np.append(model.pair_offsets, len(model.reward) + len(starts)),
            np.append(np.where(model.terminal, len(model.states) + 1, model.next_state), starts),
            np.append(model.probability, model.start[starts]),
            np.append(model.reward, np.zeros(len(starts))),
            np.append(np.arange(pairs), -1),
        )

    @property
    def count(self) -> int:
        return len(self.state_offsets) - 1

    @property
    def rows(self) -> Rows:
        return self.state_offsets, self.pair_offsets, self.successor, self.probability, self.reward

    @cached_property
    def pair_state(self) -> Ints:
        return owners(self.state_offsets)

    @cached_property
    def outcome_pair(self) -> Ints:
        return owners(self.pair_offsets)

    @cached_property
    def outcome_state(self) -> Ints:
        return self.pair_state[self.outcome_pair]

    @cached_property
    def leaving(self) -> Ints:
        """The offsets of each state's outcomes, the end's included."""
        return np.append(self.pair_offsets[self.state_offsets], len(self.successor))

    @cached_property
    def arriving(self) -> tuple[Ints, Ints]:
        """The outcomes that lead to each state and to the end, as sparse rows."""
        return graphs.group_edges(self.successor, self.count + 1)

    def all_outcomes(self, holds: Bools) -> Bools:
        """For each pair, whether `holds` is true of all its outcomes."""
        result = np.ones(len(self.origin), np.bool_)
        result[self.outcome_pair[~holds]] = False
        return result

    def expected(self, values: NDArray[Any]) -> Floats:
        """The mean over each pair's outcomes."""
        return np.add.reduceat(self.probability * values, self.pair_offsets[:-1])

    @cached_property
    def paid(self) -> Floats:
        """Each pair's mean reward."""
        return self.expected(self.reward)

    def best_pairs(self, scores: Floats) -> Ints:
        """Each state's pair of greatest score, or −1."""
        return graphs.first_greatest(self.state_offsets, scores)

    def marked(self, pairs: Ints) -> Bools:
        """`pairs` as a mask. A −1 marks nothing."""
        mask = np.zeros(len(self.origin) + 1, np.bool_)
        mask[pairs] = True
        return mask[:-1]

    def shaped(self, potential: Floats) -> "Process":
        """The same problem, but that every total from a state is less by that state's `potential`."""
        later = self.discount * np.append(potential, 0.0)[self.successor]
        return self.paying(self.reward + later - potential[self.outcome_state])

    def paying(self, reward: Floats) -> "Process":
        """The same graph with other rewards, which shares what is known of the graph."""
        other = replace(self, reward=reward)
        other.__dict__.update({**self.__dict__, "reward": reward})
        other.__dict__.pop("paid", None)
        return other

    def rebuilt(self, position: Ints, pairs: Ints, stops: Bools | None = None) -> "Process":
        """Only `pairs`, with each state at its `position`, which several may share. A state at −1 becomes an end.

        The pairs that `stops` marks end the episode at no cost.
        """
        count = int(position.max(initial=-1)) + 1
        order = np.argsort(position[self.pair_state[pairs]], kind="stable")
        pairs = pairs[order]
        lengths = np.diff(self.pair_offsets)[pairs]
        kept = spans(self.pair_offsets[pairs], lengths)
        successor = np.append(np.where(position < 0, count, position), count)[self.successor[kept]]
        reward = self.reward[kept]
        if stops is not None:
            stopped = np.repeat(stops[order], lengths)
            successor[stopped], reward[stopped] = count, 0.0
        rows = offsets_of(np.bincount(position[self.pair_state[pairs]], minlength=count)), offsets_of(lengths)
        return Process(self.model, self.discount, *rows, successor, self.probability[kept], reward, self.origin[pairs])

    def only(self, pairs: Ints) -> "Process":
        """Only `pairs` and their states. Every other state becomes an end."""
        return self.rebuilt(self.positions(np.unique(self.pair_state[pairs])), pairs)

    def following(self, pairs: Ints) -> "Process":
        """The Markov chain of the policy that takes one of `pairs` in each state."""
        return self.rebuilt(np.arange(self.count), pairs)

    def positions(self, states: Ints) -> Ints:
        """The place of each state among `states`, or −1."""
        position = np.full(self.count, -1)
        position[states] = np.arange(len(states))
        return position

    def reached_in_order(self, seeds: Ints, allowed: Bools | None = None) -> Ints:
        """The states that `allowed` pairs may lead to from `seeds`, nearest first."""
        usable = np.ones(len(self.successor), np.bool_) if allowed is None else allowed[self.outcome_pair]
        order = graphs.breadth_first(self.leaving, self.successor, usable, np.unique(seeds))[0]
        return order[order < self.count]

    def reached(self, seeds: Ints, allowed: Bools | None = None) -> Bools:
        return self.positions(self.reached_in_order(seeds, allowed)) >= 0

    def leading_to(self, goals: Ints, allowed: Bools) -> tuple[Ints, Ints]:
        """The states from which `allowed` pairs may lead to `goals`, nearest first; and every state's distance."""
        offsets, outcomes = self.arriving
        pairs = self.outcome_pair[outcomes]
        order, depth = graphs.breadth_first(offsets, self.pair_state[pairs], allowed[pairs], goals)
        return order[order < self.count], depth

    def may_meet(self, outcomes: Bools) -> Bools:
        """The states from which some policy may come to one of these outcomes."""
        goals = np.unique(self.outcome_state[np.flatnonzero(outcomes)])
        return self.leading_to(goals, np.ones(len(self.origin), np.bool_))[1][:-1] >= 0

    def towards(self, goals: Ints, allowed: Bools) -> Ints:
        """For each state, an allowed pair that may bring `goals` nearer, and is nearest on average; or −1."""
        depth = self.leading_to(goals, allowed)[1]
        depth[depth < 0] = self.count + 1
        nearer = ~self.all_outcomes(depth[self.successor] >= depth[self.outcome_state])
        return self.best_pairs(np.where(allowed & nearer, -self.expected(depth[self.successor]), -np.inf))

    def drop_stranded(self, allowed: Bools) -> None:
        offsets, outcomes = self.arriving
        graphs.drop_stranded(offsets, self.outcome_pair[outcomes], self.pair_state, allowed)

    def end_components(self, allowed: Bools) -> tuple[Ints, Bools]:
        """The maximal sets of states in which `allowed` pairs can stay for ever: a label for each, and those pairs.

        A state that is in no such set has a label of its own.
        """
        inside = allowed & self.all_outcomes(self.successor < self.count)
        while True:
            self.drop_stranded(inside)
            if not inside.any():
                return np.arange(self.count), inside
            label = graphs.strong_components(self.leaving, self.successor, inside[self.outcome_pair])
            staying = inside & self.all_outcomes(label[self.successor] == label[self.outcome_state])
            if (staying == inside).all():
                return label[:-1], inside
            inside = staying

    def name(self, pair: int) -> str:
        """A pair in the user's words."""
        _, state, action = self.model.pair_keys[self.origin[pair]]
        return f"action {self.model.actions[action]!r} in state {self.model.states[state]!r}"


def check_timeless(model: Model) -> None:
    if model.layers > 1:
        raise TailwiseError(
            f"The problem changes with the step and gives {model.layers} steps, so it needs a horizon of at most that."
        )
