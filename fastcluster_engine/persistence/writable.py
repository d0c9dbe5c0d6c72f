"""Foreseeing whether `atomic.replacing` will succeed, without creating or changing any file."""

import os
import stat
import sys
from pathlib import Path

from fastcluster_engine.persistence.atomic import is_replaceable

_BAD_FOLDER = "its folder is missing or read-only"


def require_writable(path: Path, option: str) -> None:
    """Raise ValueError, naming the `option` that gave the path, unless it can be written."""
    if why := _why_unwritable(path):
        raise ValueError(f"{option} cannot write {path}: {why}.")


def _why_unwritable(path: Path) -> str | None:
    try:
        if is_replaceable(path):
            return _why_irreplaceable(Path(os.path.realpath(path)))
    except FileNotFoundError:
        return "its folder is missing, or its links lead nowhere"
    except OSError as error:
        return str(error.strerror).lower()
    if path.is_dir() or path.is_socket():
        return f"it is a {'folder' if path.is_dir() else 'socket'}"
    return None if os.access(path, os.W_OK) else "it is read-only"


if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _FILE_ADD_FILE, _DELETE, _SHARE_ALL, _OPEN_EXISTING = 0x2, 0x10000, 0x7, 3
    _FILE_FLAG_BACKUP_SEMANTICS, _ERROR_SHARING_VIOLATION = 0x2000000, 32
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.CreateFileW.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
    _kernel32.CreateFileW.restype = HANDLE

    def _refusal(path: Path, access: int) -> int:
        """The error of opening a file or folder for `access`, or 0."""
        handle = _kernel32.CreateFileW(
            str(path), access, _SHARE_ALL, None, _OPEN_EXISTING, _FILE_FLAG_BACKUP_SEMANTICS, None
        )
        if handle == HANDLE(-1).value:
            return ctypes.get_last_error()
        _kernel32.CloseHandle(HANDLE(handle))
        return 0

    def _why_irreplaceable(target: Path) -> str | None:
        """Here `os.access` sees neither locks nor access lists, but only the read-only flag."""
        if _refusal(target.parent, _FILE_ADD_FILE):
            return _BAD_FOLDER
        if not target.exists():
            return None
        if (error := _refusal(target, _DELETE)) == _ERROR_SHARING_VIOLATION:
            return "another program, such as Excel, has it open"
        return "it is read-only" if error or not os.access(target, os.W_OK) else None

else:

    def _why_irreplaceable(target: Path) -> str | None:
        if not os.access(target.parent, os.W_OK | os.X_OK):
            return _BAD_FOLDER
        folder = target.parent.stat()
        protected = folder.st_mode & stat.S_ISVTX and target.exists()  # As in /tmp.
        if protected and os.geteuid() not in (0, folder.st_uid, target.stat().st_uid):
            return "it belongs to another user"
        return None
