import os
import subprocess
import sys

import numpy as np
import pytest

from tailwise import checks
from tailwise.compiled import kernel
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.storage import atomic_path, check_writable, read_archive, write_archive

KERNEL = """
import sys
import numpy as np
from tailwise import checks
from tailwise.compiled import kernel

@kernel
def total(values):
    return values.copy().sum()

print(total(np.arange(4, dtype=sys.argv[1])), len(total.stats.cache_hits), "numba.misc.cffiimpl" in sys.modules)
"""


def test_a_cached_kernel_loads_without_the_compiler_and_never_from_another_kernels_file(tmp_path):
    def run(dtype):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, script, dtype], env=environment, text=True).split()

    (script := tmp_path / "script.py").write_text(KERNEL)
    assert run("int64") == ["6", "0", "True"]
    assert run("int64") == ["6", "1", "False"]
    assert run("float64") == ["6.0", "0", "True"]
    # What two jobs leave behind when they compile at once and take the same number.
    for_integers, for_floats = sorted(tmp_path.rglob("script.total*.nbc"))
    for_integers.write_bytes(for_floats.read_bytes())
    assert run("int64") == ["6", "0", "True"]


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
