"""What goes into a job's hash, and what its process refuses."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tailwise.pipeline import fingerprint, store
from tailwise.pipeline.jobs import Study

FILES = {
    "work/__init__.py": "",
    "work/job.py": '''\
"""A job."""
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import packaging

if TYPE_CHECKING:
    import work.typed

ENTRY_POINT = "work.named:Env"
ASSET = Path(__file__).with_name("map.txt")

def run(out: Path, table: Path | None = None, load: str = "", read: str = "", earlier: Path | None = None) -> None:
    from .lazy import VALUE
    if load:
        importlib.import_module(load)
    if read:
        Path(read).read_text()
    attempt = len(list(out.iterdir()))
    (out / f"attempt-{attempt}").write_text(os.environ.get("NOISE", ""))
''',
    **{f"work/{name}.py": "VALUE = 1\n" for name in ("lazy", "named", "typed", "computed")},
    "work/map.txt": "1",
    "table.csv": "1",
    "unlisted.csv": "1",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("work").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


def job(**arguments):
    return Study("s", None, True).job("r", "x", "work.job:run", table=Path("table.csv"), **arguments)


def edit(name, old="1", new="22"):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def run(order):
    Path("order.json").write_text(json.dumps(order))
    subprocess.run([sys.executable, "-P", "-m", "tailwise.pipeline", "order.json", "log"], check=False)
    return Path("log").read_text()


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, True) for name in ("work/lazy.py", "work/named.py", "work/map.txt", "table.csv")),
        *((name, False) for name in ("work/typed.py", "work/computed.py")),
    ],
)
def test_the_hash_covers_what_the_job_can_reach(name, counts):
    before = job().folder
    edit(name)
    assert (job().folder != before) == counts


def test_the_hash_covers_library_versions_and_not_comments(monkeypatch):
    before = job().folder
    edit("work/job.py", '"""A job."""', "'Reworded.'\n\n\n# A comment.")
    assert job().folder == before
    assert list(job().call["libraries"]) == ["packaging"]
    monkeypatch.setattr(fingerprint, "library_version", lambda name: "99")
    assert job().folder != before


def test_a_module_loaded_under_a_computed_name_must_be_listed():
    assert "computed name" in run(job(load="work.computed").order)
    assert run(job(load="work.computed", imports=["work.computed"]).order).startswith("Made")


@pytest.mark.parametrize("name", ["work/lazy.py", "work/map.txt", "table.csv"])
def test_an_edit_during_the_run_is_not_stored_under_the_old_hash(name):
    planned = job()
    order = planned.order
    edit(name)
    assert f"{name} changed while the pipeline was running" in run(order)
    assert not store.is_finished(planned.folder)


@pytest.mark.parametrize("resumable", [False, True])
def test_only_a_resumable_job_sees_an_interrupted_attempt(resumable):
    planned = job(resumable=resumable)
    planned.folder.mkdir(parents=True)
    (planned.folder / "attempt-0").touch()
    (planned.folder / ".attempt-1.99.partial").touch()
    run(planned.order)
    assert list(store.read_record(planned.folder)["made"]) == ["attempt-0", "attempt-1"][: 1 + resumable]


def test_a_job_is_unfinished_again_if_its_input_is_remade_with_other_bytes(monkeypatch):
    first = job()
    second = job(earlier=first)
    run(first.order), run(second.order)
    assert job(earlier=job()).was_finished
    shutil.rmtree(first.folder)
    monkeypatch.setenv("NOISE", "other")
    run(first.order)
    assert not job(earlier=job()).was_finished


def test_a_file_of_the_project_that_is_not_in_the_hash_may_not_be_read():
    assert "unlisted.csv is read, but not named" in run(job(read="unlisted.csv").order)
    assert run(job(read="work/../table.csv").order).startswith("Made")
    assert run(job(read="work/map.txt").order).startswith("Made")


def test_an_interrupted_attempt_does_not_replace_a_retired_job():
    planned = job()
    run(planned.order)
    store.retire_job(planned.folder)
    planned.folder.mkdir()
    store.retire_job(planned.folder)
    assert run(planned.order).startswith("Took back")


def test_a_file_outside_the_project_must_be_in_the_hash_too(tmp_path):
    (outside := tmp_path / "weather.csv").write_text("1")
    os.utime(outside, (0, 0))
    assert f"{outside} is read, but not named" in run(job(read=str(outside)).order)
    assert run(job(read="/etc/hosts").order).startswith("Made")

    def listed():
        return Study("s", None, True).job("r", "x", "work.job:run", table=outside, read=str(outside))

    assert run((before := listed()).order).startswith("Made")
    edit(outside)
    assert listed().folder != before.folder


@pytest.mark.parametrize(
    "use",
    ["import tailwise\ntailwise.Model", "import tailwise as tw\ntw.Model", "from tailwise import Model as Table"],
)
def test_a_users_module_depends_only_on_the_public_names_that_it_uses(use):
    Path("work/lazy.py").write_text(f"{use}\nVALUE = 1")
    call = (planned := job()).call
    assert "tailwise.tabular.model" in call["modules"]
    assert "torch" not in call["libraries"] and "tailwise.tabular.planning" not in call["modules"]
    assert run(planned.order).startswith("Made")


def test_a_job_that_an_earlier_run_finished_meanwhile_is_not_made_again():
    order = job().order
    assert [run(order).split()[0] for _ in range(2)] == ["Made", "Found"]


def test_a_missing_library_is_named():
    Path("work/lazy.py").write_text("import no_such_library")
    assert run(job().order) == "Error: This job needs no_such_library, which is not installed.\n"


def test_needs_are_not_hashed():
    assert job(needs={"threads": 8}).folder == job().folder
