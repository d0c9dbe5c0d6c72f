"""Starting quickly. On a million rows, imports take longer than the clustering does."""

import gc
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

_TURN = 1e-4
"""Seconds. The reader needs the GIL often and briefly, and would wait 5 ms for it each time."""


class _NoPandas:
    """An import hook under which pandas is not installed, as it need not be."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


class _Deferred(ModuleType):
    """Holds a module's place in `sys.modules`, and gives way to it if anything is asked of it."""

    def __getattr__(self, attribute: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), attribute)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def lean_process() -> Iterator[None]:
    """Settings for a process that runs one command and exits.

    scikit-learn and PyArrow both import pandas if they find it, though no command uses it. And
    imports make a million lasting objects, which the collector would search again and again.
    """
    hook: Any = _NoPandas()
    sys.meta_path.insert(0, hook)
    gc.disable()
    try:
        yield
    finally:
        sys.meta_path.remove(hook)
        collect_again()


def collect_again() -> None:
    """Turn the collector back on, for objects made from now on."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


@contextmanager
def importing(module: str) -> Iterator[None]:
    """Import a module on another thread. Meanwhile, the block must import nothing of the engine."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_TURN)
    try:
        with ThreadPoolExecutor(1) as pool:
            imported = pool.submit(_import_engine, module)
            yield
        imported.result()
    finally:
        sys.setswitchinterval(usual)
        collect_again()


def _import_engine(module: str) -> None:
    # Half of scikit-learn's import is scipy.stats, for one function that we never call. If anything
    # does, SciPy imports the module then.
    stats = _Deferred("scipy.stats")
    sys.modules.setdefault(stats.__name__, stats)
    try:
        import_module("sklearn.base")
    finally:
        stats.withdraw()
    import_module(module)
