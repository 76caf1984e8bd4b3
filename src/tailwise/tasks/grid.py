"""The 21 × 21 grid of Ni, Liu and Lai (2024). States are named "x,y"."""

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model

SIZE = 21
HORIZON = 20
START = (10, 10)
GOAL = (16, 16)
OBSTACLES = tuple((12, y) for y in range(10, 17))
MOVES = {"up": (0, 1), "down": (0, -1), "left": (-1, 0), "right": (1, 0)}
SUCCESS = 0.95


def grid(setup: int = 1, *, absorbing: bool = True, pay_on_arrival: bool = True) -> Model:
    """The paper's problem. Setup 1 pays 1 at the goal; setup 2 also pays 0.5 everywhere but on the obstacles.

    The paper's slides say neither whether the goal absorbs nor which end of a move is paid, so both are options.
    """
    if setup not in (1, 2):
        raise TailwiseError(f"The grid has setups 1 and 2, not {setup!r}.")
    pay = np.full((SIZE, SIZE), 0.5 if setup == 2 else 0.0)
    pay[tuple(np.transpose(OBSTACLES))] = 0.0
    pay[GOAL] = 1.0

    x, y, chosen, happened = np.indices((SIZE, SIZE, len(MOVES), len(MOVES))).reshape(4, -1)
    shift = np.array(list(MOVES.values()))[happened]
    if absorbing:
        shift[(x == GOAL[0]) & (y == GOAL[1])] = 0
    next_x, next_y = np.clip(np.array([x, y]) + shift.T, 0, SIZE - 1)
    return Model.from_outcomes(
        state=x * SIZE + y,
        action=chosen,
        next_state=next_x * SIZE + next_y,
        probability=np.where(chosen == happened, SUCCESS, (1 - SUCCESS) / (len(MOVES) - 1)),
        reward=pay[next_x, next_y] if pay_on_arrival else pay[x, y],
        states=list(np.ndindex(SIZE, SIZE)),
        actions=list(MOVES),
        start=START,
    )
