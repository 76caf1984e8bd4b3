"""A grid on which a limit on the mean cost and a limit on its tail choose different routes.

A band of hazards lies between the start and the goal, and there are three ways past it:

- straight over the *ice*: the shortest, and cheap on average, but now and then it breaks at a great cost;
- through the *mud* to the left: longer, and dearer on average, but never by much;
- round the right end of the band: free, and the longest.

The rest of the band is *rock*, which is dear on every step. States are named "x,y".
"""

import numpy as np

from tailwise.arrays import Ints
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model
from tailwise.tasks.grid import MOVES

HORIZON = 30
COST = "cost"
TERRAINS = ("open", "ice", "mud", "rock")
# For each terrain, the cost of a step onto it, and the chance of paying that.
_PRICES = np.array([0.0, 10.0, 1.0, 4.0])
_CHANCES = np.array([1.0, 0.04, 0.6, 1.0])


def layout(size: int = 21) -> tuple[Ints, tuple[int, int], tuple[int, int]]:
    """The terrain at each [x, y] as a position in `TERRAINS`, the start and the goal."""
    if not isinstance(size, int) or size < 11:
        raise TailwiseError(f"The hazard grid's size must be a whole number from 11 up, not {size!r}.")
    require_memory(10_000.0 * size**2, f"A hazard grid of size {size:,}", "Choose a smaller size.")
    middle, fifth = size // 2, size // 5
    terrain = np.zeros((size, size), np.int64)
    band = terrain[:, middle - 1 : middle + 2]
    band[: middle + 2 * fifth - 1] = TERRAINS.index("rock")
    band[middle - fifth // 4 : middle + fifth // 4 + 1] = TERRAINS.index("ice")
    band[middle - fifth - 1 : middle - fifth + 1 + fifth // 4] = TERRAINS.index("mud")
    return terrain, (middle, middle - fifth - 1), (middle, middle + fifth + 1)


def hazard_grid(size: int = 21, slip: float = 0.06) -> Model:
    """Each step that ends at the goal, which absorbs, pays 1. With chance `slip` a move goes another way."""
    terrain, start, goal = layout(size)
    if not 0 <= slip <= 1:
        raise TailwiseError(f"The hazard grid's slip must be from 0 to 1, not {slip!r}.")
    x, y, chosen, happened, paid = np.indices((size, size, len(MOVES), len(MOVES), 2)).reshape(5, -1)
    shift = np.array(list(MOVES.values()))[happened]
    shift[(x == goal[0]) & (y == goal[1])] = 0
    next_x, next_y = np.clip(np.array([x, y]) + shift.T, 0, size - 1)
    ground = terrain[next_x, next_y]
    moving = np.where(chosen == happened, 1 - slip, slip / (len(MOVES) - 1))
    return Model.from_outcomes(
        state=x * size + y,
        action=chosen,
        next_state=next_x * size + next_y,
        probability=moving * np.where(paid, _CHANCES[ground], 1 - _CHANCES[ground]),
        reward=(next_x == goal[0]) & (next_y == goal[1]),
        costs={COST: paid * _PRICES[ground]},
        states=list(np.ndindex(size, size)),
        actions=list(MOVES),
        start=start,
    )
