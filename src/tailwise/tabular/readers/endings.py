"""What happens where a logged episode ends: missing next states, time limits, and the rows of an automatic reset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Bools, Ints, group_offsets, owners
from tailwise.errors import TailwiseError
from tailwise.tabular.names import END
from tailwise.tabular.readers.table import Table
from tailwise.tabular.reading import listed, note, to_ignore


@dataclass(frozen=True)
class Steps:
    """A log's rows, grouped by episode and in order. A blank action or next state is −1.

    Attributes:
        row: the position of each in the table.
        pays: whether the log gives it a reward other than 0.
    """

    row: Ints
    episode: Ints
    state: Ints
    action: Ints
    next_state: Ints
    terminal: Bools
    truncated: Bools
    pays: Bools

    @cached_property
    def step(self) -> Ints:
        offsets = group_offsets(self.episode)
        return np.arange(len(self.row)) - offsets[owners(offsets)]

    @cached_property
    def last(self) -> Bools:
        return np.append(self.step[1:] == 0, True)

    @property
    def ended(self) -> Bools:
        return self.terminal | self.truncated

    @property
    def pair(self) -> Ints:
        return self.state * (int(self.action.max()) + 1) + self.action

    def without(self, dropped: Bools, table: Table, why: str) -> "Steps":
        if not dropped.any():
            return self
        if dropped.all():
            raise TailwiseError(f"{table.source} has no whole transition, because in every row {why}.")
        rows = table.rows[np.sort(self.row[dropped])].tolist()
        note(f"{table.source}: rows not counted, because {why}: {listed(rows)}.")
        return Steps(*(getattr(self, name)[~dropped] for name in self.__dataclass_fields__))


def transitions_of(table: Table, steps: Steps, states: Sequence[str]) -> tuple[Steps, int | None]:
    """The log's real transitions, and the length of its longest episode if they no longer show it.

    The next state of an ending that the log leaves blank becomes END, which `states` must hold.
    """
    following = np.where(steps.last, -1, np.roll(steps.state, -1))
    steps = replace(steps, next_state=np.where(steps.next_state < 0, following, steps.next_state))
    steps = _without_final_states(table, steps, following)
    _check_chains(table, steps, states)
    steps = _without_resets(table, steps)
    return _without_unseen_outcomes(table, _without_time_limits(table, steps), states.index(END))


def _without_final_states(table: Table, steps: Steps, following: Ints) -> Steps:
    """Fold into the row before it each row that only shows the state in which its episode ended."""
    final = steps.action < 0
    if (final & ~steps.last).any():
        table.refuse(steps.row[final & ~steps.last][0], "the action is missing, though its episode goes on")
    chained = np.roll(steps.next_state == following, 1)
    after_end = np.roll(steps.ended, 1) & (steps.step > 0)
    # One such row is a mistake. One after most endings is a way of logging.
    usual = after_end.sum() > 1 + (steps.ended & steps.last & ~after_end).sum()
    if usual and (steps.last & chained & ~steps.pays)[after_end].all():
        final = final | after_end
    final &= chained | (steps.step == 0)
    before = np.roll(final & (steps.step > 0), -1)
    flags = {
        name: getattr(steps, name) | (before & np.roll(getattr(steps, name), -1)) for name in ("terminal", "truncated")
    }
    return replace(steps, **flags).without(final, table, "they only show an episode's final state")


def _check_chains(table: Table, steps: Steps, states: Sequence[str]) -> None:
    """Refuse rows that do not carry on from the one before: their steps and starts would be miscounted."""
    faulty = ~steps.last & (steps.ended | (steps.next_state != np.roll(steps.state, -1)))
    if not faulty.any():
        return
    at = int(np.argmax(faulty))
    previous, row = table.row_name(steps.row[at]), steps.row[at + 1]
    if steps.ended[at]:
        table.refuse(
            row,
            f"its episode already ended in {previous}. Keep an episode's rows in order, or add a column step. If "
            "several runs each number their episodes, give the column of the run the title env",
        )
    advice = "Is a row missing, repeated or out of order, or an id used twice?"
    if not table.has("episode"):
        advice = "If a new episode begins here, add a column episode or truncated. A problem needs a column probability"
    table.refuse(
        row,
        f"the state is {states[steps.state[at + 1]]!r}, but the episode's previous step ({previous}) led to "
        f"{states[steps.next_state[at]]!r}. {advice}",
    )


def _without_resets(table: Table, steps: Steps) -> Steps:
    """Undo what the automatic reset of a vector environment leaves in a log.

    In both of Gymnasium's modes, each episode begins in the last one's final next state. So it does in a process that
    was merely cut into episodes, or whose episodes end where they start; hence the further signs asked for below.
    """
    firsts = np.flatnonzero(steps.step == 0)
    before, streams = _previous_rows(table, steps, firsts)
    arrived = steps.next_state[before]
    # Where the log marks its time limits, an episode that just stops was the last of its run.
    over = steps.ended if steps.truncated.any() else steps.last
    carried = (before >= 0) & over[before] & ((arrived == steps.state[firsts]) | (arrived < 0))
    resets, fresh, before = firsts[carried], firsts[~carried], before[carried]
    if not resets.size or len(fresh) > max(streams, len(resets)):
        return steps
    known = bool((arrived[carried] >= 0).all())
    is_reset = np.zeros(len(steps.row), np.bool_)
    is_reset[resets] = True
    # "Next step": a row of its own pays nothing, and leads from where one episode ended to where episodes start.
    finals, starts = steps.state[resets], steps.state[fresh]
    leads_to_start = np.isin(starts, steps.next_state[resets]) | (known & ~np.isin(starts, finals))
    if leads_to_start.all() and not ((steps.pays | steps.ended)[resets].any() or np.isin(finals, starts).all()):
        ends = finals[steps.terminal[before]]
        only_in_resets = ends.size and not np.isin(ends, steps.state[~is_reset]).any()
        if only_in_resets or (known and _are_anomalous(steps, is_reset)):
            steps.next_state[before] = finals
            return steps.without(is_reset, table, "they are an environment's reset and not a step")
    # "Same step": the next state of an episode's last row has been overwritten by the next episode's start.
    if known and _are_anomalous(steps, steps.last & (steps.truncated | ~steps.terminal)):
        note(f"{table.source}: each episode's last next state is the start of the next episode, and is not used.")
        return replace(steps, next_state=np.where(steps.last, -1, steps.next_state))
    return steps


def _previous_rows(table: Table, steps: Steps, firsts: Ints) -> tuple[Ints, int]:
    """For each episode, the step that its environment logged just before it, or −1; and how many ran side by side."""
    place = np.full(len(table), -1)
    place[steps.row] = np.arange(len(steps.row))
    if table.has("env"):
        envs, (env,) = table.names("env")
        return np.where(env[steps.row[firsts]] == env[steps.row[firsts - 1]], firsts - 1, -1), len(envs)
    # Environments that take turns begin with a first step each.
    taking_turns = (np.diff(steps.row)[~steps.last[:-1]] > 1).any()
    streams = max(int(np.argmax(steps.step[place] > 0)), 1) if taking_turns else 1
    rows = steps.row[firsts] - streams
    return np.where(rows >= 0, place[np.maximum(rows, 0)], -1), streams


def _are_anomalous(steps: Steps, chosen: Bools) -> bool:
    """Whether the chosen rows have outcomes that their state and action have nowhere else, far beyond chance."""
    pair = np.unique(steps.pair, return_inverse=True)[1]
    outcome = np.unique(
        (pair * (steps.next_state.max() + 2) + steps.next_state + 1) * 2 + steps.pays, return_inverse=True
    )[1]
    tried, seen = (np.bincount(codes, ~chosen)[codes] for codes in (pair, outcome))
    # Good and Turing's estimate of the chance of a new outcome, raised a little for short logs.
    chance = ((~chosen & (tried > 1) & (seen == 1)).sum() + 1) / ((~chosen & (tried > 1)).sum() + 1)
    comparable = chosen & (tried > 1)
    return bool((comparable & (seen == 0)).sum() >= 3 * chance * comparable.sum() + 3)


def _without_time_limits(table: Table, steps: Steps) -> Steps:
    """Tell the problem's own endings from the time limit, which is no part of the dynamics."""
    if not steps.terminal.any():
        return steps
    title, terminal, known = table["terminal"].title, steps.terminal, steps.next_state >= 0
    done = "done" in title.casefold()
    at_limit = steps.truncated if table.has("truncated") or not done else steps.step == steps.step.max()
    if not (terminal & at_limit).any():
        return steps
    goes_on = np.isin(steps.next_state, steps.next_state[~terminal])
    if not known.all():
        goes_on = np.where(known, goes_on, np.isin(steps.pair, steps.pair[~terminal]))
    if done and table.has("truncated"):
        # A state that ends episodes at other times, and never lets one go on, does so at the limit too.
        real = known & ~goes_on & np.isin(steps.next_state, steps.next_state[terminal & ~at_limit])
        return replace(steps, terminal=terminal & (real | ~at_limit))
    if (ambiguous := terminal & at_limit & goes_on).any():
        row = steps.row[np.argmax(ambiguous)]
        if done:
            table.refuse(
                row,
                f"{title!r} may mean that time ran out here, since other episodes go on from the same state. Add a "
                f"column 'truncated' that marks such rows, or rename {title!r} to 'terminal' if they really ended",
            )
        if terminal[at_limit].all():
            table.refuse(
                row,
                f"every row marked in {table['truncated'].title!r} is also marked in {title!r}, though others go "
                f"on from the same state. If {title!r} includes the time limit, rename it 'done'. If these episodes "
                f"really ended, {to_ignore(table['truncated'].title)}",
            )
    return steps


def _without_unseen_outcomes(table: Table, steps: Steps, end: int) -> tuple[Steps, int | None]:
    """Drop the last rows that have no next state and did not end, in a way that does not favour the endings."""
    unseen = (steps.next_state < 0) & ~steps.terminal
    steps = replace(steps, next_state=np.where(steps.next_state < 0, end, steps.next_state))
    if not unseen.any():
        return steps, None
    longest = steps.step == steps.step.max()
    early = unseen & ~longest & (steps.row < steps.row.max())
    # Episodes still running when the log stopped are too few to matter. More would make endings look too common, and
    # in a log that marks no endings, they may be the endings.
    few = early.sum() <= np.sqrt(steps.last.sum())
    if early.any() and not (few if steps.terminal.any() else steps.truncated[early].all()):
        table.refuse(
            steps.row[np.argmax(early)],
            "the episode stops here, before the longest do, and the log does not say what this step led to. Give the "
            "next_state, or one more row with the final state and no action; or mark the step terminal",
        )
    # At the time limit only the endings would be seen, so that step is left out whatever happened in it.
    dropped = unseen | (longest & (unseen & longest).any())
    steps = replace(steps, truncated=steps.truncated | (np.roll(dropped, -1) & ~steps.last))
    why = "the next state is unknown, there or at the same step of other episodes"
    return steps.without(dropped, table, why), int(steps.step.max()) + 1
