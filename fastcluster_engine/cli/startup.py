"""Importing the engine, which takes about a second, while the table is being read."""

import gc
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

_TURN = 1e-4
"""Seconds. The reader needs the GIL often and briefly, and would wait 5 ms for it each time."""


@contextmanager
def importing(module: str) -> Iterator[None]:
    """Import a module on another thread. Meanwhile, the block must import nothing of the engine."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_TURN)
    try:
        with ThreadPoolExecutor(1) as pool:
            imported = pool.submit(import_module, module)
            yield
        imported.result()
    finally:
        sys.setswitchinterval(usual)
        if not gc.isenabled():  # `main` turned it off for the imports.
            gc.freeze()
            gc.enable()
