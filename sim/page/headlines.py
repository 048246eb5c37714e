"""The headline figures of the runs, side by side."""

from collections.abc import Sequence

from msgspec import Struct

from apportion.sim.metrics.catalogue import METRICS, median_tenant_wait
from apportion.sim.report import Run

_TITLES = {
    "succeeded": ("Jobs that succeeded", ""),
    "refused": ("Jobs refused", "at submission"),
    "never_started": ("Jobs never started", ""),
    "failed": ("Jobs that failed", ""),
    "wait.p50": ("Wait, median", "to the first start"),
    "wait.p95": ("Wait, p95", ""),
    "wait.longest": ("Wait, longest", ""),
    "completion.p95": ("Completion, p95", "from submission"),
    "utilisation": ("Utilisation", "of {resource}"),
    "fragmentation": ("Fragmentation", "of {resource}"),
    "fairness_index": ("Fairness index", "0 is even"),
    "long_run_fairness_index": ("Long-run fairness index", ""),
    "preemptions": ("Preemptions", "in tasks"),
    "lost_work": ("Lost work", "in hours of {resource}"),
    "recovery.p95": ("Recovery, p95", "to the next start"),
    "promises.moved": ("Promises moved", "with a cause"),
    "promises.withdrawn": ("Promises withdrawn", "with a cause"),
    "promises.missed": ("Promises missed", "without a word"),
}
_EVEN_IF_ZERO = ("succeeded", "wait.p50", "wait.p95", "utilisation", "preemptions")


class Cell(Struct, frozen=True):
    text: str
    bar: float  # A percentage of the largest in its row.
    best: bool


class Headline(Struct, frozen=True):
    metric: str
    title: str
    note: str
    cells: list[Cell]


def headlines(runs: Sequence[Run]) -> list[Headline]:
    rows = []
    for name, (title, note) in _TITLES.items() if runs else ():
        values = [METRICS[name].read(run, run.overall) for run in runs]
        if name.startswith("promises."):
            if any(values) or (name == "promises.missed" and any(r.promises.made for r in runs)):
                rows.append(Headline(name, title, note, _promises(name, runs)))
        elif any(values) or name in _EVEN_IF_ZERO:
            note = note.format(resource=runs[0].resource)
            rows.append(Headline(name, title, note, _cells(name, values)))
        if name == "wait.p95" and any(medians := [median_tenant_wait(run) for run in runs]):
            cells = _cells(name, medians)
            rows.append(Headline(f"tenant=*:{name}", title, "of the median tenant", cells))
    return rows


def _cells(name: str, values: Sequence[float | None]) -> list[Cell]:
    """The best is judged as shown, so no run wins by a digit that the reader cannot see."""
    metric = METRICS[name]
    known = [value for value in values if value is not None]
    best = metric.show((max if metric.more_is_better else min)(known, default=None))
    differ = len(set(map(metric.show, known))) > 1
    if metric.absent_is_zero and None in values:  # Nothing to measure beats any figure.
        differ = False
    return [
        Cell(
            metric.show(value),
            bar=round(100 * value / max(known), 1) if value else 0,
            best=differ and metric.show(value) == best,
        )
        for value in values
    ]


def _promises(name: str, runs: Sequence[Run]) -> list[Cell]:
    """A run that promised nothing has missed nothing, which is not to its credit."""
    made = [run.promises for run in runs]
    read = METRICS[name].read
    cells = _cells(name, [read(run, run.overall) if run.promises.made else None for run in runs])
    return [
        Cell(f"{cell.text} of {each.made:,}" if each.made else "none made", cell.bar, cell.best)
        for cell, each in zip(cells, made, strict=True)
    ]
