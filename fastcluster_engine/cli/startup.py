"""Starting quickly. On a million rows, imports take longer than the clustering does.

Only speed depends on anything here: a command gives the same results without it.
"""

import gc
import os
import sys
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fastcluster_engine.kernels.runtime.workers import Workers

_SELDOM_USED = ("asyncio", "numpy.f2py", "numpy.testing", "scipy.special", "scipy.stats")
"""scikit-learn's import brings these in, and they are most of its time."""
_TURN = 1e-4
"""Seconds. A reader needs the GIL often and briefly, and would wait 5 ms for it each time."""
_THREADS = "OMP_NUM_THREADS"

_importer = Workers(1, "fastcluster-engine-importer")


class _Lean:
    """An import hook. It hides pandas, which is optional, and defers what is seldom used."""

    def __init__(self) -> None:
        self._waiting = set(_SELDOM_USED)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name == "pandas":  # scikit-learn and PyArrow would import it, and never use it.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return ModuleSpec(name, self) if name in self._waiting else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        """Make an empty module give way to the real one once anything is asked of it."""

        def forward(attribute: str) -> Any:
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]
            return getattr(import_module(name), attribute)

        self._waiting.remove(name := stand_in.__name__)
        vars(stand_in)["__getattr__"] = forward


def make_lean() -> None:
    """Set up a process that runs one command and exits. Never call it in another."""
    sys.meta_path.insert(0, _Lean())
    # Each of the two OpenBLAS libraries would spin on every core for 0.1 s once it is loaded.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")
    gc.disable()  # Imports make many lasting objects, which it would search again and again.


def collect_again() -> None:
    """Turn the collector back on, for objects made from now on."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


@contextmanager
def limited(threads: int | None) -> Iterator[None]:
    """Hold the readers, Arrow and BLAS to `threads`. The last two look only as they are loaded."""
    before = os.environ.get(_THREADS)
    if threads is not None:
        os.environ[_THREADS] = str(threads)
    try:
        yield
    finally:
        os.environ.pop(_THREADS, None)
        os.environ.update({} if before is None else {_THREADS: before})


@contextmanager
def importing(module: str) -> Iterator[None]:
    """Import a module on another thread. Meanwhile, the block must import nothing of the engine."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_TURN)
    try:
        imported = _importer.submit(import_module, module)
        try:
            yield
        finally:
            wait([imported])
        imported.result()
    finally:
        sys.setswitchinterval(usual)
        collect_again()
