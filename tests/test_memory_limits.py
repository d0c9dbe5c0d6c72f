"""Memory limits are those of the machine, and of every control group that holds the process."""

import math
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from fastcluster_engine import memory

GB = 10**9
cgroups = pytest.mark.skipif(sys.platform == "win32", reason="writes Linux's paths")


def limits():
    return memory.total_memory() / GB, memory.available_memory() / GB


def test_this_machine_has_a_limit_and_some_of_it_is_in_use():
    total, available = limits()
    assert 0 < available < total <= psutil.virtual_memory().total / GB
    with pytest.raises(MemoryError, match="GB is available"):
        memory.require_memory(total * GB, "All of it", "Ask for less.")


@pytest.fixture
def system(monkeypatch, tmp_path):
    """A machine with 50 of 64 GB available. Call it with the lines of /proc/self/cgroup."""
    machine = SimpleNamespace(total=64 * GB, available=50 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.chdir(tmp_path)

    def join(*groups, root="/"):
        Path("cgroup").write_text("".join(f"{group}\n" for group in groups))
        Path("mountinfo").write_text(
            "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
            f"40 22 0:36 {root} {tmp_path}/v1 rw shared:9 master:2 - cgroup cgroup rw,memory\n"
            f"46 22 0:42 {root} {tmp_path}/v2 rw,relatime - cgroup2 cgroup2 rw\n"
        )

    return join


def group(folder, **files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path(folder, f"memory.{name}").write_text(f"{text}\n")


def test_without_control_groups_the_limits_are_the_machines(system):
    assert limits() == (64, 50)


def test_where_nothing_can_be_read_there_is_no_limit(system, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", Path("meminfo").read_text)
    assert limits() == (math.inf, math.inf)


@cgroups
def test_version_2_has_the_tightest_of_the_nested_limits_and_frees_its_cached_files(system):
    system("0::/jobs/7/step")
    group("v2/jobs", max=20 * GB, current=19 * GB, stat=f"active_file {GB}\ninactive_file {2 * GB}")
    group("v2/jobs/7", max=8 * GB, current=GB, stat="active_file 0\ninactive_file 0")
    group("v2/jobs/7/step", max="max", current=GB)
    group("v2/jobs/8", max=GB, current=0)
    assert limits() == (8, 4)


@cgroups
@pytest.mark.parametrize(("root", "folder"), [("/", "v1/docker/a"), ("/docker/a", "v1")])
def test_version_1_is_read_from_the_host_or_from_inside_a_container(system, root, folder):
    system("5:cpu,cpuacct:/", "4:memory:/docker/a/job", "0::/", root=root)
    group(folder, limit_in_bytes=2**63 - 4096, usage_in_bytes=5 * GB)
    counts = f"inactive_file 0\ntotal_inactive_file {2 * GB}\ntotal_active_file 0"
    group(f"{folder}/job", limit_in_bytes=6 * GB, usage_in_bytes=5 * GB, stat=counts)
    assert limits() == (6, 3)
