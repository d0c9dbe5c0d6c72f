"""Test, sanitize or race the CUDA backend on a real GPU, in under ten minutes.

It installs nothing: it needs the checkout, and a Python with CuPy, pytest, Hypothesis and the
engine's dependencies. Steps run one at a time, and each failure is printed as it happens. A step
that cannot run, or that runs out of time, is reported as a failure.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parent.parent
_OPTIONAL = ("dask", "distributed", "matplotlib", "ml_dtypes", "pandas", "polars")
_UNPOOLED = (  # In CuPy's pool, an access past the end of an array lands in another.
    "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main(sys.argv[1:]))"
)
_FAILED, _TABLE = "! ", "| "
_ECHOED = (_FAILED, _TABLE, "========= ERROR SUMMARY", "========= RACECHECK SUMMARY")
"""Lines that start like this are printed as well as logged."""
_SHOWN = 6
"""The last lines of a failed step's output, which are printed too."""
_GRACE = 5
"""Seconds that a step has to end after an interrupt, before it is killed."""
_MOST_WORKERS = 8
"""Each holds a CUDA context, and compiles the CPU kernels that its tests compare with."""


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    log: str
    """Steps share a few files, as a remote machine may return only a few."""
    share: float = 1
    """Its weight when the time that is left is divided among the steps that are left."""


def pytest_runtest_logreport(report: Any) -> None:
    """As a pytest plugin: say what failed at once, since the run may never reach its summary."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        reason = getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longrepr)
        line = f"{_FAILED}{report.nodeid}: {' '.join(str(reason).split())[:200]}"
        print(f"\n{line}\n{report.longreprtext}", flush=True)


pytest_collectreport = pytest_runtest_logreport


def untestable() -> list[Path]:
    """Test files that import a package that is not installed."""
    missing = "|".join(name for name in _OPTIONAL if not find_spec(name))
    imports = re.compile(rf"^(import|from) ({missing})\b", re.MULTILINE)
    return [p for p in ROOT.glob("tests/**/test_*.py") if missing and imports.search(p.read_text())]


def checks(left_out: Iterable[Path]) -> list[Step]:
    """The tests that use the card, and no others: `make test` runs the rest anywhere."""
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "check_gpu"]
    pytest = [sys.executable, "-m", "pytest", *options]
    # What test_program.py checks depends on the compiler's version, and needs no GPU.
    ignored = [f"--ignore={p}" for p in (*left_out, ROOT / "tests/kernels/cuda/test_program.py")]
    count = min(_MOST_WORKERS, (os.cpu_count() or 1) // 2)
    workers = ["-n", str(count)] if count > 1 and find_spec("xdist") else []
    quick = ["-m", "cuda and not long", "--continue-on-collection-errors", *ignored, *workers]
    full_size = ["-m", "long", "tests/kernels/cuda/test_full_size.py"]
    steps = [
        Step("tests", [*pytest, *quick], "tests.log", share=5),
        Step("full-size", [*pytest, *full_size], "tests.log", share=2),
    ]
    for tool in ("memcheck", "racecheck"):
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        trials = [sys.executable, "-c", _UNPOOLED, *options, "tests/gpu/test_trials.py"]
        steps.append(Step(tool, [*sanitizer, *trials], "sanitizers.log"))
    return steps


def races() -> list[Step]:
    """Each has a process of its own, so that a failure ends only that one."""
    from benchmarks.races.gpu import JOBS

    groups: dict[str, list[str]] = {}
    for name in JOBS:
        groups.setdefault(name.partition("-")[0], []).append(f"gpu:{name}")
    groups["ward"] = ["hierarchies:gpu"]
    command = [sys.executable, "-m", "benchmarks"]
    return [Step(f"race-{name}", [*command, *jobs], "races.log") for name, jobs in groups.items()]


def run(step: Step, log: IO[str], seconds: float) -> str:
    """Run a step for at most `seconds`, and return its verdict."""
    if not shutil.which(step.command[0]):
        return f"not run: {step.command[0]} is not installed"
    if seconds <= 0:
        return "not run: out of time"
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "tools"), os.getenv("PYTHONPATH")]))
    process = subprocess.Popen(
        step.command,
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    )
    lines: list[str] = []
    reader = threading.Thread(target=_follow, args=(process.stdout, log, lines), daemon=True)
    reader.start()
    try:
        status = process.wait(seconds)
        verdict = f"failed with status {status}" if status else "passed"
    except subprocess.TimeoutExpired:
        verdict = "ran out of time"
        os.killpg(process.pid, signal.SIGINT)  # pytest then says where it was.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    reader.join(_GRACE)
    print(
        "".join(f"    {line}" for line in lines[-1 if verdict == "passed" else -_SHOWN :]), end=""
    )
    return verdict


def _follow(output: IO[str], log: IO[str], lines: list[str]) -> None:
    with output:
        for line in output:
            print(line, end="", file=log, flush=True)
            if line.startswith(_ECHOED):
                print(line, end="", flush=True)
            else:
                lines.append(line.rstrip() + "\n")


def run_all(steps: list[Step], out: Path, deadline: float) -> dict[str, str]:
    """Each step's verdict. Time that a step does not use goes to those after it."""
    out.mkdir(parents=True, exist_ok=True)
    for name in {step.log for step in steps}:
        (out / name).write_text("")
    verdicts = {}
    for at, step in enumerate(steps):
        share = step.share / sum(later.share for later in steps[at:])
        with (out / step.log).open("a") as log:
            for file in (log, sys.stdout):
                print(f"== {step.name}", file=file, flush=True)
            verdicts[step.name] = run(step, log, share * (deadline - time.monotonic()))
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="the steps whose names start with these; by default, all but races"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", help="a folder for logs")
    parser.add_argument("--seconds", type=float, default=550, help="the time for all steps")
    arguments, began = parser.parse_args(), time.monotonic()
    sys.path.insert(0, str(ROOT))
    from fastcluster_engine.backends import describe_backends

    gpu = next(status for status in describe_backends() if status.name == "cuda")
    print(gpu.detail, flush=True)
    if not gpu.available:
        return 2
    steps = checks(left_out := untestable())
    if wanted := tuple(arguments.only):
        steps = [step for step in (*steps, *races()) if step.name.startswith(wanted)]
    if not steps:
        parser.error(f"no step's name starts with {arguments.only}")
    verdicts = run_all(steps, arguments.out, began + arguments.seconds)
    print()
    for path in left_out if "tests" in verdicts else ():
        print(f"Left out, for a package that is missing: {path.relative_to(ROOT)}")
    print(*(f"{name}: {verdict}" for name, verdict in verdicts.items()), sep="\n")
    print(f"Logs are in {arguments.out}.")
    return int(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
