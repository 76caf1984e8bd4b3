"""The chance that the horizon cuts a planned episode off, without the cost of a whole evaluation.

On the model that it was planned for, a path that leaves a policy's windows never comes back to them (see backward.py).
So only the budgets in the windows are followed, and all other paths in a state are one number.
"""

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel
from tailwise.tabular.evaluation.binding import as_gains, endings
from tailwise.tabular.planning.windows import Rows, rows_of
from tailwise.tabular.policy import Budget
from tailwise.tabular.policy.tables import Windows, WindowTable
from tailwise.tabular.result import Plan


def unfinished_in_windows(table: WindowTable, plan: Plan) -> float | None:
    """`Plan.unfinished`, if the plan still has the `table` that a backward pass made on its model; or else None."""
    policy = plan.policy
    if policy.table is not table or policy.horizon != table.steps or policy.states != plan.model.states:
        return None
    ends, model = endings(plan.model), as_gains(plan.model, plan.objective.signal)
    if not ends.any():
        return 0.0
    inside, outside, paid = np.zeros(table.width[0].sum()), model.start.copy(), None
    if isinstance(policy.memory, Budget) and table.choices.size:
        paid, cell = policy.memory.lattice.units_by_step(model.reward), policy.memory.budgets - table.first[0]
        held = np.flatnonzero((cell >= 0) & (cell < table.width[0]))
        inside[table.offsets[held] + cell[held]], outside[held] = model.start[held], 0.0
    for h in range(table.steps):
        units = paid(h) if paid else np.zeros(0, np.int64)
        inside, outside = _step(h, rows_of(model), ends, units, table.arrays, inside, outside)
    return min(float(outside.sum()), 1.0)


@kernel
def _step(
    h: int, rows: Rows, ends: Bools, units: Ints, table: Windows, inside: Floats, outside: Floats
) -> tuple[Floats, Floats]:
    """Move on the chances of going episodes: those `inside` this step's windows, and those `outside` in each state."""
    (state_offsets, pair_action, pair_offsets, successor, probability), (greedy, first, offsets, choices) = rows, table
    count, last = greedy.shape[1], h == len(greedy) - 1
    now, then = offsets[h * count :], offsets[(h + 1) * count :]
    moved_inside, moved_outside = np.zeros(0 if last else then[count] - then[0]), np.zeros(count)
    for state in range(count):
        chances, actions = inside[now[state] - now[0] : now[state + 1] - now[0]], choices[now[state] : now[state + 1]]
        end = -1
        # First the paths outside the window, and then each run of budgets that take one action.
        while end < len(chances):
            begin, action, total = end, greedy[h, state] if end < 0 else actions[end], outside[state] * (end < 0)
            while 0 <= end < len(chances) and actions[end] == action:
                total, end = total + chances[end], end + 1
            end = max(end, 0)
            if total == 0:
                continue
            pair = state_offsets[state + h * count * (len(state_offsets) > count + 1)]
            while pair_action[pair] != action:
                pair += 1
            for o in range(pair_offsets[pair], pair_offsets[pair + 1]):
                if ends[o]:
                    continue
                target, chance, left = successor[o], probability[o], total
                if begin >= 0 and not last:
                    shift = first[h, state] - units[o] - first[h + 1, target]
                    low, high = max(begin, -shift), min(end, then[target + 1] - then[target] - shift)
                    if low < high:
                        source, left = chances[low:high], 0.0
                        into = moved_inside[then[target] - then[0] + shift + low :]
                        for j in range(high - low):
                            into[j] += chance * source[j]
                        for j in range(begin, low):
                            left += chances[j]
                        for j in range(high, end):
                            left += chances[j]
                moved_outside[target] += chance * left
    return moved_inside, moved_outside
