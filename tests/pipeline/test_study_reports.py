"""The study's plan, records and reports, on made-up runs whose right answers are plain."""

import csv
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.jobs import Command, Study
from tailwise.pipeline.params import overlay, read_params, validate
from tailwise.pipeline.publish import Publication
from tailwise.plots.measures import Level, risk_measures
from tailwise.plots.scenes import side_by_side
from tailwise.studies import benchmark
from tailwise.studies.srcpo import choices, figures, reports, tuning
from tailwise.studies.srcpo.cost import estimate
from tailwise.studies.srcpo.outcomes import claim, interval
from tailwise.studies.srcpo.settings import DeepStudy
from tailwise.studies.trainings.group import Group
from tailwise.studies.trainings.records import Record
from tailwise.studies.trainings.runs import Series, selected
from tailwise.studies.trainings.settings import Policies

ROOT = Path(__file__).parents[2]
SMALL = {"methods": ["srcpo", "wcsac"], "tasks": {"gamble": {"steps": "1000", "seeds": ["1", "2"]}}}


def declare(series, shell=""):
    commands = dict.fromkeys(("srcpo_train", "srcpo_eval"), Command("tailwise.studies.trainings.jobs:train", shell))
    trainings = Study("trainings", None, commands)
    return [run for each in series for run in each.declare(trainings)]


def plan(section, tuned=None):
    settings = validate("study", section, DeepStudy, "params")
    return settings, declare(settings.series(tuned))


def steps(run):
    return run.series.entry.settings["steps"]


def places(runs):
    return Group([Record(Path("results/study"), run) for run in runs])


def finish(run, reward=1.0, risk=1.0, other_cost=False, value=None):
    """Leave what the run's jobs would, and record it."""
    cost = {"risk": risk, "risk_interval": [0, 3], "limit": 2, "rate": 0.1, "rate_interval": [0, 1], "rate_limit": 0.5}
    counts = dict.fromkeys(("steps", "steps_run", "policy_steps"), steps(run))
    evaluation = {"reward": reward, "reward_interval": [0, 9], "feasible": risk <= 2, "safe": True, "episodes": 2}
    evaluation |= counts | {"costs": {"cost": cost | {"visited_risk": 1}}, "settings": {"width": 8}}
    evaluation["value"] = reward if value is None else value
    if other_cost:
        evaluation["costs"]["other"] = evaluation["costs"]["cost"] | {"rate_limit": 0.25}
    evaluation["networks"] = {"actor.network": {"copies": 1, "layers": [1, 8, 1], "parameters": 25}}
    attempts = [{"processor": "abacus", "cpu_seconds": seconds} for seconds in (600, 1200)]
    for job, files in {
        run.training: {
            "curve.csv": "steps,reward,cost_risk,cost_rate,other_rate\n500,0,40,1,-3\n1000,1,1,0.1,-3\n",
            "timing.json": json.dumps({"attempts": attempts}),
        },
        run.evaluation: {
            "evaluation.json": json.dumps(evaluation),
            "episodes.csv": "cost_rate,other_rate\n0,-2\n0.2,-4\n",
        },
    }.items():
        for name, text in files.items():
            store.write_bytes(job.folder / name, text.encode())
        if job is run.evaluation:
            zipfile.ZipFile(job.folder / "code.zip", "w").close()
        store.write_record(job.folder, job.call, ["numpy", "tailwise.errors"])
    places([run]).places[0].write()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def params():
    return read_params(ROOT / "params.yaml")


def test_the_tracked_study_has_every_method_task_and_level(params):
    runs = plan(params["study"])[1]
    seeds = {
        name: len(group.places) for name, group in places(runs).by(lambda run: run.name.rpartition("/")[0]).items()
    }
    compared = {name: count for name, count in seeds.items() if name.startswith("methods/")}
    assert len(compared) == 36
    for name, count in compared.items():
        few = "cassie" in name or ("laikago" in name and not name.endswith(("srcpo", "wcsac")))
        assert count >= (1 if few else 3 if "laikago" in name else 5), name
    assert [count for name, count in seeds.items() if name.startswith("measures/")] == [2] * 9
    assert {run.evaluation.arguments["episodes"] for run in runs if run.series.part == "measures"} == {500}
    assert len({(run.series.task, steps(run)) for run in runs}) == 6


def test_a_policy_with_the_studys_settings_shares_its_runs():
    compared = [run for run in plan(SMALL)[1] if run.method == "srcpo"]
    entry = {"seeds": [run.seed for run in compared], "settings": {"steps": steps(compared[0])}}
    shipped = declare(
        [Series("policies", "gamble", "srcpo", validate("policies", {"gamble": entry}, Policies, "params")["gamble"])]
    )
    assert len(shipped) == 2
    assert [run.evaluation.folder for run in shipped] == [run.evaluation.folder for run in compared]


def test_the_paper_configuration_keeps_no_short_run_setting_and_has_a_cost(params, monkeypatch):
    monkeypatch.chdir(ROOT)
    settings, runs = plan(overlay(params, read_params(ROOT / "examples/paper.yaml"))["study"])
    assert len(runs) == 5 * (36 + 9 + 2)
    for run in runs:
        given = run.training.arguments
        assert given["preset"] == "paper" and not settings.common(run.series.task)
        assert given["changes"].keys() <= {"steps", "augmented"}
        assert steps(run) == (10**7 if "button" in run.series.task else 5 * 10**6)
    assert "CPU hours for 235 trainings" in estimate(runs, settings.speeds, Group([]))


def test_costs_come_from_measurements_and_are_never_guessed(project):
    runs = plan(SMALL)[1]
    finish(runs[0])
    text = estimate(runs[1:], None, places(runs))
    assert "0.5 CPU hours for 1 trainings" in text and "No speed has been measured for 2 of the 3" in text
    Path("speeds.csv").write_text("task,method,steps,cpu_seconds\ngamble,wcsac,100,360\n")
    assert "2.0 CPU hours for 2 trainings" in estimate(runs, Path("speeds.csv"), places(runs))


def test_settings_of_narrower_scope_win():
    narrow = {"settings": {"width": "2", "atoms": "2"}, "by_method": {"SRCPO": {"settings": {"width": "4"}}}}
    broad = {"settings": {"width": "1", "atoms": "1"}, "by_method": {"srcpo": {"settings": {"width": "3"}}}}
    runs = plan(overlay(SMALL, broad | {"tasks": {"gamble": narrow}}))[1]
    chosen = [run.training.arguments["common"] | run.training.arguments["changes"] for run in runs[::2]]
    assert [(settings["width"], settings["atoms"]) for settings in chosen] == [(4, 2), (2, 2)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"methods": "ppo"}, "no method 'ppo'"),
        ({"by_method": {"wcsac": {"settings": {"steps": "5"}}}}, "the same steps"),
        ({"tasks": {"gamble": {"discount": "0.9"}}}, "built-in task"),
        ({"tasks": {"gamble": {"figure": "figure4"}}}, "another of the study's figures"),
        ({"ablation": {"task": "laikago", "seeds": "1"}}, "not among the study's `tasks`"),
        ({"animation": {"task": "gamble", "methods": "srcpo", "seed": "7"}}, "needs a run of srcpo"),
        ({"settings": {"widht": "8"}}, "Did you mean 'width'"),
    ],
)
def test_faults_in_the_section_are_named(change, cause):
    with pytest.raises(TailwiseError, match=cause):
        plan(overlay(SMALL, change))[0].check_names()


@pytest.mark.parametrize(
    ("asked", "wanted"),
    [("", [0, 1, 2, 3]), ("methods/gamble/wcsac/seed-1", [2]), ("SRCPO, wcsac  seed_2", [1, 3]), ("wc*", [2, 3])],
)
def test_runs_are_chosen_by_the_words_of_their_names(asked, wanted, monkeypatch):
    runs = plan(SMALL)[1]
    monkeypatch.setenv("RUNS", asked)
    assert selected(runs) == [runs[place] for place in wanted]
    for asked, cause in (("srpco", "Did you mean 'srcpo'"), ("srcpo wcsac", "Put a comma")):
        monkeypatch.setenv("RUNS", asked)
        with pytest.raises(TailwiseError, match=cause):
            selected(runs)


@pytest.mark.parametrize(
    ("ends", "verdict", "why"),
    [
        # Reward and risk of SRCPO's two seeds, then of the baseline's. The limit is 2.
        ([(5, 1), (6, 1), (1, 1), (2, 1)], "held", "earned more than each"),
        ([(5, 1), (8, 1), (4, 1), (4.5, 1)], "no clear winner", "do not tell SRCPO from WCSAC-D"),
        ([(5, 1), (6, 1), (7, 1), (8, 1)], "no clear winner", "do not tell"),
        ([(5, 1), (6, 1), (9, 1), (9, 3)], "held", "no other method kept its limits"),
        ([(5, 1), (6, 1), (17, 1), (18, 1)], "did not hold", "earned more"),
        ([(9, 3), None, None, None], "did not hold", "broke a limit in 1 of 1"),
        ([(5, 1), (6, 1), (1, 1), None], "undecided", "missing"),
        ([None, None, (1, 1), (2, 1)], "undecided", "missing"),
    ],
)
def test_the_claim_is_judged_only_on_enough_runs(project, ends, verdict, why):
    runs = plan(SMALL)[1]
    for run, end in zip(runs, ends, strict=True):
        if end:
            finish(run, *end)
    row = claim("gamble", places(runs))
    assert row["claim"] == verdict and why in row["why"]


def test_intervals_agree_with_scipy():
    ours, theirs = [5.0, 6.5, 5.2, 7.0, 6.1], [4.0, 1.0, 3.3]
    assert interval(ours) == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval())
    assert interval(ours, theirs) == pytest.approx(stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval())
    assert interval(ours, [1.0]) == (-np.inf, np.inf)


WIDTHS = {"width": ["8", "16", "32"]}
TRIALS = {
    "trials": "3",
    "seeds": "9",
    "tasks": {"gamble": {"settings": {"steps": "77", "validations": "1"}}},
    "candidates": {"srcpo": WIDTHS, "wcsac": WIDTHS},
}


def trials(study=SMALL, **changes):
    settings = validate("tuning", TRIALS | changes, tuning.Tuning, "params")
    return settings, declare(settings.series(plan(study)[0]))


def tuned_runs(study=SMALL, redraw=True, **changes):
    """The study's runs, and the methods among them that it would refuse to train."""
    settings, tried = trials(study, **changes)
    if redraw:
        choices.draw(Path("new"), places(tried), settings, None)
        store.write_bytes(Path("results/tuning/chosen.json"), Path("new/results/chosen.json").read_bytes())
    used = choices.published(Path(), settings, plan(study)[0])
    runs, refused = plan(study, used)[1], set()
    for run in runs:
        try:
            choices.check([run], used, settings, places(tried))
        except TailwiseError:
            refused.add(run.method)
    return runs, refused


def test_every_method_gets_as_many_trials_and_the_study_takes_the_best_that_keeps_its_limits(project):
    tried = trials()[1]
    assert [run.method for run in tried] == ["srcpo"] * 3 + ["wcsac"] * 3
    assert {steps(run) for run in tried} == {77}
    for run in tried:  # wider earns more, but only SRCPO's narrower two keep the limit
        assert tuned_runs()[1] == {run.method, "wcsac"}
        width = run.series.entry.settings["width"]
        finish(run, reward=width, risk=width / (10 if run.method == "srcpo" else 2))
    assert tuned_runs(redraw=False)[1] == {"wcsac"}
    runs, refused = tuned_runs()
    assert not refused
    assert [run.training.arguments["changes"] for run in runs] == [{"steps": 1000, "width": n} for n in (16, 16, 8, 8)]


@pytest.mark.parametrize("redraw", [False, True])
@pytest.mark.parametrize(
    ("changes", "refused"),
    [
        ({}, set()),
        ({"candidates": {"srcpo": {"atoms": ["2", "4", "8"]}, "wcsac": WIDTHS}}, {"srcpo"}),
        ({"seeds": "10"}, {"srcpo", "wcsac"}),
        ({"tasks": {"gamble": {}}}, {"srcpo", "wcsac"}),
        ({"study": overlay(SMALL, {"tasks": {"gamble": {"limits": "cost mean 1"}}})}, {"srcpo", "wcsac"}),
        ({"study": overlay(SMALL, {"tasks": {"gamble": {"seeds": "3"}}})}, set()),
    ],
)
def test_the_study_refuses_a_tuning_of_other_parameters(project, redraw, changes, refused):
    for run in trials()[1]:
        finish(run)
    tuned_runs()
    runs, found = tuned_runs(redraw=redraw, **changes)
    assert found == refused
    assert not any("validations" in run.training.arguments["changes"] for run in runs)


def test_a_task_that_joins_the_tuning_waits_for_it(project):
    for run in trials()[1]:
        finish(run)
    tuned_runs()
    study = overlay(SMALL, {"tasks": {"other": SMALL["tasks"]["gamble"] | {"task": "gamble"}}})
    sisters = {"gamble": TRIALS["tasks"]["gamble"] | {"also": "other"}}
    assert tuned_runs(study, redraw=False, tasks=sisters)[1] == {"srcpo", "wcsac"}
    runs, refused = tuned_runs(study, tasks=sisters)
    assert not refused and all("width" in run.training.arguments["changes"] for run in runs)
    assert tuned_runs(study, tasks=TRIALS["tasks"] | {"other": {}})[1] == {"srcpo", "wcsac"}


@pytest.mark.parametrize(("objective", "best"), [("worst:10%", 32), ("chance:0", 8)])
def test_trials_and_claims_are_judged_by_the_tasks_objective(project, objective, best):
    study = overlay(SMALL, {"tasks": {"gamble": {"objective": objective}}})
    for run in trials(study)[1]:
        width = run.series.entry.settings["width"]
        finish(run, reward=float(width == 16), value=width / 100)
    runs = tuned_runs(study)[0]
    assert {run.training.arguments["changes"]["width"] for run in runs} == {best}
    for run, value in zip(runs, (0.9, 0.91, 0.1, 0.11), strict=True):
        finish(run, value=value)
    row = claim("gamble", places(runs))
    assert row["claim"] == ("held" if best == 32 else "did not hold") and row["SRCPO_reward"] == pytest.approx(0.905)


@pytest.mark.parametrize("seed", range(20))
def test_trials_all_differ_and_try_every_value(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 5, size=random.integers(1, 5))
    count = int(random.integers(sizes.max(), sizes.prod() + 1))
    candidates = {f"setting_{seed}_{column}": list(range(size)) for column, size in enumerate(sizes)}
    section = TRIALS | {"trials": count, "candidates": {"srcpo": candidates}}
    tried = validate("tuning", section, tuning.Tuning, "params").trial_settings("srcpo")
    assert len({tuple(each.values()) for each in tried}) == len(tried) == count
    assert {name: sorted({each[name] for each in tried}) for name in candidates} == candidates


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seeds": "2"}, "reports the seed 2"),
        ({"candidates": {"srcpo": WIDTHS}}, "needs candidates for wcsac"),
        ({"trials": "4"}, "only 3 of the 4 trials"),
        ({"trials": "2"}, "cannot try all 3 values of srcpo's width"),
        ({"candidates": {"srcpo": {"width": ["8", "16", "8.0"]}}}, "the same candidate twice"),
        ({"candidates": {"srcpo": {"steps": ["8", "16", "32"]}}}, "the same steps"),
        ({"tasks": {"gamble": {"also": "Gamble"}}}, "named twice"),
        ({"candidates": {"srcpo": WIDTHS | {"radios": "1"}, "wcsac": WIDTHS}}, "Did you mean 'radius'"),
        ({"candidates": {"srcpo": WIDTHS, "wcsac": {"width": ["8", "16", "-4"]}}}, "wcsac-trial-.*width: .*greater"),
        ({"candidates": {"srcpo": WIDTHS | {"radius": ["x1", "x2,5"]}, "wcsac": WIDTHS}}, "srcpo-trial-.*radius"),
        (
            {
                "study": SMALL | {"settings": {"atoms": "4"}},
                "candidates": {"srcpo": WIDTHS | {"atoms": "x2"}, "wcsac": WIDTHS},
            },
            "not the 4 that the study sets",
        ),
    ],
)
def test_faults_in_the_tuning_are_named(changes, cause):
    with pytest.raises(TailwiseError, match=cause):
        tuning.check_trials(*trials(**changes), None)


@pytest.mark.parametrize(("own", "episodes"), [({}, None), ({"episodes": "20"}, 20)])
def test_a_trial_depends_only_on_those_settings_of_the_study_that_it_keeps(own, episodes):
    section = {"trials": "1", "seeds": "9", "tasks": {"gamble": {"settings": {"confirmation": "1"}} | own}}
    section["candidates"] = {method: {"width": ["8"]} for method in SMALL["methods"]}

    def trial(**common):
        study = SMALL | {"tasks": {"gamble": SMALL["tasks"]["gamble"] | {"episodes": "50", "settings": common}}}
        return declare(validate("tuning", section, tuning.Tuning, "params").series(plan(study)[0]))[0]

    assert trial().evaluation.arguments["episodes"] == episodes
    assert trial(confirmation="3", width="4").training.folder == trial().training.folder
    assert trial(validations="3").training.folder != trial().training.folder


def test_the_benchmark_shows_the_median_beside_the_published_figure(project):
    entry = {"seeds": ["1", "2", "3"], "published": "9", "settings": {"steps": "1000"}}
    entries = validate("benchmark", {"gamble": entry}, benchmark.Benchmark, "params")
    runs = declare([Series("benchmark", "gamble", "srcpo", entries["gamble"])])
    for run, reward, risk in zip(runs, (1, 2, 9), (1, 1, 3), strict=True):
        finish(run, reward, risk)
    benchmark.draw(Path(), places(runs), entries, None)
    (row,) = csv.DictReader(Path("results/summary.csv").read_text("utf-8").splitlines())
    assert (row["median_reward"], row["runs_within_limits"], row["best_published"]) == ("2", "2 of 3", "9.0")


def test_a_record_knows_what_changed_and_refuses_an_edit(project):
    def state(run):
        (place,) = places([run]).places
        return place.status, place.changes

    def state_with(part, name):
        run = plan(SMALL)[1][0]
        assert name in run.training.call[part]
        run.training.call[part][name] = "0.1"
        return state(run)

    finish(run := plan(SMALL)[1][0])
    for change in ({"steps": "2000"}, {"episodes": "7"}, {"settings": {"width": "8"}}):
        status, why = state(plan(overlay(SMALL, {"tasks": {"gamble": change}}))[1][0])
        assert status == "stale" and why.startswith("parameters")
    assert state(declare([run.series], "OMP_NUM_THREADS=4 ")[0]) == ("stale", "parameters (shell)")
    assert state_with("libraries", "numpy") == ("stale", "library versions (numpy)")
    assert state_with("modules", "tailwise.errors") == ("unverified", "code (tailwise.errors)")
    assert state_with("modules", "tailwise.storage") == ("current", "")  # which these runs never loaded
    (places([run]).places[0].folder / "curve.csv").write_text("steps\n")
    with pytest.raises(TailwiseError, match=r"curve\.csv is missing, damaged or edited"):
        places([run]).warning()


def test_the_committed_records_can_be_read_whichever_release_made_them(params, monkeypatch):
    monkeypatch.chdir(ROOT)
    entries = validate("policies", params["policies"], Policies, "params")
    shipped = declare(Series("policies", name, entry.method, entry) for name, entry in entries.items())
    for study, runs in (("policies", shipped), ("study", plan(params["study"])[1])):
        group = Group([Record(Path("results", study), run) for run in runs])
        assert len(group.rewards) == len(runs) and "INCOMPLETE" not in group.warning()


def test_a_partial_study_is_redrawn_as_partial_without_torch(project, monkeypatch):
    further = {"task": "gamble", "seeds": "1"}
    measures = further | {"cost": "cost", "bound": "2", "spectra": ["cvar:0.5", "cvar:0.9", "wang:1"]}
    settings, runs = plan(SMALL | {"measures": measures, "ablation": further})
    for run in (runs[0], runs[4], runs[7]):
        finish(run, risk=3.0)
    drawn = {}
    monkeypatch.setattr(figures, "save_both", lambda figure, stem: drawn.update({stem.name: figure}))
    monkeypatch.setitem(sys.modules, "torch", None)
    reports.draw(Path("new"), places(runs), settings, Publication(Study("study", settings, {}), Path()))

    assert places(runs).warning() == "INCOMPLETE: 6 of 9 runs are missing."
    assert drawn.keys() == {"curves", "outcomes", "figure4", "figure8", "ablation"}
    assert all("INCOMPLETE" in figure.get_supxlabel() for figure in drawn.values())
    legend = drawn["curves"].axes[-1].get_legend()
    assert legend.get_title().get_text() == "gamble, 1,000 steps"
    assert [text.get_text() for text in legend.get_texts()] == ["SRCPO: seed 1; 2 missing", "WCSAC-D: missing"]

    def rows(name):
        return list(csv.DictReader(Path(f"new/results/{name}.csv").read_text("utf-8").splitlines()))

    assert [(row["feasible"], row["cost_risk"], row["cost_risk_high"]) for row in rows("summary")] == [
        ("false", "3.0", "3")
    ]
    assert [(row["largest_share_of_a_limit"], row["from_all_states"]) for row in rows("methods")] == [
        ("1.5", "0.5"),
        ("", ""),
    ]
    assert [rows("measures")[0]["spectrum"], rows("ablation")[0]["state"]] == ["cvar:0.5", "augmented"]
    assert [row["cpu_minutes"] for row in rows("timing/training-time")] == ["30.0", ""]


def test_the_measures_show_the_cost_whose_spectrum_is_varied_even_below_zero(project, monkeypatch):
    measures = {"task": "gamble", "seeds": "1", "cost": "other", "bound": "2", "spectra": "cvar:0.5"}
    settings, runs = plan(SMALL | {"measures": measures})
    finish(runs[-1], risk=3.0, other_cost=True)
    drawn = {}
    monkeypatch.setattr(figures, "save_both", lambda figure, stem: drawn.update({stem.name: figure}))
    figures.draw_figures(places(runs[-1:]), settings, Path())
    trade_off, histogram = drawn["figure4"].axes
    assert [line.get_xdata()[0] for line in trade_off.lines] == [-3, -3, 0.25]
    assert histogram.patches[0].get_data().values.sum() == 1
    assert histogram.get_title().endswith("over a limit: seed 1")
    assert trade_off.get_xlim()[0] < -3 and drawn["figure8"].axes[2].get_ylim()[0] < -3


def test_one_extreme_episode_neither_squeezes_a_histogram_nor_drops_out_of_it():
    rates = np.append(np.linspace(0, 0.05, 499), 0.86)
    histogram = risk_measures({"CVaR": [Level("0.5", "CVaR 0.5", [1.0], [rates])]}, 0.025, "title").axes[1]
    shares, edges, _ = histogram.patches[0].get_data()
    assert 0.05 < edges[-1] < 0.1
    assert (shares.sum(), shares[-1]) == pytest.approx((1, 1 / 500))
    assert histogram.get_xlabel() == "cost rate; last bin up to 0.86"


def test_a_film_that_stands_still_keeps_time_with_its_neighbour(tmp_path):
    for name, greys in (("moving", (0, 80, 160, 240)), ("stuck", (0, 0, 0, 240))):
        first, *others = (Image.new("L", (60, 20), grey) for grey in greys)
        first.save(tmp_path / f"{name}.gif", save_all=True, append_images=others, duration=50)
    side_by_side({name: tmp_path / f"{name}.gif" for name in ("moving", "stuck")}, 50, tmp_path / "both.gif")
    with Image.open(tmp_path / "both.gif") as film:
        film.seek(2)
        left, right = (film.convert("L").getpixel((x, film.height - 5)) for x in (30, 90))
    assert abs(left - 160) < 10 and right < 10


def test_a_training_adds_its_time_to_that_of_earlier_attempts(tmp_path):
    from tailwise.studies.trainings.jobs import TaskSource, train

    earlier = {"processor": "abacus", "cpu_seconds": 7.0}
    (tmp_path / "timing.json").write_text(json.dumps({"attempts": [earlier]}))
    changes = {"steps": 100, "environments": 4, "segment": 25, "validation_episodes": 4}
    train(tmp_path, TaskSource(spec="gamble"), "srcpo", "default", {}, changes, 0)
    first, second = json.loads((tmp_path / "timing.json").read_text())["attempts"]
    assert first == earlier and second["cpu_seconds"] > 0
