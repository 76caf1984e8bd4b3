"""Measures as the command line and `params.yaml` write them."""

from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from tailwise.errors import TailwiseError
from tailwise.risk.measures import Chance, Entropic, EVaR, Measure, VaR
from tailwise.risk.spectra import Blend, CVaR, Mean, Pow, Spectrum, Steps, Wang, Worst

# Each measure's name, its class, and an example, which also shows how many numbers it takes.
MEASURES: dict[str, tuple[Callable[..., Measure], str]] = {
    "mean": (Mean, ""),
    "worst": (Worst, "5%"),
    "cvar": (CVaR, "0.75"),
    "blend": (Blend, "0.5,0.95"),
    "pow": (Pow, "0.5"),
    "wang": (Wang, "1.0"),
    "steps": (Steps, "0.4,1,2.5@0.5,0.8"),
    "var": (VaR, "0.95"),
    "chance": (Chance, "20"),
    "entropic": (Entropic, "0.5"),
    "evar": (EVaR, "0.95"),
}


def parse_measure(text: str | Measure) -> Measure:
    """Read a measure such as "mean", "worst:5%", "cvar:0.75" or "chance:20". docs/risk.md defines them all."""
    if isinstance(text, Measure):
        return text
    if (measure := _read(str(text))) is None:
        raise TailwiseError(f"{text!r} is not a measure. Write {_examples(Measure)}.")
    return measure


def parse_spectrum(text: str | Measure) -> Spectrum:
    """`parse_measure`, for where only a spectrum will do."""
    measure = text if isinstance(text, Measure) else _read(str(text))
    if not isinstance(measure, Spectrum):
        raise TailwiseError(f"{str(text)!r} is not a spectrum. Write {_examples(Spectrum)}.")
    return measure


def _read(text: str) -> Measure | None:
    kind, colon, given = (part.strip() for part in text.lower().partition(":"))
    if kind not in MEASURES:
        return None
    make, example = MEASURES[kind]
    # "worst:5" could mean 5% or be a slip for 0.5, so the sign is needed; elsewhere it would be a misunderstanding.
    if given.endswith("%") != example.endswith("%"):
        return None
    try:
        if given.endswith("%"):
            return make(float(Decimal(given[:-1]) / 100))
        lists = [[float(number) for number in part.split(",")] for part in given.split("@")] if colon else []
    except TailwiseError:
        raise
    except (ValueError, InvalidOperation):
        return None
    if "@" in example:
        return make(*lists) if len(lists) == 2 else None
    wanted = [example.count(",") + 1] if example else []
    return make(*(lists[0] if lists else ())) if [len(part) for part in lists] == wanted else None


def _examples(family: type) -> str:
    *others, last = (
        f"{kind}:{example}".rstrip(":")
        for kind, (make, example) in MEASURES.items()
        if isinstance(make, type) and issubclass(make, family)
    )
    return f"{', '.join(others)} or {last}"
