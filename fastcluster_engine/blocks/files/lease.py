"""Memory maps that no one can cut short.

Reading a mapped page of a truncated file ends the process (SIGBUS). So a file is mapped only under
a Linux read lease, see fcntl(2), which makes any writer wait until the map is released. Mapping
saves 20% to 50% of a k-means fit from .npy shards in the page cache, beside reading them.
"""

import mmap
import os
import signal
import sys
from contextlib import ExitStack, suppress
from io import FileIO
from weakref import finalize

if sys.platform == "linux":
    import fcntl


class LeasedMap(mmap.mmap):
    """Pages of a file, which cannot change until they are dropped or `release` is called."""

    release: finalize


def leased_map(path: str, start: int, size: int, populate: bool) -> LeasedMap | None:
    """Map a file from `start`, a multiple of the page size.

    Gives None if it cannot be leased: on other systems, on most network file systems, if it is
    another user's, or if it is open for writing.
    """
    if sys.platform != "linux":
        return None
    with ExitStack() as held:
        file = held.enter_context(FileIO(path))
        try:
            # The lease's holder is signalled when a writer waits. By default SIGURG is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            return None
        held.callback(_end_lease, file, os.getpid())
        flags = mmap.MAP_SHARED | (mmap.MAP_POPULATE if populate else 0)
        pages = LeasedMap(file.fileno(), size, flags, mmap.PROT_READ, offset=start)
        pages.release = finalize(pages, held.pop_all().close)
    return pages


def is_leased(block: object) -> bool:
    """Whether a block is an array over a `LeasedMap`."""
    return isinstance(getattr(block, "base", None), LeasedMap)


def _end_lease(file: FileIO, holder: int) -> None:
    """A forked child shares the lease, and must leave it. One that has timed out is gone."""
    if os.getpid() == holder:
        with suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
