"""The options that the solvers share."""

import math
from typing import TypedDict

from tailwise.checks import check_discount
from tailwise.errors import TailwiseError

TOLERANCE = 1e-3


class PlanOptions(TypedDict, total=False):
    """The options of `plan`, which describes them."""

    discount: float
    per_start: bool
    eta: float | None
    tolerance: float
    effort: float


def check_options(discount: float, tolerance: float, effort: float) -> None:
    check_discount(discount)
    if not 0 < tolerance < 1:
        raise TailwiseError(f"The tolerance must be in (0, 1), not {tolerance!r}.")
    if not 0 < effort < math.inf:
        raise TailwiseError(f"The effort must be a positive number, such as 10, not {effort!r}.")
