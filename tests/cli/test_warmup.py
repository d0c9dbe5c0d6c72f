"""The `warmup` command, and the note that other commands give when they compile."""

import ast
import os
import platform
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from fastcluster_engine import KMeans
from fastcluster_engine.cli import warmup
from fastcluster_engine.kernels.runtime import compiler
from fastcluster_engine.kernels.runtime.jit import kernel

ROOT = Path(__file__).parents[2]
AVX2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}
ONE_SMALL_JOB = """
from functools import partial
import numpy as np
from fastcluster_engine.blocks.hashing import digest
from fastcluster_engine.cli import main, warmup
warmup.JOBS[:] = [partial(digest, np.zeros(8))]
main()
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def python(*arguments, **variables):
    """The status of a new process, and what it printed to each stream."""
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def line(sh, people):
    """A command whose kernels are loaded, and in which the compiler is heard."""
    sh.ok(line := "kmeans people.csv -k 3 --standardize -o l.csv --backend reference")
    compiler.log.disabled = False
    return line


@pytest.fixture
def _cold(monkeypatch):
    """Each k-means fit compiles two kernels."""
    fit = KMeans.fit

    def compiling_fit(*arguments, **options):
        assert kernel(lambda: 1)() + kernel(lambda: 2)() == 3
        return fit(*arguments, **options)

    monkeypatch.setattr(KMeans, "fit", compiling_fit)


@pytest.mark.usefixtures("_cold")
def test_a_command_says_once_that_it_is_compiling_unless_it_is_quiet(sh, line):
    ran = sh.ok(f"{line} --json")
    (note,) = ran.err.splitlines()
    assert note.startswith("note: compiling")
    assert "fastcluster-engine warmup" in note
    assert "compiling" not in ran.out
    assert sh.ok(f"{line} --quiet").err == ""


def test_a_command_that_compiles_nothing_says_nothing(sh, line):
    assert sh.ok(line).err == ""


def test_warmup_fills_the_folder_that_it_names(tmp_path):
    status, out, err = python("-c", ONE_SMALL_JOB, "warmup", NUMBA_CACHE_DIR=tmp_path)
    assert (status, err) == (0, "")
    (entry,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert out.startswith("Compiled 1 ")
    assert out.endswith(f" in {entry.parent}\n")


def test_a_failed_job_is_named_and_stops_the_others(sh, monkeypatch):
    monkeypatch.setattr(warmup, "JOBS", [partial(int, "x"), partial(time.sleep, 10**6)])
    assert "the job int(x) failed with ValueError" in sh.error("warmup --processes 1")


def test_a_named_cache_that_cannot_be_written_is_an_error(tmp_path):
    (blocked := tmp_path / "file").touch()
    status, out, err = python("-m", "fastcluster_engine", "warmup", NUMBA_CACHE_DIR=blocked)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"error: cannot write the kernel cache in {blocked}")


@pytest.mark.long
@posix
def test_a_full_disk_is_an_error(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    status, out, err = python("-B", "-c", limit + ONE_SMALL_JOB, "warmup", NUMBA_CACHE_DIR=tmp_path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "cannot write the kernel cache" in err


@pytest.mark.long
def test_a_process_that_dies_is_an_error(sh, monkeypatch):
    monkeypatch.setattr(warmup, "JOBS", [partial(os._exit, 1)])
    assert "was killed" in sh.error("warmup")


@pytest.mark.long
@posix
@pytest.mark.parametrize(
    ("send", "number"), [("killpg", "SIGINT"), ("kill", "SIGTERM")], ids=["Ctrl-C", "SIGTERM"]
)
def test_an_interrupted_warmup_says_nothing_and_leaves_no_process(tmp_path, send, number):
    with subprocess.Popen(
        [sys.executable, "-m", "fastcluster_engine", "warmup", "--processes", "2", "--quiet"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        cwd=ROOT,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as command:
        while not any(tmp_path.glob("*/*")) and command.poll() is None:
            time.sleep(0.1)
        children = psutil.Process(command.pid).children()
        getattr(os, send)(command.pid, getattr(signal, number))
        assert (command.stderr.read(), command.wait()) == (b"", 130)
    assert len(children) >= 2
    alive = psutil.wait_procs(children, 10)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture(scope="module", params=[{}, AVX2], ids=["this processor", "AVX2"])
def warmed(request, tmp_path_factory):
    """The environment of a cache that `warmup` alone has filled."""
    if request.param and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("needs x86")
    variables = request.param | {"NUMBA_CACHE_DIR": tmp_path_factory.mktemp("cache")}
    assert python("-m", "fastcluster_engine", "warmup", "-q", **variables) == (0, "", "")
    return variables


def compiled_for_python():
    """The module and name of each `kernel`, and of each task that reads `load_args`."""
    for package in "fastcluster_engine", "kernels":
        for path in (ROOT / package).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            module = ".".join(part for part in parts if part != "__init__")
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.FunctionDef):
                    marks = list(map(ast.unparse, node.decorator_list))
                    if "kernel" in marks or (not marks and "load_args(" in ast.unparse(node)):
                        yield module, node.name


@pytest.mark.long
def test_warmup_compiles_every_kernel_of_the_package(warmed):
    entries = (path for path in warmed["NUMBA_CACHE_DIR"].rglob("*") if path.is_file())
    keys = b"".join(path.read_bytes()[32:].partition(b"\0")[0] for path in entries).decode()
    kernels = list(compiled_for_python())
    assert len(kernels) > 100
    assert [(m, f) for m, f in kernels if not re.search(rf"{m}', '(\S+\.)?{f}'", keys)] == []


@pytest.mark.long
def test_nothing_is_compiled_after_warmup(warmed):
    assert python("-m", "tests.cli.random_calls", "600", **warmed) == (0, "", "")
    assert python("-m", "fastcluster_engine", "warmup", **warmed)[1].startswith("Compiled 0 ")
