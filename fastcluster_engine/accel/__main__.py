"""`python -m fastcluster_engine.accel`: install, then run a script or a module as Python would."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from fastcluster_engine import accel


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m fastcluster_engine.accel",
        usage="%(prog)s [options] (script.py | -m module) [arguments]",
        description="Run a program with its scikit-learn and SciPy clustering on the engine.",
    )
    add = parser.add_argument
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("-v", "--verbose", action="store_true", help="say who ran each call, and why")
    add(
        "--min-seconds",
        type=float,
        default=accel.MIN_SECONDS,
        metavar="S",
        help="leave the original a call that it should finish sooner (default: %(default)s)",
    )
    add("--backend", default="auto", help="auto (the default), cpu, cuda or reference")
    add("script", nargs=argparse.REMAINDER, help="a file, folder or zip file, and its arguments")
    return parser


def main() -> None:
    """Nothing is caught, so exit codes are Python's own."""
    parser = _parser()
    options = parser.parse_args()
    if not (words := [*(options.module or ()), *options.script]):
        parser.error("give a script, or -m and a module")
    target = words[0]
    if options.module is None and not os.path.exists(target):
        parser.error(f"can't open file {target!r}: no such file or directory")
    try:
        accel.install(
            verbose=options.verbose, min_seconds=options.min_seconds, backend=options.backend
        )
    except ValueError as error:
        parser.error(str(error))
    # `runpy.run_path` would put this module back before threads and `atexit` have finished.
    program = sys.modules["__main__"] = ModuleType("__main__")
    usual: dict[str, object] = {"__builtins__": builtins, "__annotations__": {}, "__cached__": None}
    vars(program).update({name: usual[name] for name in usual.keys() & globals()})  # By version.
    run_module = vars(runpy)["_run_module_as_main"]  # What `python -m` itself calls.
    sys.argv[:] = words
    path, after_cwd = os.path.abspath(target), int(not sys.flags.safe_path)
    try:
        if options.module is not None:
            run_module(target)
        elif pkgutil.get_importer(path) is not None:
            sys.path[:after_cwd] = [path]
            run_module("__main__", alter_argv=False)
        else:
            sys.path[:after_cwd] = [os.path.dirname(os.path.realpath(path))] * after_cwd
            loader = SourceFileLoader("__main__", path)
            vars(program).update(__file__=path, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec"), vars(program))
    except BaseException as error:
        hook, frames = sys.excepthook, error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
        raise


if __name__ == "__main__":
    main()
