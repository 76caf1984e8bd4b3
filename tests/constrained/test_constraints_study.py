"""The study's jobs, called as the pipeline calls them."""

import csv
import json

import pytest
from pydantic import ValidationError

from tailwise.pipeline.constraints import figures, solve, spectra, tables
from tailwise.pipeline.constraints.settings import Bound, Constraints


def read(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_the_jobs_make_their_reports(press_csv, tmp_path):
    press = {"problem": str(press_csv), "horizon": "12", "limits": "Cost Damage CVaR:0.75 3"}
    settings = Constraints(
        spectra={"names": ["pow:0.5"]},
        problems={"press": press},
        routes={"limits": ["cost mean 1"], "size": 11, "horizon": 12},
    )
    solved, swept, routes, out = (tmp_path / name for name in ("solved", "swept", "routes", "out"))
    for folder in (solved, swept, routes):
        folder.mkdir()
    solving = settings.problems["press"].solving()
    solve.solve(solved, "press", solving, ["lp", "srcpo"])
    solve.sweep(swept, solving, ["mean"], [-1, 0.5])
    solve.routes(routes, settings.routes)
    spectra.run(out, settings.spectra)
    tables.run(out, {"press": solved}, {"press": swept}, routes)
    figures.problem(out, "press", solved, swept)
    figures.hazard_routes(out, routes, 11)

    results = out / "results"
    assert json.loads((results / "metrics.json").read_text())["problems"]["press"]["lp"] == 25.834282
    assert [row["reward"] for row in read(results / "press" / "frontier.csv")] == ["", "18.657616"]
    assert read(results / "spectra.csv")[0]["breaks"] == "0.200, 0.400, 0.600, 0.800"
    assert read(results / "routes.csv")[0]["mean"] == "1.0"
    assert {path.stem for path in out.rglob("*.png")} == {"spectra", "convergence", "frontier", "routes"}


def test_a_limit_may_be_a_line_a_list_or_a_mapping():
    forms = ("cost cvar:0.5 -2", ["cost", "cvar:0.5", "-2"], {"Cost": "cost", "spectrum": "CVaR:.5", "bound": -2})
    assert len({Bound.model_validate(form) for form in forms}) == 1
    for wrong, cause in (("cost 3", "COLUMN SPECTRUM BOUND"), ("cost var:0.5 3", "not a spectrum")):
        with pytest.raises(ValidationError, match=cause):
            Bound.model_validate(wrong)
