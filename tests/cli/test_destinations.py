"""An output that could not be written is refused before any work, and no file is touched."""

import os
import stat
import sys
from pathlib import Path

import pytest

windows = pytest.mark.skipif(sys.platform != "win32", reason="Windows's rules")
posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX's rules")
OUTPUTS = [
    *(f"kmeans t.csv -k 2 {option}" for option in ("--output", "--centers", "--report", "--save")),
    *(f"{command} t.csv -k 2 --save" for command in ("gmm", "hierarchy")),
    *(f"{command} t.csv --report" for command in ("pca", "choose-k", "evaluate --labels x")),
    "predict m.npz t.csv --output",
    "demo --output",
]


@pytest.fixture
def refusal(sh):
    """Runs a command whose input is empty, and so would be refused if it were read."""
    sh.write("t.csv", "")
    sh.write("old.csv", "precious")

    def run(line):
        ran = sh(line)
        assert (ran.status, ran.out) == (2, "")
        assert (sorted(os.listdir()), Path("old.csv").read_text()) == (
            ["old.csv", "t.csv"],
            "precious",
        )
        return ran.err

    return run


@pytest.mark.parametrize("line", OUTPUTS)
def test_every_output_needs_its_folder(refusal, line):
    said = refusal(f"{line} absent/new.csv")
    assert f"{line.split()[-1]} cannot write {Path('absent/new.csv')}: its folder is" in said


def test_the_check_of_good_outputs_neither_makes_nor_empties_them(refusal):
    assert "cannot write" not in refusal("kmeans t.csv -k 2 -o old.csv --save new.npz")


@windows
@pytest.mark.parametrize("line", OUTPUTS)
def test_a_file_that_is_open_elsewhere_is_refused(refusal, line):
    with open("old.csv"):  # Like Excel, it lets others read the file but not replace it.
        assert "has it open" in refusal(f"{line} old.csv")


@windows
def test_a_read_only_file_is_refused(refusal):
    os.chmod("old.csv", stat.S_IREAD)
    assert "it is read-only" in refusal("kmeans t.csv -k 2 -o old.csv")


@posix
def test_another_users_file_in_a_sticky_folder_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert "cannot write" not in refusal("kmeans t.csv -k 2 -o old.csv")
    os.chmod(".", 0o700 | stat.S_ISVTX)
    assert "another user" in refusal("kmeans t.csv -k 2 -o old.csv")
    assert "cannot write" not in refusal("kmeans t.csv -k 2 -o new.csv")
