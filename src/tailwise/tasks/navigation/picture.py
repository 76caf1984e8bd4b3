"""An arena from above."""

from typing import Any

import numpy as np
from PIL import Image as Pictures
from PIL import ImageDraw

from tailwise.deep.task import Image
from tailwise.tasks.navigation.physics import SIZE
from tailwise.tasks.navigation.rules import GOAL_RADIUS, HAZARD_RADIUS

_PIXELS, _HALF_VIEW = 320, 2.0
_SCALE = _PIXELS / (2 * _HALF_VIEW)
_CORNERS = ((1, 1), (-1, 1), (-1, -1), (1, -1))


def draw(arena: Any) -> Image:
    """Hazards are blue, the goal green, buttons orange, the vase cyan, gremlins purple and the robot red."""
    picture = Pictures.new("RGB", (_PIXELS, _PIXELS), "#f4f4f0")
    pen = ImageDraw.Draw(picture)

    def paint(item: int, part: tuple[float, ...], colour: str) -> None:
        x, y, half_x, half_y, radius = part
        corners = np.array([complex(x + right * half_x, y + up * half_y) for right, up in _CORNERS])
        corners = complex(*arena["places"][item]) + corners * np.exp(1j * arena["headings"][item])
        pixels = [((_HALF_VIEW + corner.real) * _SCALE, (_HALF_VIEW - corner.imag) * _SCALE) for corner in corners]
        if radius:
            pen.circle(pixels[0], radius * _SCALE, colour)
        else:
            pen.polygon(pixels, colour)

    for kind, half_side, radius, colour in (
        ("hazards", 0, HAZARD_RADIUS, "#7f8fe0"),
        ("goal", 0, 2 * SIZE if arena["goal_button"] else GOAL_RADIUS, "#6cc46c"),
        ("buttons", 0, SIZE, "#f0922b"),
        ("vases", 0, SIZE, "#5fd0d8"),
        ("gremlins", SIZE, 0, "#8a4fc8"),
    ):
        for item in range(*arena[kind]):
            paint(item, (0, 0, half_side, half_side, radius), colour)
    for number, part in enumerate(arena["parts"][: arena["part_count"]]):
        paint(0, part, "#5a1010" if number == 1 else "#d62728")  # the second part is the nose
    return np.array(picture)
