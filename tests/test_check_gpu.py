"""The script behind `make test-gpu`, as far as it can run with no GPU."""

import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

script = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tools/check_gpu.py")))
FAILS_THEN_DIES = """
import os

def test_wrong():
    assert 1 + 1 == 3, "a wrong sum"

def test_killed_before_the_summary():
    os.kill(os.getpid(), 9)
"""


def python(name, code, log="all.log"):
    return script.Step(name, [sys.executable, "-c", code], log)


def test_a_failure_is_printed_even_if_pytest_dies(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    (file := tmp_path / "test_two.py").write_text(FAILS_THEN_DIES)
    command = script.checks([])[1].command[:-3]
    step = script.Step("tests", [*command, "-c", "/dev/null", str(file)], "tests.log")
    verdicts = script.run_all([step], tmp_path / "logs", time.monotonic() + 600)
    assert verdicts == {"tests": "failed with status -9"}
    assert "::test_wrong: AssertionError: a wrong sum" in capsys.readouterr().out
    assert "assert 1 + 1 == 3" in (tmp_path / "logs/tests.log").read_text()


def test_a_step_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setitem(script.run.__globals__, "_GRACE", 0.2)
    steps = [python("hangs", "import time; time.sleep(600)")]
    assert script.run_all(steps, tmp_path, time.monotonic() + 0.3)["hangs"].endswith("out of time")


def test_steps_share_a_log_and_go_on_after_a_failure(tmp_path, capsys):
    steps = [
        python("fails", "raise SystemExit('broken')"),
        script.Step("absent", ["no-such-sanitizer"], "all.log"),
        python("race", "print('| a | row |')"),
    ]
    assert list(script.run_all(steps, tmp_path, time.monotonic() + 600).values()) == [
        "failed with status 1",
        "not run: no-such-sanitizer is not installed",
        "passed",
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["all.log"]
    assert {"    broken", "| a | row |"} <= set(capsys.readouterr().out.splitlines())


def test_the_cuda_tests_come_first_and_all_steps_write_three_logs():
    steps = [*script.checks([]), *script.races()]
    assert "cuda and not long" in steps[0].command
    assert len({step.log for step in steps}) == 3
    named = [word for step in steps for word in step.command if word.startswith("tests/")]
    assert named
    assert all((script.ROOT / word).exists() for word in named)
