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
        save_both(trade_off(chosen, f"{name}: mean and CVaR of the policy for each τ"), folder / "trade-off")


def draw_returns(stem: Path, name: str, chosen: Sequence[Result]) -> None:
    first = chosen[0]
    planned = "the known table" if first.transitions is None else f"{first.transitions:,} transitions"
    if first.true_cvar is None:
        bounds = "; ".join(
            f"[{r.certified[0]:.4g}, {r.certified[1]:.4g}] at τ = {r.tau:g}" for r in chosen if r.certified
        )
        title = f"{name}: estimated returns, from {planned}. The true CVaR is certified to lie in {bounds}"
    else:
        title = f"{name}: true returns of the policies planned on {planned}"
    pictures = {result.tau: _Drawn(result.picture) for result in chosen if result.picture}
    save_both(return_distribution(pictures, title), stem)
