"""The `warmup` command, and the note that other commands give when they compile."""

import pytest

from fastcluster_engine import KMeans
from fastcluster_engine.kernels.runtime import compiler
from fastcluster_engine.kernels.runtime.jit import kernel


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
