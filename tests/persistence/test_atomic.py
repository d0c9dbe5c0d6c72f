import os
import stat

import pytest

from fastcluster_engine import KMeans, load, save
from fastcluster_engine.persistence.atomic import replacing

MODEL = KMeans.from_centers([[0], [1]])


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


@pytest.fixture
def null(tmp_path):
    """A second node for the null device, so that a fault cannot harm the real one."""
    try:
        os.mknod(path := tmp_path / "null", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
        path.write_bytes(b"")
    except PermissionError:
        pytest.skip("needs the right to make devices")
    return path


def test_a_model_is_saved_to_a_device_or_through_a_link_to_it(null):
    (link := null.with_name("link")).symlink_to(null)
    for path in null, link:
        save(MODEL, path)
    assert null.is_char_device()
    assert link.is_symlink()


def test_a_model_that_is_saved_to_a_pipe_arrives_whole(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(MODEL, pipe)
        (tmp_path / "copy").write_bytes(reader.read())
    assert load(tmp_path / "copy").cluster_centers_.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    "name",
    ["pipe/", "pipe/.", "missing/../pipe", "new/", "missing/../new", "folder", "loop", "pipe/x"],
)
def test_a_path_that_names_no_file_is_an_error_and_replaces_nothing(name, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=name):
        save(MODEL, f"{tmp_path}/{name}")
    assert sorted(os.listdir(tmp_path)) == ["folder", "loop", "pipe"]
    assert (tmp_path / "pipe").is_fifo()
    assert (tmp_path / "loop").is_symlink()


def test_a_pipe_that_appears_during_the_write_is_not_replaced(tmp_path):
    with pytest.raises(FileExistsError), replacing(tmp_path / "late"):
        os.mkfifo(tmp_path / "late")
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


def test_a_dangling_link_gets_its_file(tmp_path):
    (tmp_path / "link").symlink_to("real")
    save(MODEL, tmp_path / "link")
    assert load(tmp_path / "real").n_clusters == 2
