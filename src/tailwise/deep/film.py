"""An episode as an animated GIF, drawn without a display."""

import itertools

import numpy as np
from PIL import Image, ImageDraw

from tailwise.deep.episodes import EVALUATION, play, random_stream
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.task import Task
from tailwise.storage import PathLike, atomic_path, check_writable

_COLOURS = 48


def film(policy: DeepPolicy, task: Task, path: PathLike, seed: int = 0, overwrite: bool = False) -> None:
    """Draw the start of the first episode that `evaluate` plays with this seed, at its true speed."""
    check_writable(path, overwrite)
    policy.check_fit(task)
    simulator, shot = task.simulator(1), task.shot
    steps = play(policy, task, simulator, random_stream(EVALUATION, seed).integers(2**63, size=1))
    frames = []
    for _ in itertools.islice(steps, 0, shot.frames * shot.every, shot.every):
        frames.append(Image.fromarray(simulator.render(0)))
        if not policy.safe:
            ImageDraw.Draw(frames[-1]).text((frames[-1].width - 6, 4), "UNSAFE", "#c00000", anchor="ra")
    # One palette for all frames keeps the colours from flickering, and the file small.
    palette = Image.fromarray(np.concatenate([np.asarray(frame)[::3, ::3] for frame in frames])).quantize(
        _COLOURS, Image.Quantize.MAXCOVERAGE
    )
    first, *others = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    with atomic_path(path, overwrite=overwrite) as scratch:
        first.save(scratch, "gif", save_all=True, append_images=others, duration=shot.milliseconds, loop=0)
