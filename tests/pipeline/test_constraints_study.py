"""The study's jobs, called as the pipeline calls them."""

import csv
import json

from tailwise.studies.constraints import reports, solve
from tailwise.studies.constraints.settings import Constraints


def read(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_the_jobs_make_their_reports(press_csv, tmp_path):
    press = {"problem": str(press_csv), "horizon": "12", "limits": "Cost Damage CVaR:0.75 3"}
    press["frontier"] = {"spectra": "mean", "bounds": [-1, 0.5]}
    settings = Constraints(
        spectra={"names": ["pow:0.5"]},
        problems={"press": press},
        routes={"limits": ["cost mean 1"], "size": 11, "horizon": 12},
    )
    solved, swept, routes, out = (tmp_path / name for name in ("solved", "swept", "routes", "out"))
    out.mkdir()
    entry = settings.problems["press"]
    given = {"case": entry.cases()["reward"], "limits": entry.limits, "empirical": None}
    solve.solve(solved, methods=["lp", "srcpo"], policy_table=False, **given)
    solve.sweep(swept, frontier=entry.frontier, **given)
    solve.routes(routes, settings.routes)
    reports.run(out, settings.spectra, 11, {"press": solved}, {"press": swept}, routes)

    results = out / "results"
    assert json.loads((results / "metrics.json").read_text())["problems"]["press"]["lp"] == 25.834282
    assert [row["reward"] for row in read(results / "press" / "frontier.csv")] == ["", "18.657616"]
    assert read(results / "spectra.csv")[0]["breaks"] == "0.200, 0.400, 0.600, 0.800"
    assert read(results / "routes.csv")[0]["mean"] == "1.0"
    assert {path.stem for path in out.rglob("*.png")} == {"spectra", "convergence", "frontier", "routes"}
    assert "reward against limit" in (results / "press" / "frontier.md").read_text("utf-8")


def test_a_sweep_of_another_objective_is_not_called_the_reward(press_csv, tmp_path):
    press = {"problem": str(press_csv), "horizon": "3", "limits": "cost_damage mean 3", "objective": "worst:50%"}
    entry = Constraints(problems={"press": press | {"frontier": {"spectra": "mean", "bounds": [3]}}}).problems["press"]
    solve.sweep(tmp_path / "swept", entry.cases()["reward"], None, entry.limits, entry.frontier)
    reports.run(tmp_path, None, None, {}, {"press": tmp_path / "swept"}, None)
    assert "objective against limit" in (tmp_path / "results" / "press" / "frontier.md").read_text("utf-8")
