import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fastcluster_engine.kernels.runtime.store import Store

VALUE = bytes(range(256)) * 8


def files(root):
    return sorted(path for path in root.rglob("*") if not path.is_dir())


def make_folder(path, _):
    path.unlink()
    (path / "inner").mkdir(parents=True)


DAMAGE = {
    "empty": lambda path, _: path.write_bytes(b""),
    "cut": lambda path, _: path.write_bytes(path.read_bytes()[:-1]),
    "longer": lambda path, _: path.write_bytes(path.read_bytes() + b"\0"),
    "zeroed": lambda path, _: path.write_bytes(path.read_bytes()[:-99] + bytes(99)),
    "another entry": lambda path, other: shutil.copy(other, path),
    "a folder": make_folder,
    "a pipe": lambda path, _: [path.unlink(), os.mkfifo(path)],
    "a looping link": lambda path, _: [path.unlink(), path.symlink_to(path)],
    "no folder": lambda path, _: shutil.rmtree(path.parents[1]),
    "a file for a folder": lambda path, _: [shutil.rmtree(path.parent), path.parent.touch()],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_absent_until_it_is_written_again(tmp_path, damage):
    store = Store(tmp_path, "1")
    store.write("a", VALUE)
    (path,) = files(tmp_path)
    store.write("b", VALUE[::-1])
    DAMAGE[damage](path, *set(files(tmp_path)) - {path})
    assert store.read("a") is None
    store.write("a", VALUE)
    assert store.read("a") == VALUE


def test_a_change_to_any_byte_is_noticed(tmp_path):
    store = Store(tmp_path, "1")
    store.write("key", b"value")
    (path,) = files(tmp_path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert store.read("key") is None


@pytest.mark.parametrize("step", ["mkdir", "write_bytes", "replace", "read_bytes"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES, errno.ENOENT])
def test_a_failing_disk_is_harmless(tmp_path, monkeypatch, step, code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, step, fail)
    store = Store(tmp_path, "1")
    store.write("a", VALUE)
    assert store.read("a") is None
    assert len(files(tmp_path)) == (step == "read_bytes")
    assert step == "read_bytes" or store.failure.errno == code


def test_only_the_versions_used_last_are_kept(tmp_path):
    (others := tmp_path / "fastcluster-engine-notes").mkdir()
    for version in range(9):
        for folder in tmp_path.iterdir():
            os.utime(folder, (folder.stat().st_mtime - 60,) * 2)
        Store(tmp_path, "0")  # An older install is still in use.
        Store(tmp_path, str(version)).write("a", VALUE)
    kept = [version for version in range(9) if Store(tmp_path, str(version)).read("a")]
    assert (kept, len(files(tmp_path)), others.is_dir()) == ([0, 6, 7, 8], 4, True)


def test_writers_and_pruners_at_once_never_give_a_reader_the_wrong_bytes(tmp_path):
    def use(number):
        store, key = Store(tmp_path, str(number % 7)), str(number % 3)
        store.write(key, value := VALUE * (1 + number % 21))
        return store.read(key) in (None, value)

    with ThreadPoolExecutor(6) as users:
        assert all(users.map(use, range(200)))
