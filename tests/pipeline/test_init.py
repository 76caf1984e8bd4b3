import sys
from pathlib import Path

from click.testing import CliRunner
from hatchling.builders.wheel import WheelBuilder

from tailwise.cli.init import command as init

ROOT = Path(__file__).parents[2]


def test_init_never_replaces_a_file(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    result = CliRunner().invoke(init, [str(tmp_path)])
    assert "already has its own params.yaml" in str(result.exception)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("params.yaml", "mine")]


def test_the_wheel_alone_makes_a_project_that_runs_and_reports_without_torch(new_project, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    project, site = new_project((ROOT / "params.yaml").read_text("utf-8")), tmp_path / "my env/site-packages"
    project.sh(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", site, wheel)
    in_checkout = project.jobs()
    for name in ("torch", "pybullet"):
        (site / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    project.env["PYTHONPATH"] = str(site)
    assert str(site) in project.sh(sys.executable, "-c", "import tailwise; print(tailwise.__file__)")
    project.sh(site / "bin/tailwise", "init", "from wheel")

    made = project.contents("from wheel")
    assert {"from wheel/Snakefile", "from wheel/.dvc/config", "from wheel/profiles/slurm/config.yaml"} <= set(made)
    assert all((project / name.removeprefix("from wheel/")).read_bytes() == content for name, content in made.items())
    project.folder /= "from wheel"
    assert project.jobs() == in_checkout
    assert {job.split("/")[2] for job in in_checkout} >= {"explore", "transitions", "plan", "evaluate", "plot"}

    # The one study that has no kernel to compile.
    (project / "params.yaml").write_text("constraints: {spectra: {names: pow:0.5}}")
    assert project.run("snakemake", "--report", "--report-after-run") == ["plot", "tables"]
    assert "figures/constraints/spectra.png" in (project / "report.html").read_text("utf-8")
    assert "pip install" in project.sh(site / "bin/tailwise", "train", "gamble", "--out", "run", fails=True)
