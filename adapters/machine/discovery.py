"""What this machine can offer: CPUs, memory, GPUs, and how hard pressed it is."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from apportion.adapters.machine.cgroups import own_groups, read_words

_PROC = Path("/proc/self")


class Gpu(NamedTuple):
    number: int
    uuid: str
    product: str  # Spelt as NVIDIA's label `nvidia.com/gpu.product` has it.


class GpuError(Exception):
    """A driver is installed, but does not answer."""


def millicores(proc: Path = _PROC) -> int:
    """The cores that this process may run on, or the least quota on it."""
    return min([1000 * len(os.sched_getaffinity(0)), *_quotas(proc)])


def memory_bytes(proc: Path = _PROC) -> int:
    files = [group / "memory.max" for group in own_groups("", proc)]
    files += [group / "memory.limit_in_bytes" for group in own_groups("memory", proc)]
    limits = [int(word) for file in files for word in read_words(file) if word.isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def gpus(visible: str | None) -> list[Gpu]:
    """Whole NVIDIA GPUs: those that `visible`, a CUDA_VISIBLE_DEVICES, names, or else all."""
    found = _all_gpus()
    if visible is None:
        return found
    names = [name.strip() for name in visible.split(",")]
    prefixes = tuple(name for name in names if name.startswith("GPU-"))
    return [gpu for gpu in found if str(gpu.number) in names or gpu.uuid.startswith(prefixes)]


def stalls(folder: Path = Path("/proc/pressure")) -> dict[str, float]:
    """Percentages of the last 10 s, under keys such as `memory.full`. Empty without PSI."""
    found = {}
    for resource in ("cpu", "memory", "io"):
        text = " ".join(read_words(folder / resource))
        for extent, share in re.findall(r"(some|full) avg10=([\d.]+)", text):
            found[f"{resource}.{extent}"] = float(share)
    return found


def _quotas(proc: Path) -> Iterator[int]:
    pairs = [read_words(group / "cpu.max") for group in own_groups("", proc)]
    for group in own_groups("cpu", proc):
        pairs.append(
            read_words(group / "cpu.cfs_quota_us") + read_words(group / "cpu.cfs_period_us")
        )
    for pair in pairs:
        if len(pair) == 2 and pair[0].isdigit():
            yield 1000 * int(pair[0]) // int(pair[1])


def _all_gpus() -> list[Gpu]:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return [
                Gpu(
                    index,
                    pynvml.nvmlDeviceGetUUID(handle),
                    re.sub(r"[^-\w.]+", "-", pynvml.nvmlDeviceGetName(handle)).strip("-"),
                )
                for index, handle in enumerate(handles)
                if not _is_partitioned(handle)
            ]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value in (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
        ):
            return []
        raise GpuError(str(error)) from error


def _is_partitioned(handle: object) -> bool:
    import pynvml

    try:
        return bool(pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND):
            return False
        raise
