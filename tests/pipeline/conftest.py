import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import tailwise
from tailwise.cli.init import command as init

COMMANDS = {"snakemake": ["snakemake"], "dvc": ["dvc", "repro"]}


class Project:
    """A project folder, driven through the same commands as a user's."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "SNAKEMAKE"))}
        self.env |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DVC_NO_ANALYTICS": "1",
            "DVC_SITE_CACHE_DIR": str(folder.with_name(f"{folder.name} dvc")),
            **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
        }

    def __truediv__(self, name):
        return self.folder / name

    def sh(self, *command, fails=False):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
        )
        assert bool(done.returncode) == fails, done.stdout[-5000:]
        return done.stdout

    def run(self, tool="snakemake", *options, fails=False):
        """The rule of each job that was computed, sorted. What was printed is kept in `output`."""
        shutil.rmtree(self / "logs", ignore_errors=True)
        self.output = self.sh(*COMMANDS[tool], *options, fails=fails)
        made = [re.match(r"Made data/\w+/(\w+)/", log.read_text("utf-8")) for log in (self / "logs").rglob("*.log")]
        return sorted(found[1] for found in made if found)

    def start(self, tool):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(COMMANDS[tool], cwd=self.folder, env=self.env, start_new_session=True, **quiet)

    def jobs(self):
        """The folder of each job, without running any."""
        self.sh("snakemake", "list_jobs")
        return {line for file in (self / "data/jobs").iterdir() for line in file.read_text().splitlines()[:-1]}

    def edit(self, name, old, new):
        text = (self / name).read_text("utf-8")
        assert old in text
        (self / name).write_text(text.replace(old, new, 1), "utf-8")

    def contents(self, *folders):
        files = [path for folder in folders or ("results", "figures") for path in (self / folder).rglob("*")]
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in files if path.is_file()}

    def commit(self):
        self.sh("git", "add", "--all")
        self.sh("git", "-c", "commit.gpgsign=false", "commit", "--message", "Record a run")

    def changes(self):
        return self.sh("git", "status", "--porcelain")

    def copy(self, folder):
        return Project(shutil.copytree(self.folder, folder))

    def clone(self, folder):
        self.sh("git", "clone", "--quiet", ".", str(folder))
        return Project(folder)

    def own_code(self):
        """Run from a copy of the package, which is returned for editing. Compiled kernels are copied with it."""
        code = self.folder.with_name(f"{self.folder.name} code")
        self.env["PYTHONPATH"] = str(code)
        return shutil.copytree(Path(tailwise.__file__).parent, code / "tailwise")


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    def make(params, *options):
        project = Project(tmp_path_factory.mktemp("projects") / "my project")
        assert CliRunner().invoke(init, [str(project.folder), *options]).exit_code == 0
        (project / "params.yaml").write_text(params, "utf-8")
        return project

    return make
