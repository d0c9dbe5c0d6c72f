"""How much memory there is, and refusing at once what cannot fit."""

import math
import os
from contextlib import suppress
from pathlib import Path

ALWAYS_FITS = 2**26
COLUMN_BYTES = 32
"""What the survey of the rows keeps for each column, however sparse."""
_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def total_memory() -> float:
    """The bytes of the machine, or of this process's container. Infinite where nothing says."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in _LIMIT_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    return min(limits)


def available_memory() -> float:
    """The bytes that this process can hope for. Where nothing says, the allocator must refuse."""
    with suppress(OSError, IndexError):
        kilobytes = Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]
        return min(total_memory(), 1024 * int(kilobytes))
    return total_memory()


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
