import sys
from pathlib import Path

from click.testing import CliRunner
from hatchling.builders.wheel import WheelBuilder

from tailwise.cli.init import command as init
from tailwise.pipeline.params import read_params

ROOT = Path(__file__).parents[2]


def test_init_never_replaces_a_file(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    result = CliRunner().invoke(init, [str(tmp_path)])
    assert "already has its own params.yaml" in str(result.exception)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("params.yaml", "mine")]


def test_a_new_project_holds_the_users_problem_alone_and_the_papers_can_be_added(tmp_path):
    assert CliRunner().invoke(init, [str(tmp_path)]).exit_code == 0
    assert list(read_params(tmp_path / "params.yaml")) == ["problems"]
    assert not (tmp_path / "workflow/studies").exists() and "reward_free" not in (tmp_path / "dvc.yaml").read_text()
    mine = "problems: {}\nStudy:   # not wanted"
    (tmp_path / "params.yaml").write_text(mine)
    assert CliRunner().invoke(init, [str(tmp_path), "--papers"]).exit_code == 0
    assert (tmp_path / "params.yaml").read_text("utf-8").startswith(mine)
    sections = read_params(ROOT / "params.yaml")
    del sections["study"]
    assert read_params(tmp_path / "params.yaml") == sections | {"problems": {}, "Study": None}
    assert (tmp_path / "workflow/studies/srcpo.smk").exists() and "reward_free" in (tmp_path / "dvc.yaml").read_text()


def test_a_project_of_the_first_release_is_told_to_upgrade_and_keeps_all_that_is_its_own(new_project):
    project = new_project((ROOT / "tests/fixtures/params-0.1.yaml").read_text("utf-8"))
    released = {
        "Snakefile": "from tailwise.pipeline.workflow import LOG, RUN, Pipeline\n",
        "workflow/reward_free.smk": "edited",
        "data/trainings.dvc": "outs: []",
    }
    own = dict.fromkeys(("examples/press.csv", ".dvc/config", "profiles/slurm/config.yaml", "data/log.csv"), "mine")
    for name, text in (released | own | {".gitignore": "secret"}).items():
        (project / name).write_text(text)
    params = (project / "params.yaml").read_bytes()
    assert "tailwise init --upgrade ." in project.sh("snakemake", fails=True)

    assert CliRunner().invoke(init, [str(project.folder), "--upgrade"]).exit_code == 0
    assert {name: (project / name).read_text() for name in own} == own
    assert (project / "params.yaml").read_bytes() == params
    assert all(
        (project / "data/retired" / name.removeprefix("data/")).read_text() == released[name] for name in released
    )
    assert (project / ".gitignore").read_text().startswith("secret\n.venv/")
    assert {job.split("/")[1] for job in project.jobs()} == {"problems", "constraints", "reward_free"}


def test_the_wheel_alone_makes_a_project_that_runs_and_reports_without_torch(new_project, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    project, site = (
        new_project((ROOT / "params.yaml").read_text("utf-8"), "--papers"),
        tmp_path / "my env/site-packages",
    )
    project.sh(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", site, wheel)
    in_checkout = project.jobs()
    for name in ("torch", "pybullet"):
        (site / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    project.env["PYTHONPATH"] = str(site)
    assert str(site) in project.sh(sys.executable, "-c", "import tailwise; print(tailwise.__file__)")
    project.sh(site / "bin/tailwise", "init", "from wheel", "--papers")

    made = project.contents("from wheel")
    assert {"from wheel/Snakefile", "from wheel/.dvc/config", "from wheel/profiles/slurm/config.yaml"} <= set(made)
    assert all((project / name.removeprefix("from wheel/")).read_bytes() == content for name, content in made.items())
    project.folder /= "from wheel"
    assert project.jobs() == in_checkout
    assert {job.split("/")[2] for job in in_checkout} >= {"explore", "transitions", "plan", "evaluate", "plot"}

    # The one study that has no kernel to compile.
    (project / "params.yaml").write_text("constraints: {spectra: {names: pow:0.5}}")
    assert project.run("snakemake", "--report", "--report-after-run") == ["constraint_reports"]
    assert "figures/constraints/spectra.png" in (project / "report.html").read_text("utf-8")
    assert "pip install" in project.sh(site / "bin/tailwise", "train", "gamble", "--out", "run", fails=True)
