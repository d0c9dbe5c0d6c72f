"""Writing a file so that it is either whole or as it was."""

import errno
import io
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


class _Sink(io.FileIO):
    """A file that is written once through. /dev/null claims to seek, and then is always at 0."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        raise io.UnsupportedOperation("tell")


def is_replaceable(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is new or a plain file, and not a pipe, device or folder.

    Raises OSError if it can name no file, as "a/" cannot, nor "a/../b" if there is no folder a.
    """
    try:
        found = os.stat(os.fspath(path))
    except FileNotFoundError:
        # `realpath` drops a last slash and a missing folder, and so could arrive at another file.
        folder, name = os.path.split(path)
        if not (name and os.path.isdir(folder or ".")) or os.path.lexists(os.path.realpath(path)):
            raise
        return True
    # The link to an open file that has no name, under /dev/fd, leads to nothing.
    return stat.S_ISREG(found.st_mode) and os.path.isfile(os.path.realpath(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place and permissions of `path`, unless the block raises.

    A symbolic link is followed. A pipe or device is written to, and never replaced.
    """
    if not is_replaceable(path):
        with io.BufferedWriter(_Sink(path, "w")) as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.part")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not is_replaceable(target):
            raise FileExistsError(errno.EEXIST, "It is no longer a plain file", os.fspath(path))
        os.replace(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
