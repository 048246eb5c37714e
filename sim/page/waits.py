"""Waits by tenant and by class, and the jobs that waited longest."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from apportion.sim.page.axes import WaitAxis
from apportion.sim.page.tenants import MOST_ROWS
from apportion.sim.report import Figures, JobReport, Run

_MOST_JOBS = 5

Row = tuple[str, Figures | None]  # None if the run has no such tenant or class.


class WaitPanel(Struct, frozen=True):
    tenants: list[Row]
    classes: list[Row]
    slowest: list[tuple[int, JobReport]]  # With its wait.


class WaitChart(Struct, frozen=True):
    axis: WaitAxis
    panels: list[WaitPanel]
    classes: int


def waits(runs: Sequence[Run]) -> WaitChart:
    tenants = _rows([{each.name: each for each in run.tenants} for run in runs])
    classes = _rows([run.classes for run in runs])
    panels = list(map(WaitPanel, tenants, classes, map(_slowest, runs)))
    return WaitChart(
        WaitAxis.over(runs), panels, len({name for run in runs for name in run.classes})
    )


def _rows(groups: Sequence[Mapping[str, Figures]]) -> list[list[Row]]:
    """The same rows for every run, led by the worst p95 in any of them."""
    worst: dict[str, int] = defaultdict(int)
    for group in groups:
        for name, figures in group.items():
            worst[name] = max(worst[name], figures.wait.p95 or 0)
    names = sorted(worst, key=lambda name: (-worst[name], name))[:MOST_ROWS]
    return [[(name, group.get(name)) for name in names] for group in groups]


def _slowest(run: Run) -> list[tuple[int, JobReport]]:
    waited = (
        ((job.attempts[0].start if job.attempts else run.seconds) - job.submit, job)
        for job in run.jobs
        if job.attempts or job.state == "pending"
    )
    slowest = heapq.nlargest(_MOST_JOBS, waited, key=lambda each: each[0])
    return [(wait, job) for wait, job in slowest if wait]
