"""Waiting and GPU use with an empty policy and no stated runtime, beside `aging: never`.

Prints the table on starvation of docs/performance.md, and exits 1 if a target is missed.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from measure import header, row
from msgspec.structs import replace

from apportion.adapters import workloads
from apportion.sim.engine import run
from apportion.sim.record import JobRecord, Record
from apportion.sim.scenarios.built_in import BUILT_IN
from apportion.sim.scenarios.parts import (
    GPU_NODE,
    JobTemplate,
    Size,
    Stream,
    cluster,
    gpus,
    workload,
)
from apportion.sim.scenarios.scenario import Scenario
from apportion.spec.model.amounts import count_gpus
from apportion.spec.model.policy import Policy

LARGE = 8  # GPUs.
STARVED = 5  # Large jobs starve where their longest wait is this many times that of all others.
HOUR = 3600
TRACE_RUNS = ((12, 1), (14, 3), (20, 10))  # Nodes, and compression.


class Figures(NamedTuple):
    unstarted: int  # Of the jobs that fit.
    large: int | None  # The longest wait, in seconds.
    floor: int | None  # Of that wait, for a scheduler that cannot undo earlier starts.
    others: int
    use: float | None  # Of the GPUs, while jobs arrive.


def _gpus(job: JobRecord) -> int:
    return count_gpus(job.submission.request) * job.submission.tasks


def _drained(record: Record, job: JobRecord) -> int:
    """Its wait, by GPUs alone, had the best nodes drained from its arrival."""
    asked, submit = count_gpus(job.submission.request), job.submission.submit
    leaving = defaultdict[str, list[tuple[int, int]]](list)
    for other in record.jobs:
        for attempt in (each for each in other.attempts if each.start < submit < each.end):
            for node in attempt.nodes:
                leaving[node].append((attempt.end, count_gpus(other.submission.request)))
    waits = []
    for name, node in record.nodes.items():
        if all(n <= node.allocatable.get(r, n) for r, n in job.submission.request.items()):
            free, at = count_gpus(node.allocatable) - sum(n for _, n in leaving[name]), submit
            for end, freed in sorted(leaving[name]):
                free, at = (free + freed, end) if free < asked else (free, at)
            waits += [at - submit] * (free // asked > 0)
    return max(sorted(waits)[: job.submission.tasks], default=0)


def _figures(record: Record) -> Figures:
    jobs = [job for job in record.jobs if not (job.cause or "").startswith(("shape", "constraint"))]
    waits: dict[bool, list[int]] = {True: [], False: []}
    for job in jobs:
        start = job.attempts[0].start if job.attempts else record.end
        waits[_gpus(job) >= LARGE].append(start - job.submission.submit)
    arrivals = sorted(job.submission.submit for job in jobs)
    first, last = arrivals[len(jobs) // 100], arrivals[-1]  # A trace may begin with a long lull.
    used = sum(
        _gpus(job) * max(0, min(attempt.end, last) - max(attempt.start, first))
        for job in jobs
        for attempt in job.attempts
    )
    there = (last - first) * sum(count_gpus(node.allocatable) for node in record.nodes.values())
    unstarted = sum(not job.attempts for job in jobs)
    large = max(waits[True], default=None)
    floor = max((_drained(record, job) for job in jobs if _gpus(job) >= LARGE), default=None)
    return Figures(unstarted, large, floor, max(waits[False]), used / there if there else None)


def _unstated(scenario: Scenario) -> Scenario:
    """It runs until every job has ended, or for twice its time if some never do."""
    jobs = tuple(replace(job, max_runtime=None) for job in scenario.workload.jobs)
    is_endless = any(job.duration is None for job in jobs)
    until = 2 * scenario.until if scenario.until and is_endless else None
    unstated = replace(scenario.workload, jobs=jobs)
    return replace(scenario, workload=unstated, changes=(), until=until)


def _week() -> Scenario:
    """Small jobs keep four nodes full for seven days, and seven jobs ask for a whole node."""
    week = 7 * 24 * HOUR
    small = JobTemplate(class_name="", sizes=(Size(100, gpus(1)),), median=HOUR, longest=4 * HOUR)
    large = replace(small, sizes=(Size(100, gpus(LARGE)),))
    streams = [Stream("a", small, 60, 0, 600), Stream("a", small, 4000, 0, week)]
    jobs = workload(0, [*streams, Stream("b", large, 7, HOUR, week)])
    return Scenario(workload=jobs, cluster=cluster(4, GPU_NODE))


def _scenarios(seeds: int, traces: Path | None) -> Iterator[tuple[str, Scenario]]:
    for name, each in BUILT_IN.items():
        for seed in range(seeds if name == "large-gangs" else 1):
            yield f"`{name}`, seed {seed}", each.build(seed)
    yield "a busy week", _week()
    if traces:
        pods = workloads.load_workload(str(traces / "openb_pod_list_default.csv"))
        nodes = workloads.load_nodes(str(traces / "openb_node_list_gpu_node.csv"))
        for count, factor in TRACE_RUNS:
            jobs = workloads.compress_arrivals(pods, factor)
            some = workloads.sample_nodes(nodes, count, 0)
            yield f"openb, {count} nodes, {factor}x", Scenario(workload=jobs, cluster=some)


def _misses(ours: Figures, never: Figures) -> Iterator[str]:
    if ours.unstarted:
        yield "a job never starts"
    starve = never.large is not None and never.large > STARVED * max(HOUR, never.others)
    if starve and 5 * (ours.large or 0) > (never.large or 0):
        yield "wait of large jobs"
    if (ours.use or 0) < (never.use or 0) - 0.03:
        yield "GPU use"


def _both(ours: float | None, never: float | None, unit: float) -> str:
    return "" if ours is None or never is None else f"{ours / unit:,.1f} / {never / unit:,.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder that holds traces/")
    parser.add_argument("--only", default="", help="a part of the names of the workloads to run")
    parser.add_argument("--seeds", type=int, default=3, help="of `large-gangs`")
    options = parser.parse_args()
    waits = "longest wait of a large job, hours", "its floor", "of any other"
    header("Starvation", "workload", "never started", *waits, "GPUs in use, %", "target missed")
    missed = False
    for name, scenario in _scenarios(options.seeds, options.data and options.data / "traces"):
        if options.only in name:
            ours, never = (
                _figures(run(replace(_unstated(scenario), policy=policy)))
                for policy in (Policy(), Policy(aging="never"))
            )
            waited = (_both(*each, HOUR) for each in zip(ours[1:4], never[1:4], strict=True))
            use, misses = _both(ours.use, never.use, 0.01), list(_misses(ours, never))
            row(name, ours.unstarted, *waited, use, ", ".join(misses))
            missed |= bool(misses)
    sys.exit(missed)


if __name__ == "__main__":
    main()
