"""Test, sanitize and race the CUDA backend on a real GPU, in under ten minutes.

It installs nothing: it needs the checkout, and a Python with CuPy, pytest, Hypothesis and the
engine's dependencies. A step that cannot run, or that runs out of time, is reported as a failure.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_OPTIONAL = ("dask", "distributed", "matplotlib", "ml_dtypes", "pandas", "polars")
_UNPOOLED = (  # In CuPy's pool, an access past the end of an array lands in another.
    "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main(sys.argv[1:]))"
)
_SHOWN = 6
"""Lines of a failed step's log in the summary."""


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]


def _untestable() -> list[Path]:
    """Test files that import a package that is not installed."""
    missing = "|".join(name for name in _OPTIONAL if not find_spec(name))
    imports = re.compile(rf"^(import|from) ({missing})\b", re.MULTILINE)
    return [p for p in ROOT.glob("tests/**/test_*.py") if missing and imports.search(p.read_text())]


def _checks() -> list[Step]:
    """These run side by side."""
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    # What test_program.py checks depends on the compiler's version, and needs no GPU.
    for path in [*_untestable(), ROOT / "tests/kernels/cuda/test_program.py"]:
        print(f"Left out: {path.relative_to(ROOT)}")
        options.append(f"--ignore={path}")
    pytest = [sys.executable, "-m", "pytest", *options]
    workers = ["-n", str(max(1, (os.cpu_count() or 1) // 2))] if find_spec("xdist") else []
    steps = [
        Step("tests", [*pytest, *workers]),
        Step("full-size", [*pytest, "-m", "long", "tests/kernels/cuda/test_full_size.py"]),
    ]
    for tool in ("memcheck", "racecheck"):
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        tests = [*options, "-m", "cuda and not long", "tests/kernels"]
        steps.append(Step(tool, [*sanitizer, sys.executable, "-c", _UNPOOLED, *tests]))
    return steps


def _races() -> list[Step]:
    """These run alone, each in a process of its own so that a failure ends only that one."""
    from benchmarks.races.gpu import JOBS

    groups = {"ward": ["hierarchies:gpu"]}
    for name in JOBS:
        groups.setdefault(name.partition("-")[0], []).append(f"gpu:{name}")
    benchmarks = [sys.executable, "-m", "benchmarks"]
    return [Step(f"race-{name}", [*benchmarks, *jobs]) for name, jobs in groups.items()]


def _run(steps: list[Step], out: Path, deadline: float) -> dict[str, str]:
    """Run steps together until the deadline, and return each one's verdict."""
    verdicts, running = {}, {}
    for step in steps:
        if not shutil.which(step.command[0]):
            verdicts[step.name] = f"not run: {step.command[0]} is not installed"
        elif time.monotonic() > deadline:
            verdicts[step.name] = "not run: out of time"
        else:
            with (out / f"{step.name}.log").open("w") as log:
                running[step.name] = subprocess.Popen(
                    step.command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True
                )
    try:
        for name, process in running.items():
            try:
                status = process.wait(max(0, deadline - time.monotonic()))
                verdicts[name] = f"failed with status {status}" if status else "passed"
            except subprocess.TimeoutExpired:
                verdicts[name] = "ran out of time"
    finally:
        for process in running.values():
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the steps whose names start with these")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", help="a folder for logs")
    parser.add_argument("--seconds", type=float, default=570, help="the time for all steps")
    arguments, began = parser.parse_args(), time.monotonic()
    sys.path.insert(0, str(ROOT))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    from fastcluster_engine.backends import describe_backends

    gpu = next(status for status in describe_backends() if status.name == "cuda")
    print(gpu.detail, flush=True)
    if not gpu.available:
        return 2
    arguments.out.mkdir(parents=True, exist_ok=True)
    checks, races = (
        [step for step in steps if step.name.startswith(tuple(arguments.only) or "")]
        for steps in (_checks(), _races())
    )
    if not checks + races:
        parser.error(f"no step's name starts with {arguments.only}")
    verdicts = _run(checks, arguments.out, began + arguments.seconds * (0.4 if races else 1))
    for race in races:
        verdicts |= _run([race], arguments.out, began + arguments.seconds)

    rows = []
    for name, verdict in verdicts.items():
        log = arguments.out / f"{name}.log"
        lines = [] if verdict.startswith("not run") else log.read_text().splitlines()
        rows += [line for line in lines if line.startswith("| ")]
        print(f"{name}: {verdict}", *lines[-_SHOWN:] * (verdict != "passed"), sep="\n    ")
    print("", *dict.fromkeys(rows), f"\nLogs are in {arguments.out}.", sep="\n")
    return int(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
