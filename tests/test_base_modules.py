import os
import subprocess
import sys

import filelock
import numpy as np
import pytest

from tailwise import checks
from tailwise.compiled import kernel
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.storage import atomic_path, check_writable, read_archive, write_archive

KERNEL = """
import sys
import numpy as np
from numba.core import event
from tailwise.compiled import kernel

@kernel
def total(values):
    return values.copy().sum()

class Pause(event.Listener):
    def on_start(self, _):
        print("compiling", flush=True)
        sys.stdin.read()

    def on_end(self, _):
        pass

event.register("numba:compile", Pause())
print(total(np.arange(4, dtype=sys.argv[1])), len(total.stats.cache_hits))
"""


def test_no_other_process_can_use_the_cache_while_a_kernel_compiles(tmp_path):
    (script := tmp_path / "script.py").write_text(KERNEL)
    command, environment = [sys.executable, script, "int64"], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "compiling\n"
        (lock,) = tmp_path.rglob("kernels.lock")
        with pytest.raises(filelock.Timeout):
            filelock.FileLock(lock).acquire(timeout=0)
        assert job.communicate()[0].split()[-2:] == ["6", "0"]
    assert subprocess.check_output(command, env=environment, text=True).split() == ["6", "1"]


def test_a_kernel_runs_where_it_cannot_be_cached():
    assert kernel(eval("lambda x: x + 1"))(1) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_memory_cap_of_a_cluster_job_is_seen(tmp_path, monkeypatch, line, file):
    (tmp_path / "own").write_text(f"3:cpuset:/\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(checks, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(checks, "_GROUP_ROOT", tmp_path)
    with pytest.raises(TooLargeError, match=r"0\.00 GB is free"):
        checks.require_memory(5e7, "This", "")


def test_a_path_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TailwiseError, match="not a folder that you may write to"):
        check_writable(tmp_path / "file" / "deeper" / "out", overwrite=True)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TailwiseError, match="a pipe"):
        check_writable(tmp_path / "pipe", overwrite=True)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(TailwiseError, match="already exists"), atomic_path(tmp_path / "a", overwrite=False) as scratch:
        scratch.write_text("second")
        (tmp_path / "a").write_text("first")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_archives_hold_no_date_and_numpy_reads_them(tmp_path):
    path, arrays = tmp_path / "a", {"table": np.arange(6).reshape(2, 3).T, "one": np.float32(2)}
    write_archive(path, "thing", 1, {"size": 2}, arrays, overwrite=False)
    with read_archive(path, "thing", 1) as (header, read), np.load(path) as plain:
        assert header["size"] == 2 and {member.date_time[0] for member in plain.zip.infolist()} == {1980}
        for name, array in arrays.items():
            np.testing.assert_array_equal(read[name], array, strict=True)
