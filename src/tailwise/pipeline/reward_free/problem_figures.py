"""Rule `plot`, for any problem."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tailwise.pipeline.names import slug
from tailwise.pipeline.reward_free.records import Picture, Result, final
from tailwise.pipeline.reward_free.summary import read_results
from tailwise.plots.returns import return_distribution, trade_off
from tailwise.plots.style import save_both


class _Drawn:
    """A stored picture, in the shape of an `Evaluation` for its own τ."""

    def __init__(self, picture: Picture) -> None:
        self.returns, self.probabilities = np.array(picture.returns), np.array(picture.probabilities)
        self.mean, self._cvar = picture.mean, picture.cvar

    def cvar(self, tau: float) -> float:
        return self._cvar


def run(out: Path, problem: str, evaluations: dict[str, list[Path]]) -> None:
    """For each reward: the distribution of the return at each τ, and the trade-off between mean and CVaR."""
    for reward, folders in evaluations.items():
        chosen = [final(results) for results in read_results(folders)]
        folder, name = out / "figures" / slug(problem) / slug(reward), f"{problem}, {reward}"
        draw_returns(folder / "returns", name, chosen)
        title = f"{name}: mean and CVaR of the policy for each τ\nRight: {_subject(chosen[0])}"
        save_both(trade_off(chosen, title, _pictures(chosen)), folder / "trade-off")


def draw_returns(stem: Path, name: str, chosen: Sequence[Result]) -> None:
    certified = {result.tau: result.certified for result in chosen if result.certified}
    save_both(return_distribution(_pictures(chosen), f"{name}: {_subject(chosen[0])}", certified), stem)


def _pictures(chosen: Sequence[Result]) -> dict[float, _Drawn]:
    return {result.tau: _Drawn(result.picture) for result in chosen if result.picture}


def _subject(result: Result) -> str:
    planned = "the known table" if result.transitions is None else f"{result.transitions:,} transitions"
    return f"{'estimated' if result.true_cvar is None else 'true'} returns of the policies planned on {planned}"
