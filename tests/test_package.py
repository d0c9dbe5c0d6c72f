"""The package as it is cloned, built and installed."""

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

import fastcluster_engine
from fastcluster_engine.cli.app import run
from tests.kernels.runtime.scripts import python

ROOT = Path(__file__).parents[1]


@pytest.fixture(params=["link", "link as text"])
def clone(request, tmp_path):
    """The source as Git checks it out, with and without symbolic links."""
    for folder in "fastcluster_engine", "kernels":
        skipped = shutil.ignore_patterns("__pycache__", "kernels")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    for name in "pyproject.toml", "README.md", "MANIFEST.in":
        shutil.copy(ROOT / name, tmp_path)
    link = tmp_path / "fastcluster_engine" / "kernels"
    if request.param == "link as text":
        link.write_text("../kernels")
    elif sys.platform == "win32":
        pytest.skip("links need a privilege")
    else:
        link.symlink_to("../kernels")
    return tmp_path


def test_python_started_in_a_clone_finds_its_kernels(clone):
    code = "import fastcluster_engine.kernels.runtime.sources as s; print(s.__file__)"
    found = Path(python(code, cwd=clone, PYTHONPATH=""))
    assert found.samefile(clone / "kernels" / "runtime" / "sources.py")


def test_the_command_gives_the_packages_version(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out.strip() == fastcluster_engine.__version__


@pytest.mark.long
def test_the_wheel_built_from_the_sdist_holds_every_source_file_once(clone):
    files = [
        path.relative_to(clone).as_posix().replace("kernels/", "fastcluster_engine/kernels/", 1)
        for folder in ("fastcluster_engine", "kernels")
        for path in (clone / folder).rglob("*.*")
    ]
    subprocess.run([sys.executable, "-m", "uv", "build", "-q"], cwd=clone, check=True)
    version = fastcluster_engine.__version__
    with ZipFile(clone / "dist" / f"fastcluster_engine-{version}-py3-none-any.whl") as wheel:
        assert sorted(name for name in wheel.namelist() if "dist-info" not in name) == sorted(files)
