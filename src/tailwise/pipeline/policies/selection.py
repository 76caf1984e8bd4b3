"""Choosing some runs by the words of their names, such as `methods/point-goal/srcpo/seed-1`."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from tailwise.errors import TailwiseError
from tailwise.pipeline.policies.runs import Run
from tailwise.tabular.names import suggest

# Not a parameter: it changes no run, and with --config it would send the records to scratch/.
VARIABLE = "RUNS"


def selected(runs: Sequence[Run]) -> list[Run]:
    """The runs that `$RUNS` asks for, or all. A space or / means "and", a comma "or", and * any text."""
    typed = os.environ.get(VARIABLE, "")
    terms = re.sub(r"\s*,\s*", ",", typed.casefold()).replace("/", " ").split()
    words = {run: {run.method, *run.name.casefold().split("/")} for run in runs}
    known = sorted(set().union(*words.values()))
    chosen = list(runs)
    for term in terms:
        meant: set[str] = set()
        for pattern in filter(None, term.split(",")):
            spellings = (pattern, pattern.replace("_", "-").replace(":", "-"))
            if not (found := [word for word in known if any(fnmatchcase(word, each) for each in spellings)]):
                raise TailwiseError(f"{VARIABLE}: no run has {pattern!r} in its name. {suggest(pattern, known)}")
            meant.update(found)
        chosen = [run for run in chosen if words[run] & meant]
    if terms and not chosen:
        raise TailwiseError(f"{VARIABLE}: no run has all of {typed!r}. Put a comma between alternatives.")
    return chosen
