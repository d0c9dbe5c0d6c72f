"""Files of bytes, each named by its key and checked when read. There is no index to go wrong.

Any process may write, damage or delete any of them at any time: a reader gets either the bytes that
were stored under its key, or nothing.
"""

import os
import secrets
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

_PREFIX = "fastcluster-engine-"
_KEPT_VERSIONS = 4
"""Those used most recently. Several installs may share a cache."""


class Store:
    """The entries of one `version` of the code, in a folder of their own under `root`."""

    def __init__(self, root: Path, version: str) -> None:
        self._version = version
        self.folder = root / f"{_PREFIX}{sha256(version.encode()).hexdigest()[:16]}"
        self.failure: OSError | None = None
        """Of the last write that failed."""
        with suppress(OSError):
            os.utime(self.folder)  # Marks it as in use.

    def _entry(self, key: str) -> tuple[Path, bytes]:
        """An entry's path and header. The file is a checksum of the rest, the header, the bytes."""
        header = f"{self._version}\n{key}\0".encode()
        return self.folder / sha256(header).hexdigest()[:32], header

    def read(self, key: str) -> bytes | None:
        path, header = self._entry(key)
        try:
            contents = path.read_bytes() if path.is_file() else b""  # A pipe would block.
        except OSError:
            return None
        checksum, rest = contents[:32], contents[32:]
        whole = rest.startswith(header) and sha256(rest).digest() == checksum
        return rest[len(header) :] if whole else None

    def write(self, key: str, value: bytes) -> None:
        """Replace whatever is in the entry's place, if that can be done."""
        path, header = self._entry(key)
        draft = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            if not self.folder.is_dir():
                with suppress(OSError):
                    self.folder.unlink()  # A file in its place.
                self.folder.mkdir(parents=True, exist_ok=True)
                self._prune()
            draft.write_bytes(sha256(header + value).digest() + header + value)
            if path.is_dir():
                _remove(path)
            draft.replace(path)
        except OSError as error:
            self.failure = error
        finally:
            _remove(draft)

    def _prune(self) -> None:
        """A process that is still running a deleted version only has to compile again."""
        others = set(self.folder.parent.glob(_PREFIX + "[0-9a-f]" * 16)) - {self.folder}
        for folder in sorted(others, key=_last_use, reverse=True)[_KEPT_VERSIONS - 1 :]:
            _remove(folder)


def _last_use(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except OSError:
        return 0


def _remove(path: Path) -> None:
    """Delete a file, link or folder, as far as possible."""
    try:
        path.unlink()
    except OSError:
        shutil.rmtree(path, ignore_errors=True)
