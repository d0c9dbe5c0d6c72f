"""Run unchanged scikit-learn and SciPy code on the engine.

    table        the names that are accelerated, and what a call of each would cost
    patching     replacing a method or a function in place, and choosing who runs each call
    estimators   the methods, each on the engine with the original's state and results
    functions    likewise the functions
    inputs       the inputs that they take, and `Unsupported` for the rest
    __main__     `python -m fastcluster_engine.accel`

Classes and functions keep their identity, and a fitted model holds only the original's attributes.
So `isinstance`, subclasses, earlier imports and pickles need no care.
"""

import multiprocessing
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from numbers import Real
from typing import Any

import fastcluster_engine

__all__ = ["install", "uninstall"]

MIN_SECONDS = 0.1
"""A shorter call has too little to gain for the loading or compiling of kernels."""

_installed = ExitStack()


@dataclass(frozen=True)
class Settings:
    """The arguments of `install`. Unpickling them installs, which is how a worker follows."""

    verbose: bool
    min_seconds: float
    backend: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _install, astuple(self)


def install(
    *, verbose: bool = False, min_seconds: float = MIN_SECONDS, backend: str = "auto"
) -> None:
    """Accelerate this process, and workers that it starts later. Another call replaces the options.

    Parameters
    ----------
    verbose : bool, default=False
        Say on standard error who ran each call, and why if it was the original.
    min_seconds : float, default=0.1
        The original keeps a call that it should finish sooner than this, judged from the shapes.
        With 0, the engine takes every call that it can.
    backend : {"auto", "cpu", "cuda", "reference"}, default="auto"
    """
    if not (isinstance(min_seconds, Real) and min_seconds >= 0):
        raise ValueError(f"min_seconds must be a number, and not negative: it is {min_seconds!r}.")
    if backend != "auto" and backend not in (names := fastcluster_engine.available_backends()):
        raise ValueError(f"backend must be 'auto' or one of {names} here, not {backend!r}.")
    _install(verbose, min_seconds, backend)


def uninstall() -> None:
    """Give every name back to its original. Fitted models go on working."""
    _installed.close()


def load_ipython_extension(_: Any) -> None:
    """`%load_ext fastcluster_engine.accel`"""
    install()


def unload_ipython_extension(_: Any) -> None:
    """`%unload_ext fastcluster_engine.accel`"""
    uninstall()


def _install(*options: Any) -> Settings:
    from fastcluster_engine.accel.patching import patch_all

    uninstall()
    settings = Settings(*options)
    patch_all(settings, _installed)
    # Each new process of multiprocessing's or loky's is sent a copy of this dictionary.
    inherited = vars(multiprocessing.current_process())["_config"]
    inherited[__name__] = settings
    _installed.callback(inherited.pop, __name__)
    return settings
