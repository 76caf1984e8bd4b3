"""Pictures of tasks, and films set side by side."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageSequence

from tailwise.deep.task import Image as Picture
from tailwise.plots.style import as_text, panels, styled
from tailwise.storage import atomic_path

_COLOURS, _GAP, _CAPTION = 64, 4, 34


@styled
def gallery(pictures: Mapping[str, Picture]) -> Figure:
    """The pictures under their titles, three to a row."""
    columns = min(len(pictures), 3)
    figure, axes = panels(-(-len(pictures) // columns), columns, size=(3.0, 2.8))
    for panel, (title, picture) in zip(axes, pictures.items(), strict=False):
        panel.imshow(picture, interpolation="lanczos")
        panel.set_title(as_text(title))
    for panel in axes:
        panel.set_axis_off()
    return figure


def side_by_side(films: Mapping[str, Path], milliseconds: int, path: Path) -> None:
    """Join GIFs of one size, each under its caption of up to two lines. One that ends early holds its last frame."""
    reels = [_frames(film, milliseconds) for film in films.values()]
    width, height = reels[0][0].size
    frames = []
    for time in range(max(map(len, reels))):
        frames.append(Image.new("RGB", (len(reels) * (width + _GAP) - _GAP, height + _CAPTION), "white"))
        for place, (caption, reel) in enumerate(zip(films, reels, strict=True)):
            left = place * (width + _GAP)
            frames[-1].paste(reel[min(time, len(reel) - 1)], (left, _CAPTION))
            ImageDraw.Draw(frames[-1]).text((left + 4, 2), caption, "black", font_size=12, spacing=2)
    palette = Image.fromarray(np.concatenate([np.asarray(frame)[::3, ::3] for frame in frames])).quantize(
        _COLOURS, Image.Quantize.MAXCOVERAGE
    )
    first, *others = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    with atomic_path(path) as scratch:
        first.save(scratch, "gif", save_all=True, append_images=others, duration=milliseconds, loop=0)


def _frames(path: Path, milliseconds: int) -> list[Image.Image]:
    """A GIF stores equal frames, as of a fallen robot, as a single long one."""
    frames: list[Image.Image] = []
    with Image.open(path) as film:
        for frame in ImageSequence.Iterator(film):
            frames += [frame.convert("RGB")] * max(round(frame.info["duration"] / milliseconds), 1)
    return frames
