"""A digest of the package's source, and whether this process is really running that source.

Modules are imported on first use, so the files may be edited or upgraded between two imports. Each
file's status is therefore noted before any of them. If it is the same after the module's import,
and after its hashing, then both read the same bytes.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader

_KERNELS = __name__.rsplit(".", 2)[0]
_PACKAGE = _KERNELS.partition(".")[0]


def _modules(package: str, folder: str) -> Iterator[tuple[str, str]]:
    """The name and path of each module. A checkout keeps the kernels in a folder of their own."""
    with suppress(OSError):
        for entry in os.listdir(folder):
            stem, suffix = os.path.splitext(entry)
            name, path = f"{package}.{stem}", os.path.join(folder, entry)
            if suffix == ".py" and stem.isidentifier():
                yield package if stem == "__init__" else name, path
            elif entry.isidentifier() and entry != "__pycache__" and name != _KERNELS:
                yield from _modules(name, path)


def _status(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


_FILES = {
    name: (path, _status(path))
    for package in (_PACKAGE, _KERNELS)
    for name, path in _modules(package, sys.modules[package].__path__[0])
}


def covers(module: str) -> bool:
    """Whether a module's source is in the digest."""
    return module in _FILES


@cache
def digest() -> str | None:
    """Of every module as it was when the package was imported; None if that is no longer known."""
    total = hashlib.sha256()
    for name, (path, status) in sorted(_FILES.items()):
        try:
            with open(path, "rb", buffering=0) as file:
                total.update(name.encode() + hashlib.sha256(file.read()).digest())
        except OSError:
            return None
        if _status(path) != status:
            return None
    return total.hexdigest()


def unchanged() -> bool:
    """Whether each module that has been imported came from the file that `digest` describes."""
    return all(
        _status(path) == status for name, (path, status) in _FILES.items() if name in sys.modules
    )


def bytecode_is_current() -> bool:
    """Python runs a stale .pyc file if an edit keeps the source's size and its time in seconds."""
    return all(_is_current(name) for name in _FILES if name in sys.modules)


@cache
def _is_current(module: str) -> bool:
    loader = SourceFileLoader(module, path := _FILES[module][0])
    try:
        return loader.get_code(module) == loader.source_to_code(loader.get_data(path), path)
    except (OSError, ImportError, SyntaxError):
        return False
