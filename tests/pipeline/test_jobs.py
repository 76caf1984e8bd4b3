"""What goes into a job's key, and what its process notes and refuses."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tailwise.pipeline import fingerprint, opened, store
from tailwise.pipeline.jobs import Command, Study
from tailwise.studies.source import Source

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

def run(out: Path, table: Path, load: str = "", read: str = "", write: str = "", earlier: Path | None = None) -> None:
    from .lazy import VALUE
    if load:
        importlib.import_module(load)
    try:
        (out / "read").write_text(Path(read).read_text())
    except OSError:
        pass
    if write:
        Path(write).write_text(str(os.getpid()))
    attempt = len(list(out.glob("attempt-*")))
    (out / f"attempt-{attempt}").write_text(os.environ.get("noise".upper(), ""))
    if "stop".upper() in os.environ:
        os._exit(1)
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
    return Study("s", None, {"r": Command("work.job:run")}).job("r", "x", table=Path("table.csv"), **arguments)


def edit(name, old="1", new="22"):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def run(order):
    Path("order.json").write_text(json.dumps(order))
    subprocess.run([sys.executable, "-P", "-m", "tailwise.pipeline", "work.job:run", "order.json", "log"])
    return Path("log").read_text() if Path("log").exists() else ""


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


@pytest.mark.parametrize("name", ["work/computed.py", "unlisted.csv", ".hidden/pay.json", "../weather.csv"])
def test_a_file_or_module_under_a_computed_name_is_noted_and_never_refused(name):
    store.write_bytes(Path(name), b"VALUE = 1\n")
    os.utime(name, (0, 0))
    given = {"load": "work.computed"} if name.endswith(".py") else {"read": name}
    assert run(job(**given).order).startswith("Made")
    assert job(**given).was_finished
    edit(name)
    assert not job(**given).was_finished


@pytest.mark.parametrize(("version", "counts"), [("99", True), (fingerprint.ABSENT, False)])
def test_a_compiled_library_that_the_code_does_not_name_counts_by_its_version(version, counts, monkeypatch):
    # Jinja is plain Python, and imports the compiled MarkupSafe.
    assert run((planned := job(load="jinja2")).order).startswith("Made")
    assert opened.read(planned.folder) == {"library:markupsafe": importlib.metadata.version("markupsafe")}
    assert job(load="jinja2").was_finished
    monkeypatch.setattr(opened, "library_version", lambda name: version)
    assert job(load="jinja2").was_finished != counts


def test_a_file_that_was_looked_for_counts_once_it_exists_but_not_one_that_the_job_writes():
    for given in ({"read": "later.csv"}, {"read": "count.txt", "write": "count.txt"}):
        run(job(**given).order)
        assert job(**given).was_finished
        Path(given["read"]).write_text("7")
        assert job(**given).was_finished == ("write" in given)


def test_a_checkpoint_is_not_resumed_once_a_file_that_it_read_has_changed(monkeypatch):
    planned = job(read="unlisted.csv", resumable=True)
    with monkeypatch.context() as interrupted:
        interrupted.setenv("STOP", "")
        run(planned.order)
    edit("unlisted.csv")
    run(planned.order)
    assert [path.name for path in planned.folder.glob("attempt-*")] == ["attempt-0"]
    assert (planned.folder / "read").read_text() == "22" and list(store.RETIRED.rglob("attempt-0"))


@pytest.mark.parametrize("name", ["work/lazy.py", "table.csv"])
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


def test_an_interrupted_attempt_does_not_replace_a_retired_job():
    planned = job()
    run(planned.order)
    store.retire_job(planned.folder)
    planned.folder.mkdir()
    store.retire_job(planned.folder)
    assert job().was_finished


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


ENVIRONMENT = """
import os, subprocess, gymnasium, numpy
print("What the user prints is no part of a key:", os.getpid())

def hidden():
    return float(subprocess.check_output(["cat", "pay" + ".txt"]))

class Env(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.pay = {attribute}
        with open("visits.log", "a") as log:
            log.write("made")

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        if action == 99:  # no trial gets here
            return 0, {rare}, True, False, {{}}
        return {observation}, {reward}, False, False, {{"took": numpy.random.default_rng().random()}}

gymnasium.register("Env-v0", Env)
"""


@pytest.mark.parametrize(
    "parts",
    [
        {"reward": "PAY", "attribute": "globals().update(PAY=hidden())"},
        {"attribute": "hidden()", "observation": "int(numpy.random.default_rng().integers(2))"},
        {"rare": "float(os.environ['PAY'])"},
        {"rare": "float(subprocess.check_output(['cat', 'pay.txt']))"},
    ],
    ids=["in its steps", "in an attribute, though it ignores its seed", "a variable", "a file that a program reads"],
)
def test_the_key_of_an_environment_follows_a_number_from_anywhere_and_nothing_else(parts, monkeypatch):
    Path("mine.py").write_text(
        ENVIRONMENT.format(**dict.fromkeys(("attribute", "rare", "observation", "reward"), 0) | parts)
    )
    monkeypatch.setattr(Source, "AS_TABLE", False)

    def key(pay):
        Path("pay.txt").write_text(pay)
        monkeypatch.setenv("PAY", pay)
        return job(source=Source(spec="gym:mine:Env-v0")).folder

    assert key("1") == key("1") != key("7")
