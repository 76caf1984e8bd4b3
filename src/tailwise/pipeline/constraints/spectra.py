"""Rule `plot`, for the spectra: the paper's Figures 1 and 6, and its Table 4."""

from pathlib import Path

from tailwise.arrays import Floats
from tailwise.pipeline.constraints.settings import Spectra
from tailwise.pipeline.tables import write_tables
from tailwise.plots.spectra import spectra
from tailwise.plots.style import save_both
from tailwise.risk import discretise, parse_spectrum


def run(out: Path, settings: Spectra) -> None:
    fits = {spectrum: discretise(spectrum, settings.levels) for spectrum in map(parse_spectrum, settings.names)}
    save_both(spectra(fits), out / "figures" / "spectra")
    rows = [
        {
            "spectrum": str(spectrum),
            "levels": _listed(fit.steps.levels),
            "breaks": _listed(fit.steps.breaks),
            "distance": fit.distance,
            "error_bound": fit.error_bound(1.0),
        }
        for spectrum, fit in fits.items()
    ]
    caption = f"The nearest spectra of at most {settings.levels} steps. The risk's error is for costs in [0, 1]."
    headings = {"distance": "L1 distance", "error_bound": "greatest error of the risk"}
    write_tables(out / "results" / "spectra", rows, caption, headings)


def _listed(numbers: Floats) -> str:
    return ", ".join(f"{number:.3f}" for number in numbers)
