"""Text that can be read only once, or only by unpacking it, as a temporary file."""

import os
import shutil
import sys
import tempfile
import weakref
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from fastcluster_engine.cli.tables.table import counted, listed

STDIN = "-"


class Spool:
    """A copy of a stream at `path`, which is deleted with this object or at exit."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        descriptor, self.path = tempfile.mkstemp(prefix="fastcluster-engine-")
        weakref.finalize(self, _remove, self.path)
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(stream, file)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


def is_pipe(path: str) -> bool:
    """Whether a path is standard input or a pipe, as a shell's <(...) is."""
    return path in (STDIN, "/dev/stdin") or Path(path).is_fifo()


def text_source(path: str) -> str | Spool:
    """What a `TextFile` reads for this path."""
    if path == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise ValueError("- means standard input, but nothing is piped to it.")
        return Spool("standard input", sys.stdin.buffer)
    if is_pipe(path):
        with open(path, "rb") as stream:
            return Spool(path, stream)
    return _unzipped(path) if path.lower().endswith(".zip") else path


def _unzipped(path: str) -> Spool:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # macOS adds __MACOSX/._name and .DS_Store, and a folder's name ends with a slash.
                names = [n for n in archive.namelist() if n.split("/")[-1][:1] not in ("", ".")]
                if len(names) == 1:
                    with archive.open(names[0]) as stream:
                        return Spool(path, stream)
        except Exception as error:  # Each method of compression has errors of its own.
            raise ValueError(f"cannot read {path}: {error}") from None
    advice = f", {listed(names)}: unzip it, and name those to read" if names else ""
    raise ValueError(f"{path} holds {counted(len(names), 'file')}{advice}.")
