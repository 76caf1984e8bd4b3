"""What Snakemake and DVC recompute, and what they do not, on a tiny configuration."""

import json
import os
import shutil
import signal
import time

import pytest

from tailwise.pipeline import store

TINY = """\
problems:
  press:
    problem: examples/press.csv
    horizon: 4
    discount: 1
    taus: [0.25]
    rewards:
      output: examples/press.csv
    explore:
      transitions: 2000
"""
EVERY_RULE = ["evaluate", "explore", "plan", "plot", "tables", "transitions"]
FROM_PLAN_ON = ["evaluate", "plan", "plot", "tables"]
MADE = ("results", "figures", "data/.dvc-outputs")
METRICS = "results/problems/metrics.json"

both_tools = pytest.mark.parametrize("tool", ["snakemake", "dvc"])


@pytest.fixture(scope="module")
def base(new_project):
    """Run on two cores, committed, and pushed to a local remote. Tests work on copies."""
    project = new_project(TINY)
    project.edit("profiles/default/config.yaml", "cores: all", "cores: 2")
    project.sh("dvc", "remote", "add", "--default", "local", str(project.folder.with_name("remote")))
    assert project.run("dvc") == EVERY_RULE
    project.commit()
    project.sh("dvc", "push")
    return project


@pytest.fixture
def project(base, tmp_path):
    return base.copy(tmp_path / "copy")


@pytest.fixture
def clone(base, tmp_path):
    return base.clone(tmp_path / "clone")


def estimate(project, root="."):
    return json.loads((project / root / METRICS).read_text())["press"]["output"]["tau_0_25"]["estimate"]


@both_tools
def test_a_second_run_touched_files_and_an_edited_docstring_recompute_nothing(project, tool):
    code = project.own_code()
    project.edit(code / "tabular/dataset.py", '"""', '# A comment.\n"""Reworded. ')
    project.edit("params.yaml", "horizon: 4", "horizon:   4  # steps")
    for path in [
        project / "examples/press.csv",
        project / "Snakefile",
        *(project / "data/problems/explore").rglob("*"),
    ]:
        path.touch()
    assert project.run(tool) == []
    assert {"snakemake": "Nothing to be done", "dvc": "'study@problems' didn't change"}[tool] in project.output
    assert project.changes().split() == ["M", "params.yaml"]


@pytest.mark.parametrize(
    ("tool", "old", "new", "added"),
    [
        ("snakemake", "[0.25]", "[0.25, 1]", "output/policy-tau-1.0.npz"),
        ("dvc", "rewards:", "rewards:\n      other: {table: examples/press.csv, column: cost_damage}", "other"),
    ],
)
def test_one_more_tau_or_reward_explores_nothing_and_leaves_nothing_once_removed(base, project, tool, old, new, added):
    project.edit("params.yaml", old, new)
    assert project.run(tool) == FROM_PLAN_ON
    assert (project / "results/problems/press" / added).exists()

    project.edit("params.yaml", new, old)
    assert project.run(tool) == []
    assert not (project / "results/problems/press" / added).exists()
    assert project.contents(*MADE) == base.contents(*MADE)
    assert project.changes() == ""


@both_tools
def test_a_pulled_clone_recomputes_only_what_a_change_reaches_also_after_a_checkout(base, clone, tool):
    clone.sh("dvc", "pull")
    assert clone.run(tool) == []
    assert clone.changes() == ""

    clone.edit("params.yaml", "discount: 1", "discount: 0.5")
    assert clone.run(tool) == FROM_PLAN_ON
    assert estimate(clone) < 0.7 * estimate(base)
    clone.commit()

    clone.sh("git", "checkout", "--quiet", "HEAD~1")
    clone.sh("dvc", "checkout", "--force")
    assert clone.contents() == base.contents()
    clone.edit(clone.own_code() / "plots/returns.py", " of an episode", " of one episode")
    assert clone.run(tool) == ["plot"]
    changed = [name for name, content in clone.contents().items() if content != base.contents()[name]]
    assert sorted(changed) == [f"figures/problems/press/output/returns.{kind}" for kind in ("pdf", "png")]


def test_each_change_reaches_its_dependants_and_nothing_else(project):
    code, before = project.own_code(), project.jobs()

    def reached(name, old, new):
        original = (project / name).read_bytes()
        project.edit(name, old, new)
        changed = sorted(job.split("/")[2] for job in project.jobs() - before)
        (project / name).write_bytes(original)
        return changed

    def reached_by(module):
        return reached(code / module, "\nfrom ", "\nEDITED = True\nfrom ")

    assert reached_by("tabular/planning/backward.py") == FROM_PLAN_ON
    assert reached_by("tabular/readers/table.py") == EVERY_RULE  # imported only inside a function
    assert reached_by("tasks/hazard_grid.py") == []
    command = 'call("tailwise.studies.problems.figures:run")'
    assert reached("workflow/problems.smk", command, f'"MPLBACKEND=cairo " + {command}') == ["plot"]
    assert reached("examples/press.csv", "0.9,1,0\nnew,gentle,worn,0.1", "0.8,1,0\nnew,gentle,worn,0.2") == EVERY_RULE


@both_tools
def test_a_clone_without_the_cache_survives_kill_9_and_rebuilds_the_same_bytes_on_one_core(base, clone, tool):
    clone.edit("profiles/default/config.yaml", "cores: 2", "cores: 1")
    running, deadline = clone.start(tool), time.monotonic() + 600
    # The lock appears when the job's process has begun its work.
    while not any(clone.folder.glob(".snakemake/tailwise/locks/problems-plan-*")):
        assert running.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    os.killpg(running.pid, signal.SIGKILL)
    running.wait()

    assert clone.run(tool) == FROM_PLAN_ON
    assert clone.contents(*MADE) == base.contents(*MADE)
    assert clone.changes().split() == ["M", "profiles/default/config.yaml"]


def test_other_parameters_on_the_command_line_leave_the_tracked_results_alone(base, project):
    assert project.run("snakemake", "--config", "problems={press: {discount: 5e-1}}") == FROM_PLAN_ON
    (scratch,) = (project / "scratch").iterdir()
    assert estimate(project, scratch) < 0.7 * estimate(base)
    assert project.changes() == ""

    (project / "other.yaml").write_text("Problems: {press: {Discount: 0.5}}")
    assert project.run("snakemake", "--configfile", "other.yaml") == []
    assert [estimate(project, folder) for folder in (project / "scratch").iterdir()] == [estimate(project, scratch)] * 2

    assert project.run("dvc") == []
    assert project.changes().split() == ["??", "other.yaml"]


def test_a_dvc_experiment_shows_its_metrics_and_params_and_loses_nothing_that_dvc_has_not_recorded(base, project):
    project.edit("params.yaml", "problems:\n", "problems:\n  new: {problem: examples/press.csv, horizon: 2, taus: 1}\n")
    assert project.run() == FROM_PLAN_ON
    (project / "data/constraints/note.txt").write_text("mine")
    finished = project.contents("data/problems/plan", "data/constraints")
    shutil.rmtree(project / "logs")
    project.sh("dvc", "exp", "run", "-S", "problems.press.discount=0.5")
    assert not list(project.folder.glob("logs/problems/new-*"))
    assert all(finished[name] == (project / name).read_bytes() for name in finished if "/press-" not in name)
    assert estimate(project) < 0.7 * estimate(base)
    shown = json.loads(project.sh("dvc", "metrics", "show", "--json"))[""]["data"][METRICS]["data"]
    assert shown["press"]["output"]["tau_0_25"]["estimate"] == estimate(project)
    change = json.loads(project.sh("dvc", "params", "diff", "--json"))["params.yaml"]["problems.press.discount"]
    assert (change["old"], change["new"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("tool", "old", "new", "message"),
    [
        ("dvc", "[0.25]", "[0.25, 1.5]", "problems.press.taus: tau"),
        (
            "snakemake",
            "transitions: 2000",
            "{stop: certified, epsilon: 0.1, max_transitions: 50}",
            "data so far are in",
        ),
        ("snakemake", "horizon", "horizn", "problems.press: unknown key 'horizn'. Did you mean 'horizon'?"),
        ("snakemake", "problems", "problem", "unknown key 'problem'. Did you mean 'problems'?"),
        ("snakemake", "horizon: 4", "horizon: 4\n    start: mew", "The start 'mew' is not a state."),
    ],
)
def test_a_fault_in_the_parameters_gets_one_message_and_leaves_results_whole(base, project, tool, old, new, message):
    project.edit("params.yaml", old, new)
    assert project.run(tool, fails=True) == []
    assert project.output.count(message) == 1
    assert "Traceback" not in project.output
    assert base.contents("results", "figures", "data").items() <= project.contents("results", "figures", "data").items()
    assert project.changes().split() == ["M", "params.yaml"]


def test_a_truncated_dataset_is_named_and_a_deleted_one_or_an_edited_report_is_put_right(base, project):
    (dataset,) = (project / "data/problems/explore").rglob("*.npz")
    dataset.write_bytes(dataset.read_bytes()[:200])
    assert project.run(fails=True) == []
    assert f"{dataset.name} is truncated" in project.output
    assert project.changes() == ""

    dataset.unlink()
    (project / METRICS).write_text("{}")
    (project / "results/problems/notes.txt").write_text("mine")
    assert "explore" in project.run()
    assert project.contents() == base.contents()
    assert (project / "data/retired/results/problems/notes.txt").read_text() == "mine"


def test_one_report_is_never_called_up_to_date(project):
    project.edit("params.yaml", "discount: 1", "discount: 0.5")
    project.run("snakemake", METRICS, fails=True)
    assert "a study at a time" in project.output


def test_dvc_does_not_trust_a_lock_file_that_pairs_old_jobs_with_new_reports(base, project):
    """The parameters are edited while `dvc repro` is between its stages, and the edit is then undone."""
    project.edit("params.yaml", "discount: 1", "discount: 0.5")
    project.run("dvc", "--single-item", "--force", "study@problems")
    assert estimate(project) < 0.7 * estimate(base)
    project.edit("params.yaml", "discount: 0.5", "discount: 1")
    assert project.run("dvc") == []
    assert project.contents() == base.contents()
    assert project.changes() == ""


def test_a_second_run_of_a_study_is_refused_but_a_dry_run_is_not(base, project, monkeypatch):
    project.edit("params.yaml", "discount: 1", "discount: 0.5")
    monkeypatch.chdir(project.folder)
    with store.locked(store.DATA / "problems"):
        project.run("snakemake", "--dry-run")
        assert project.run(fails=True) == []
    assert "Another run is at work on the study problems" in project.output
    assert "Traceback" not in project.output
    assert project.contents() == base.contents()


def test_a_users_own_files_are_never_lost(project):
    mine = ["data/raw/may.csv", "data/june.npz", "logs/may.csv", "data/problems/raw/run-202401311200/may.csv"]
    for name in mine:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("mine")
    for text in ("first", "second"):
        (project / "results/problems/notes.txt").write_text(text)
        project.sh("snakemake", "problems")
    assert sorted(project.contents("data/retired").values()) == [b"first", b"second"]
    assert all((project / name).exists() for name in mine)
    assert set(project.sh("git", "ls-files", "--others", "--exclude-standard").split()) == set(mine[:3])


@pytest.mark.parametrize("folder", ["results", "data"])
def test_an_input_among_the_outputs_is_refused_and_stays(project, folder):
    table = (project / "examples/press.csv").rename(project / folder / "problems/press.csv")
    (project / "params.yaml").write_text(TINY.replace("examples", f"{folder}/problems"))
    project.run(fails=True)
    assert f"{folder}/problems/ belongs to the pipeline" in project.output
    assert table.exists()


def test_a_local_run_leaves_no_timers_to_wake_the_scheduler(new_project):
    project = new_project("{}")
    rule = 'rule idle:\n    output: touch("idle.txt")\n\n'
    hook = "onsuccess:\n    import threading\n    print(*map(type, threading.enumerate()))\n\n"
    project.edit("Snakefile", "onerror:", f"{rule}{hook}onerror:")
    threads = project.sh("snakemake", "idle")
    assert "MainThread" in threads and "Timer" not in threads
    assert "Timer" in project.sh("snakemake", "idle", "--forceall", "--max-jobs-per-timespan", "5/1s")
