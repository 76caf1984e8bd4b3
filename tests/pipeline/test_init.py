import sys
import zipfile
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


def test_the_wheel_alone_makes_the_same_project_and_its_default_run_has_the_five_rules(new_project, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    project = new_project((ROOT / "params.yaml").read_text("utf-8"))
    project.env["PYTHONPATH"] = str(tmp_path / "site")
    project.sh(sys.executable, "-c", "from tailwise.cli import main; main()", "init", "from wheel")

    made = project.contents("from wheel")
    assert {"from wheel/Snakefile", "from wheel/.dvc/config", "from wheel/profiles/default/config.yaml"} <= set(made)
    assert all((project / name.removeprefix("from wheel/")).read_bytes() == content for name, content in made.items())
    project.folder /= "from wheel"
    assert {job.split("/")[2] for job in project.jobs()} >= {"explore", "transitions", "plan", "evaluate", "plot"}
