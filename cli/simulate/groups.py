"""The figures of each tenant and class, with a row for each run."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from apportion.cli.terminal.page import Column, Page
from apportion.sim.metrics.catalogue import METRICS
from apportion.sim.report import Figures, Run, TenantFigures
from apportion.spec.model.amounts import CPU, is_bytes, is_gpu
from apportion.spec.output.units import show_count

_MOST_GROUPS = 12

_Group = dict[str, tuple[Run, Figures]]  # By the label of the run.


def hours_of(resource: str) -> str:
    if is_gpu(resource):
        return "GPU-hours"
    return {CPU: "CPU-hours"}.get(resource, "GiB-hours" if is_bytes(resource) else "device-hours")


def write_tenants(page: Page, runs: Sequence[Run], labels: Sequence[str]) -> None:
    groups = _groups(runs, labels, lambda run: {each.name: each for each in run.tenants})
    _write(page, "Tenants", "tenant", groups, runs[0].resource)


def write_classes(page: Page, runs: Sequence[Run], labels: Sequence[str]) -> None:
    groups = _groups(runs, labels, lambda run: run.classes)
    if len(groups) > 1:  # One class would only repeat the totals.
        _write(page, "Classes", "class", groups, runs[0].resource)


def _groups(
    runs: Sequence[Run], labels: Sequence[str], of: Callable[[Run], Mapping[str, Figures]]
) -> dict[str, _Group]:
    groups: dict[str, _Group] = {}
    for label, run in zip(labels, runs, strict=True):
        for name, figures in of(run).items():
            groups.setdefault(name, {})[label] = run, figures
    return groups


def _write(
    page: Page, heading: str, noun: str, groups: Mapping[str, _Group], resource: str
) -> None:
    if not groups:
        return
    worst_first = sorted(groups, key=lambda name: (-_longest_wait(groups[name]), name))
    shown = {name: groups[name] for name in sorted(worst_first[: page.most(_MOST_GROUPS)])}
    page.heading(heading)
    waits = ("JOBS", "DONE", "WAIT P50", "P95", "LONGEST", "SHARE", "DUE")
    page.table(_columns(noun, waits), _rows(shown, _waits))
    page.blank()
    work = ("PREEMPTED", "RECOVERY P95", f"{hours_of(resource).upper()} LOST", "BILLED")
    page.table(_columns(noun, work), _rows(shown, _work))
    if hidden := len(groups) - len(shown):
        page.not_shown(f"{show_count(hidden, 'other')} with shorter waits")


def _longest_wait(group: _Group) -> int:
    return max(figures.wait.longest or 0 for _, figures in group.values())


def _columns(noun: str, titles: Sequence[str]) -> list[Column]:
    return [Column(noun.upper()), Column("RUN"), *(Column(each, numeric=True) for each in titles)]


def _rows(
    groups: Mapping[str, _Group], cells: Callable[[Run, Figures], list[str]]
) -> Iterator[list[str]]:
    for name, group in groups.items():
        for index, (label, (run, figures)) in enumerate(group.items()):
            yield ["" if index else name or "(none)", label, *cells(run, figures)]


def _waits(run: Run, figures: Figures) -> list[str]:
    due = METRICS["share"].show(figures.entitlement) if isinstance(figures, TenantFigures) else ""
    names = ("succeeded", "wait.p50", "wait.p95", "wait.longest", "share")
    return [f"{figures.jobs:,}", *_shown(run, figures, names), due]


def _work(run: Run, figures: Figures) -> list[str]:
    return _shown(run, figures, ("preemptions", "recovery.p95", "lost_work", "billed"))


def _shown(run: Run, figures: Figures, names: Sequence[str]) -> list[str]:
    values = ((METRICS[name], METRICS[name].read(run, figures)) for name in names)
    return ["" if value is None else metric.show(value) for metric, value in values]
