"""What the built-in scenarios are made from: nodes, and seeded streams of jobs.

Draws use only `Random.random` and arithmetic. Python may change its other methods from one
version to the next, and logarithms differ in their last digits from one platform to another.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from apportion.spec.model.amounts import CPU, SLOTS, Amounts
from apportion.spec.model.cluster import Cluster, Node
from apportion.spec.model.constraints import ZONE
from apportion.spec.model.workload import Submission, Workload

MINUTE, HOUR = 60, 3600
GPU = "nvidia.com/gpu"

_GI = 2**30
# (quantile, multiple of the median): near a log-normal with sigma 1. The mean is 1.85 medians.
_RUN_TIMES = ((0, 0.1), (0.25, 0.5), (0.5, 1), (0.75, 2), (0.9, 4), (0.99, 10), (1, 16))
_ROUND_LIMITS = (15 * MINUTE, 30 * MINUTE, *(n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24)))


def gpus(count: int) -> Amounts:
    return {CPU: 8000 * count, "memory": 64 * _GI * count, GPU: count}


def cpus(count: int) -> Amounts:
    return {CPU: 1000 * count, "memory": 4 * _GI * count}


GPU_NODE: Amounts = {CPU: 96_000, "memory": 1024 * _GI, GPU: 8}
CPU_NODE = cpus(32)


def cluster(count: int, size: Amounts, zones: Sequence[str] = ("a",)) -> Cluster:
    """Equal nodes, dealt out to the zones in turn."""
    nodes = {}
    for index in range(count):
        name = f"node-{index + 1:02}"
        labels = {"kubernetes.io/hostname": name, ZONE: zones[index % len(zones)]}
        nodes[name] = Node(name, {**size, SLOTS: 110}, labels)
    return Cluster(nodes=nodes)


class Size(Struct, frozen=True):
    percent: int  # Of the jobs of its kind.
    request: Amounts
    tasks: int = 1


class JobTemplate(Struct, frozen=True, kw_only=True):
    """Jobs of one class, sized and timed alike."""

    class_name: str
    sizes: tuple[Size, ...]
    median: int
    longest: int
    estimates: bool = True  # Whether its users give a `max_runtime`.
    checkpoint: int | None = None
    failing: int = 0  # The percentage that fail once.
    repeatable: bool = True


class Stream(Struct, frozen=True):
    """One tenant's jobs, which arrive `burst` at a time at uniformly random instants."""

    tenant: str
    kind: JobTemplate
    jobs: int
    begin: int
    end: int
    burst: int = 1


def workload(seed: int, streams: Iterable[Stream], fixed: Iterable[Submission] = ()) -> Workload:
    """The jobs in order of submission, each with its number added to its name."""
    random = Random(seed)
    drawn = (job for stream in streams for job in _draw(random, stream))
    jobs = sorted([*fixed, *drawn], key=lambda job: job.submit)
    return Workload(
        jobs=tuple(replace(job, name=f"{job.name}-{n:04}") for n, job in enumerate(jobs, 1))
    )


def _draw(random: Random, stream: Stream) -> Iterator[Submission]:
    kind = stream.kind
    for index in range(stream.jobs):
        if index % stream.burst == 0:
            submit = stream.begin + int(random.random() * (stream.end - stream.begin))
        size = _size(kind.sizes, random.random())
        duration = min(int(kind.median * _run_time(random.random())), kind.longest)
        yield Submission(
            name=kind.class_name,
            tenant=stream.tenant,
            class_name=kind.class_name,
            submit=submit,
            duration=duration,
            tasks=size.tasks,
            request=size.request,
            max_runtime=_estimate(duration, random.random()) if kind.estimates else None,
            checkpoint=kind.checkpoint,
            failures=int(random.random() * 100 < kind.failing),
            repeatable=kind.repeatable,
        )


def _size(sizes: Sequence[Size], draw: float) -> Size:
    bounds = accumulate(size.percent for size in sizes)
    return next(size for size, bound in zip(sizes, bounds, strict=True) if draw * 100 < bound)


def _run_time(draw: float) -> float:
    return next(
        least + (most - least) * (draw - low) / (high - low)
        for (low, least), (high, most) in pairwise(_RUN_TIMES)
        if draw < high
    )


def _estimate(duration: int, draw: float) -> int:
    """Users allow 1.2 to 3 times what a job needs, and then round up."""
    wanted = duration * (1.2 + 1.8 * draw)
    return next((limit for limit in _ROUND_LIMITS if limit >= wanted), _ROUND_LIMITS[-1])
