"""How much memory there is, and refusing at once what cannot fit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ALWAYS_FITS = 2**26
_EASY_SHARE = 0.25
COLUMN_BYTES = 32
"""What the survey of the rows keeps for each column, however sparse."""
_PROCESS = Path("/proc/self")
_CGROUP_NAMES = {
    "cgroup2": ("", "memory.max", "memory.current", ""),
    "cgroup": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By file system: the controller, the files of a limit and its use, and the prefix in memory.stat
of counts that include nested groups."""
_CACHED_FILES = "active_file", "inactive_file"


class _Limit(NamedTuple):
    total: float
    available: float


def _cgroups() -> Iterator[tuple[str, Path]]:
    """The file system and folder of this process's control groups, and of those that hold them."""
    groups = [line.split(":", 2) for line in _lines(_PROCESS / "cgroup")]
    paths = {name: Path(path) for _, names, path in groups for name in names.split(",")}
    for line in _lines(_PROCESS / "mountinfo"):
        _, _, _, root, mount, *_, kind, _, _ = line.split(" ")
        path = paths.get(_CGROUP_NAMES[kind][0]) if kind in _CGROUP_NAMES else None
        if path is not None and path.is_relative_to(root):  # A container mounts only its own.
            inner = path.relative_to(root)
            yield from ((kind, mount / folder) for folder in (inner, *inner.parents))


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).split("\n")[:-1]
    except OSError:
        return []


def _limits() -> Iterator[_Limit]:
    """The machine's, and on Linux each control group's. Cached files count as available."""
    yield _Limit(math.inf, math.inf)  # Where nothing says, the allocator must refuse.
    with suppress(OSError):
        machine = psutil.virtual_memory()
        yield _Limit(machine.total, machine.available)
    for kind, folder in _cgroups():
        _, limit, usage, prefix = _CGROUP_NAMES[kind]
        with suppress(OSError, ValueError):  # Its limit is absent, or "max".
            total = int((folder / limit).read_text())
            counts = dict(line.split() for line in _lines(folder / "memory.stat"))
            cached = sum(int(counts.get(prefix + name, 0)) for name in _CACHED_FILES)
            used = sum(map(int, _lines(folder / usage))) - cached
            yield _Limit(total, total - min(max(used, 0), total))


def total_memory() -> float:
    """The bytes of the machine, or of this process's container or batch job."""
    return min(limit.total for limit in _limits())


def available_memory() -> float:
    """The bytes that this process can still take without swapping."""
    return min(limit.available for limit in _limits())


def fits_easily(size: float) -> bool:
    """Whether `size` bytes may be taken unasked, just to save time."""
    return size <= ALWAYS_FITS or size <= _EASY_SHARE * available_memory()


def require_memory(size: float, what: str, instead: str) -> None:
    """Raise MemoryError unless `size` bytes can fit."""
    if size > ALWAYS_FITS and size > (free := available_memory()):
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is available. {instead}"
        )


def require_centres(k: int, d: int, copies: int) -> None:
    """Raise MemoryError unless `copies` of `k` dense float64 centres of `d` columns can fit."""
    one = 8 * int(k) * int(d)
    if (size := one * copies + COLUMN_BYTES * int(d)) > ALWAYS_FITS:
        require_memory(
            size,
            f"Working on {k:,} dense centres of {d:,} columns ({one / 1e9:,.1f} GB a copy)",
            "Use fewer clusters, or fewer columns: drop the empty ones, or hash them to fewer.",
        )
