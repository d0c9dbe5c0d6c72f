import os
import stat

import pytest

from fastcluster_engine.atomic import replacing


def test_a_replaced_file_keeps_its_permissions_and_links_to_it(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
        assert real.read_bytes() == b"old"
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", 0o600)
    assert link.is_symlink()


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(pipe) as file:
            file.write(b"new")
        assert reader.read() == b"new"


def test_a_missing_folder_is_reported_under_the_name_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/model\.npz"):
        replacing(tmp_path / "nowhere" / "model.npz").__enter__()
