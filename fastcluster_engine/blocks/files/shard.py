"""One file of a scan, whatever its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.blocks.stream import Part

SMALL_PART = 2**20
"""Values in a part that is too short to be a block by itself."""


@dataclass(frozen=True)
class File:
    """A file as it was when it was scanned."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str) -> "File":
        status = os.stat(path)
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns)

    @contextmanager
    def reading(self, *faults: type[Exception]) -> Iterator[None]:
        """Refuse a file that has changed, and name the file in what its reader raises."""
        status = os.stat(self.path)
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise ValueError(f"{self.path} has changed since it was scanned. Scan it again.")
        caught: tuple[type[Exception], ...] = (ValueError, OSError, *faults)
        try:
            yield
        except PermissionError:
            raise
        except caught as error:
            raise ValueError(f"Cannot read {self.path}: {error}") from error


@dataclass(frozen=True)
class Shard:
    """What a file's header says."""

    path: str
    parts: list[Part]
    width: int | None
    """None if the file has no row to tell it."""
    dtype: np.dtype
    names: tuple[str, ...] | None = None
    """Of its features, unless they are the items of a list."""
