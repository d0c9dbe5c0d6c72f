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
    stamp: tuple[int, ...]
    """Its inode, size and times. The time of the inode's last change cannot be set back."""

    @classmethod
    def at(cls, path: str) -> "File":
        return cls(os.path.abspath(path), _stamp(path))

    def require_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise ValueError(f"{self.path} has changed since it was scanned. Scan it again.")

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse a file that changes before or during a read, whatever else the read raises."""
        self.require_unchanged()
        try:
            yield
        except Exception:
            self.require_unchanged()
            raise
        self.require_unchanged()

    @contextmanager
    def reading(self, *faults: type[Exception]) -> Iterator[None]:
        """`unchanged`, which also names the file in a reader's errors."""
        caught: tuple[type[Exception], ...] = (ValueError, OSError, *faults)
        with self.unchanged():
            try:
                yield
            except PermissionError:
                raise
            except caught as error:
                raise ValueError(f"Cannot read {self.path}: {error}") from error


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Shard:
    """What a file's header says."""

    file: File
    parts: list[Part]
    width: int | None
    """None if the file has no row to tell it."""
    dtype: np.dtype
    names: tuple[str, ...] | None = None
    """The names of its features, unless they are the items of a list."""
    decoded: bool = False
    """Whether its values must be decoded, which takes longer than a pass over them."""
