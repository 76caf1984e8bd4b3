"""Spectra beside their discretisations."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from tailwise.plots.style import BLUE, VERMILION, as_text, panels, styled
from tailwise.risk import Discretisation, Spectrum


@styled
def spectra(fits: Mapping[Spectrum, Discretisation]) -> Figure:
    """A panel for each spectrum: σ, its steps, and the area between them."""
    columns = min(3, len(fits))
    figure, axes = panels(-(-len(fits) // columns), columns, size=(3.2, 2.5))
    u = np.linspace(0, 1, 2001)[:-1]
    for panel, (spectrum, fit) in zip(axes, fits.items(), strict=False):
        true, steps = spectrum.density(u), fit.steps.density(u)
        panel.fill_between(u, true, steps, color=VERMILION, alpha=0.2, linewidth=0)
        panel.plot(u, true, color=BLUE, label="spectrum σ")
        panel.plot(u, steps, color=VERMILION, linestyle="--", label="nearest steps")
        top = fit.steps.levels[-1]
        panel.set(xlim=(0, 1), ylim=(-0.03 * top, 1.45 * top))
        panel.set_title(f"{as_text(str(spectrum))}: L¹ distance {fit.distance:.3f}")
    for panel in axes[len(fits) :]:
        panel.set_visible(False)
    axes[0].legend(loc="upper left")
    figure.supxlabel("Quantile u of the cost; the worst outcomes are on the right")
    figure.supylabel("Weight σ(u)")
    return figure
