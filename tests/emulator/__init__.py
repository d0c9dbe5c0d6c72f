"""Running the CUDA backend where there is no GPU: see `cupy/` in this folder."""

import importlib
import os
import sys
from functools import cache
from pathlib import Path

from fastcluster_engine.backends import available_backends

_FOLDER = str(Path(__file__).parent)
_modules = {}


@cache
def has_gpu():
    """Whether the real CuPy has a card. Asked before the stand-in is first installed."""
    return "cuda" in available_backends()


def install(monkeypatch):
    """Make `import cupy` give the stand-in, here and in child processes, until the test ends."""
    has_gpu()
    for name in [name for name in sys.modules if name.partition(".")[0] == "cupy"]:
        monkeypatch.delitem(sys.modules, name)
    if not _modules:
        sys.path.insert(0, _FOLDER)
        importlib.import_module("cupy")
        sys.path.remove(_FOLDER)
        for name in [name for name in sys.modules if name.partition(".")[0] == "cupy"]:
            _modules[name] = sys.modules.pop(name)
    for name, module in _modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("PYTHONPATH", _FOLDER, prepend=os.pathsep)
    return _modules["cupy"]
