"""Limits and pressure are read from files laid out as Linux does. GPUs come from a stand-in."""

import os
import shutil
import subprocess
import sys

import pytest

from apportion.adapters.machine import discovery
from apportion.adapters.machine.cgroups import Cgroup

# Three GPUs, the last one split by MIG, behind the functions that nvml.h declares.
NVML = r"""
#include <stdio.h>
#include <stdlib.h>
int nvmlInitWithFlags(unsigned flags) { return atoi(getenv("INIT")); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "it broke"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, long *device) { *device = i + 1; return 0; }
int nvmlDeviceGetUUID(long d, char *s, unsigned n) { snprintf(s, n, "GPU-%ldab", d); return 0; }
int nvmlDeviceGetName(long d, char *s, unsigned n) { snprintf(s, n, "NVIDIA A100 80GB"); return 0; }
int nvmlDeviceGetMigMode(long d, unsigned *now, unsigned *next) { *now = d == 3; return d == 1 ? 3 : 0; }
"""  # noqa: E501


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_least_v2_limit_on_the_way_up_counts(tmp_path):
    files = {
        "cgroup": "0::/a/b\n",
        "mountinfo": f"30 1 0:26 / {tmp_path}/fs rw shared:4 - cgroup2 cgroup2 rw\n",
        "fs/a/b/cpu.max": "max 100000\n",
        "fs/a/cpu.max": "50000 100000\n",
        "fs/a/b/memory.max": "3000\n",
        "fs/a/memory.max": "max\n",
        "fs/memory.max": "4000\n",
    }
    proc = lay_out(tmp_path, files)
    assert (discovery.millicores(proc), discovery.memory_bytes(proc)) == (500, 3000)


def test_v1_limits_count_in_a_container_that_mounts_only_its_own_group(tmp_path):
    files = {
        "cgroup": "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n",
        "mountinfo": f"30 1 0:26 /docker/x {tmp_path}/m rw - cgroup cgroup rw,memory\n"
        f"31 1 0:27 /docker/x {tmp_path}/c rw - cgroup cgroup rw,cpu,cpuacct\n",
        "c/cpu.cfs_quota_us": "25000\n",
        "c/cpu.cfs_period_us": "100000\n",
        "m/memory.limit_in_bytes": "5000\n",
    }
    proc = lay_out(tmp_path, files)
    assert (discovery.millicores(proc), discovery.memory_bytes(proc)) == (250, 5000)


def test_affinity_bounds_the_cores(tmp_path):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert discovery.millicores(tmp_path) == 1000
    finally:
        os.sched_setaffinity(0, cores)


def test_stalls_are_those_of_the_last_ten_seconds(tmp_path):
    line = "{} avg10={} avg60=9.00 avg300=9.00 total=1\n"
    lay_out(tmp_path, {"memory": line.format("some", "31.50") + line.format("full", "12.25")})
    assert discovery.stalls(tmp_path) == {"memory.some": 31.5, "memory.full": 12.25}


def test_limits_go_to_the_files_that_the_kernel_offers(tmp_path):
    lay_out(tmp_path, {"cpu.max": "", "memory.max": ""})
    Cgroup(tmp_path).limit(1500, 2**30)
    written = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert written == {"cpu.max": "150000 100000", "memory.max": str(2**30)}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    folder = tmp_path_factory.mktemp("driver")
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(build, input=NVML, text=True, check=True)
    return folder


@pytest.mark.parametrize(
    ("init", "visible", "said"),
    [
        (0, None, "GPU-1ab NVIDIA-A100-80GB GPU-2ab NVIDIA-A100-80GB\n"),
        (0, "1", "GPU-2ab NVIDIA-A100-80GB\n"),
        (0, "GPU-1", "GPU-1ab NVIDIA-A100-80GB\n"),
        (0, "", "\n"),
        (9, None, "\n"),  # No driver is loaded.
        (18, None, "GpuError"),  # The driver and the library differ.
    ],
)
def test_gpus_through_nvidias_bindings(driver, init, visible, said):
    code = (
        "from apportion.adapters.machine.discovery import gpus;"
        f"print(*(word for gpu in gpus({visible!r}) for word in gpu[1:]))"
    )
    environment = {**os.environ, "LD_LIBRARY_PATH": str(driver), "INIT": str(init)}
    run = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert said in run.stderr if said == "GpuError" else run.stdout == said
