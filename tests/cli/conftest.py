import csv
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastcluster_engine.cli.app import run
from fastcluster_engine.kernels.runtime import compiler


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str


class Shell:
    """Runs commands in this process, in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line):
        status = run(shlex.split(line))
        return Ran(status, *self._capsys.readouterr())

    def ok(self, line):
        ran = self(line)
        assert ran.status == 0, ran.err
        return ran

    def json(self, line):
        return json.loads(self.ok(f"{line} --json").out, parse_constant=pytest.fail)

    def error(self, line):
        """The one line that a refused command prints, apart from notes."""
        ran = self(f"{line} --quiet")
        assert (ran.status, ran.out) == (2, "")
        (message,) = ran.err.splitlines()
        return message

    @staticmethod
    def write(name, text, encoding="utf-8"):
        Path(name).write_bytes(text.encode(encoding))

    @staticmethod
    def cells(name):
        with open(name, newline="", encoding="utf-8") as file:
            return list(csv.reader(file))


@pytest.fixture
def sh(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        compiler.log, "disabled", True
    )  # What is said must not depend on the cache.
    return Shell(capsys)


@pytest.fixture
def people(sh):
    """Three clear groups, in people.csv and people.parquet. The numbers are also in people.npy."""
    rng = np.random.default_rng(0)
    group = np.arange(300) % 3
    means = np.array([[25, 30_000, 1], [40, 90_000, 5], [65, 50_000, 9]])
    numbers = (means[group] + rng.normal(size=(300, 3)) * [2, 3000, 0.4]).round(3)
    frame = pd.DataFrame(numbers, columns=["age", "income", "visits"])
    frame.insert(0, "customer_id", [f"{number:04d}" for number in range(300)])
    frame["region"] = rng.choice(["north", "south", "east"], 300)
    frame["group"] = np.array(["a", "b", "c"])[group]
    frame.to_csv("people.csv", index=False)
    frame.to_parquet("people.parquet")
    np.save("people.npy", numbers)
    return frame
