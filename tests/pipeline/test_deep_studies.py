"""The studies `policies` and `study`, through Snakemake, on tiny real runs."""

import csv
import json
import re
import shutil
import zipfile

import pytest

pytest.importorskip("torch")

PARAMS = """
policies:
  gamble: {seeds: 1, episodes: 40, settings: {steps: 2e3, environments: 50, validation_episodes: 50}}
study:
  methods: [srcpo, cppo]
  by_method:
    srcpo: {settings: {validation_episodes: 50, environments: 50}}
    cppo: {settings: {validation_episodes: 50, environments: 50}}
  tasks:
    gamble: {steps: "2,000", seeds: [1, 2], episodes: 40}
  animation: {task: gamble, methods: [srcpo, cppo], seed: 1}
"""
OWN_ENVIRONMENT = """
import gymnasium
import numpy as np


class Push(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, price):
        self.price = price

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), False, False, {"cost": self.price * self.np_random.random()}


gymnasium.register("Push-v0", Push, max_episode_steps=4)
"""


def run(project, *options, runs="", fails=False):
    project.env["RUNS"] = runs
    return project.run("snakemake", *options, fails=fails)


def table(project, name):
    return list(csv.DictReader((project / f"results/study/{name}.csv").read_text("utf-8").splitlines()))


@pytest.fixture(scope="module")
def trained(new_project):
    """A study of which the first seed has been run."""
    project = new_project(PARAMS, "--papers")
    assert run(project, "study", runs="seed-1") == ["srcpo_eval"] * 2 + ["srcpo_train"] * 2
    return project


@pytest.fixture
def clone(trained, tmp_path):
    """What git holds of it."""
    project = trained.copy(tmp_path / "clone")
    for folder in ("data/trainings", ".snakemake"):
        shutil.rmtree(project / folder)
    return project


def test_part_of_the_study_is_reported_as_a_part(trained):
    assert "Missing: methods/gamble/cppo, seed-2" in trained.output
    assert [(row["method"], row["seed"], row["steps"]) for row in table(trained, "summary")] == [
        ("srcpo", "1", "2000"),
        ("cppo", "1", "2000"),
    ]
    assert "INCOMPLETE: 2 of 4" in (trained / "results/study/claims.md").read_text("utf-8")
    assert {row["layers"] for row in table(trained, "networks") if row["method"] == "SRCPO"} == {
        "4–16–16–1",
        "4–32–32–16",
    }
    assert all(float(row["cpu_minutes"]) > 0 and row["processor"] for row in table(trained, "timing/training-time"))
    assert (trained / "figures/study/animation.gif").exists()


def test_policies_share_the_studys_run_and_only_their_own_stage_starts_them(trained, tmp_path):
    project = trained.copy(tmp_path / "copy")
    assert "srcpo" not in project.sh("snakemake", "--dry-run", "--forceall")
    assert project.run("dvc", "training/dvc.yaml") == []
    assert list(project.folder.glob("data/.dvc-outputs/trainings/srcpo_train/*/checkpoint.npz"))
    shipped = json.loads((project / "results/policies/metrics.json").read_text())["gamble"]["seed 1"]
    assert shipped["reward"] == float(table(project, "summary")[0]["reward"])
    recorded = project / "results/study/runs/methods/gamble/srcpo/seed-1/policy.npz"
    assert (project / "results/policies/gamble/policy.npz").read_bytes() == recorded.read_bytes()


def test_a_clone_redraws_the_same_bytes_and_trains_nothing_that_is_recorded(trained, clone):
    shutil.rmtree(clone / "figures/study")
    (clone / "results/study/summary.csv").unlink()
    assert run(clone, "study", runs="seed-1") == []
    assert clone.contents() == trained.contents()


def test_the_methods_share_one_copy_of_the_code_without_what_no_training_imports(trained):
    (copy,) = (trained / "results/study/code").iterdir()
    with zipfile.ZipFile(copy) as archive:
        names = archive.namelist()
    assert {"tailwise/deep/methods/cppo.py", "tailwise/risk/__init__.py", "tailwise/tabular/names.py"} <= set(names)
    assert not [name for name in names if name.startswith(("tailwise/cli/", "tailwise/tabular/planning/"))]


def statuses(project):
    return [row["status"] for row in table(project, "summary")]


def test_a_run_trained_again_from_nothing_has_the_recorded_bytes_and_is_current_again(clone):
    clone.edit(clone.own_code() / "errors.py", "\nclass ", "\nHARMLESS = 1\nclass ")
    assert run(clone, "retrain", runs="methods/gamble/srcpo/seed-1") == ["srcpo_eval", "srcpo_train"]
    assert "the same bytes in checkpoint.npz, curve.csv, episodes.csv, evaluation.json, policy.npz" in clone.output
    clone.env["RUNS"] = "methods seed-1"
    assert "miniature       1" in re.sub(" {7,}", " " * 7, clone.sh("snakemake", "verify", "--dry-run"))


def test_verify_leaves_a_run_current_after_a_harmless_edit_and_stale_after_a_changed_learning_rate(trained, clone):
    code = clone.own_code()
    clone.edit(code / "errors.py", "\nclass ", "\nHARMLESS = 1\nclass ")
    assert run(clone, "verify", runs="srcpo") == ["miniature"]
    assert statuses(clone) == ["current", "unverified"]
    assert "Unverified: methods/gamble/cppo, seed-1; changed since it was made: code (tailwise.errors)" in clone.output
    assert "UNVERIFIED: 1 of 4" in (clone / "results/study/claims.md").read_text("utf-8")
    clone.env["RUNS"] = "seed-1"
    assert "srcpo_train" not in clone.sh("snakemake", "study", "--dry-run")

    settings = code / "deep/settings.py"
    settings.write_text(re.sub(r"(critic_rate: \w+ = Field\()", r"\g<1>2 * ", settings.read_text("utf-8")), "utf-8")
    assert run(clone, "verify", runs="srcpo") == ["miniature"]
    assert statuses(clone) == ["stale", "unverified"]
    assert "the policy's weights" in table(clone, "status")[0]["changed"] or "curve.csv" in clone.output
    clone.env["RUNS"] = "seed-1"
    assert "srcpo_train" in clone.sh("snakemake", "study", "--dry-run")


def test_a_users_environment_is_trained_and_hashed(new_project):
    settings = "{steps: 200, environments: 4, segment: 25, validation_episodes: 8, critic_steps: 2}"
    project = new_project(
        "policies:\n  mine:\n    task: gym:push:Push-v0\n    env_args: {price: 0.5}\n    method: SDAC\n"
        f"    limits: {{cost: [cvar:0.75, 5]}}\n    episodes: 10\n    settings: {settings}\n"
    )
    (project / "push.py").write_text(OWN_ENVIRONMENT)
    run(project, "policies")
    assert (
        0.5 < json.loads((project / "results/policies/metrics.json").read_text())["mine"]["seed 0"]["cost"]["risk"] < 2
    )
    assert (project / "results/policies/mine/policy.npz").exists()
    project.edit("push.py", "self.price *", "2 * self.price *")
    assert "srcpo_train" in project.sh("snakemake", "policies", "--dry-run")


def test_earlier_code_finds_a_users_environment(tmp_path, monkeypatch):
    from tailwise.studies.trainings import jobs

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "pushed.py").write_text(OWN_ENVIRONMENT.replace("Push-v0", "Pushed-v0"))
    jobs._copy_code(tmp_path / "code.zip")
    source = {"spec": "gym:pushed:Pushed-v0", "env_args": {"price": 0.5}, "limits": ["cost cvar:0.75 5"]}
    small = {"source": source, "method": "srcpo", "preset": "default", "common": {}, "changes": {"critic_steps": 1}}
    jobs.miniature(tmp_path, small, "code.zip")
    assert json.loads((tmp_path / "differences.json").read_text()) == []


@pytest.mark.parametrize("target", ["study", "trainings"])
def test_a_study_is_not_trained_before_its_tuning(clone, target):
    tuning = "{trials: 1, seeds: 9, tasks: {gamble: {}}, candidates: {srcpo: {width: 8}, cppo: {width: 8}}}"
    clone.edit("params.yaml", "\nstudy:", f"\ntuning: {tuning}\nstudy:")
    assert run(clone, target, fails=True) == []
    assert "Run `snakemake tuning` first" in clone.output
