"""The pods that start, that are evicted, that are promised a start and that wait."""

from collections import defaultdict
from collections.abc import Sequence

from apportion.cli.terminal.page import Column, Page, Span
from apportion.spec.model.events import EvictionReason
from apportion.spec.output.phrases import without_place
from apportion.spec.output.plan import Pending, PendingReason, Placement, Preemption
from apportion.spec.output.units import show_count, show_duration, show_names

_MOST_ROWS = 12
_MOST_GROUPS = 5
_MOST_NAMES = 2

_POD, _NODE, _GPUS = Column("POD"), Column("NODE"), Column("GPUS", numeric=True)
_PURPOSES = {
    EvictionReason.RECLAIM: "to reclaim a guarantee",
    EvictionReason.PRIORITY: "for a higher priority",
    EvictionReason.STARVATION: "to keep a promise",
    EvictionReason.FAIR_SHARE: "to restore fair shares",
}


def write_starts(page: Page, placements: Sequence[Placement]) -> None:
    if not placements:
        return
    shown = placements[: page.most(_MOST_ROWS)]
    page.heading("Starts")
    page.table(
        (_POD, _NODE, _GPUS, Column("AFTER")),
        (
            (Span(p.task, "green"), p.node, _gpus(p.gpus), show_names(p.after, page.most(1)))
            for p in shown
        ),
    )
    if hidden := len(placements) - len(shown):
        page.not_shown(show_count(hidden, "more start"))


def write_evictions(page: Page, preemptions: Sequence[Preemption]) -> None:
    by_reason: dict[EvictionReason, list[Preemption]] = defaultdict(list)
    # Victims without an owner are lost for good, so they are the last to be left out.
    for preemption in sorted(preemptions, key=lambda p: p.owner is not None):
        by_reason[preemption.reason].append(preemption)
    for reason, victims in by_reason.items():
        shown = victims[: page.most(_MOST_ROWS)]
        page.heading(f"Evictions {_PURPOSES[reason]}")
        page.table(
            (_POD, _NODE, _GPUS, Column("RAN", numeric=True), Column("FOR")),
            (
                (_victim(p), p.node, _gpus(p.gpus), show_duration(p.runtime_seconds), p.for_task)
                for p in shown
            ),
        )
        if shown[0].owner is None:
            page.paragraph(Span("* has no owner, so nothing will recreate it", "bold red"))
        if hidden := len(victims) - len(shown):
            page.not_shown(show_count(hidden, "more eviction"))


def write_promises(page: Page, pending: Sequence[Pending]) -> None:
    jobs: dict[tuple[str, str], list[Pending]] = defaultdict(list)
    for pod in pending:
        if pod.start_by:
            jobs[pod.start_by, pod.tenant].append(pod)
    if not jobs:
        return
    shown = sorted(jobs.items())[: page.most(_MOST_ROWS)]
    page.heading("Promises")
    page.table(
        (Column("START BY"), _GPUS, Column("PODS")),
        (
            (
                Span(start_by, "cyan"),
                _gpus(sum(pod.gpus for pod in pods)),
                show_names([pod.task for pod in pods], page.most(1)),
            )
            for (start_by, _), pods in shown
        ),
    )
    if hidden := len(jobs) - len(shown):
        page.not_shown(show_count(hidden, "later promise"))


def write_waiting(page: Page, pending: Sequence[Pending]) -> None:
    if not pending:
        return
    groups: dict[tuple[str, ...], list[Pending]] = defaultdict(list)
    for pod in pending:
        groups[pod.reason, without_place(pod.message), pod.remedy].append(pod)
    shown = _foremost(list(groups.values()), page.most(_MOST_GROUPS))
    page.heading("Waiting")
    for group in shown:
        first = group[0]
        names = show_names([pod.task for pod in group], page.most(_MOST_NAMES))
        page.paragraph(Span(f"{first.reason}:", "yellow"), show_count(len(group), "pod"))
        is_shared = all(pod.message == first.message for pod in group)
        why = first.message if is_shared else without_place(first.message)
        lines = {"who": names, "why": why, "fix": first.remedy, "when": _when(group)}
        for label, text in lines.items():
            if text:
                page.paragraph(text, label=Span(f"{label:5}", "dim"), depth=2)
    if hidden := len(pending) - sum(map(len, shown)):
        messages = show_count(len(groups) - len(shown), "other message")
        page.not_shown(f"{show_count(hidden, 'pod')} with {messages}")
    elif any(len(group) > page.most(_MOST_NAMES) for group in shown):
        page.paragraph(Span("--all or --output json names every pod.", "dim"))


def _when(group: Sequence[Pending]) -> str:
    if not (times := sorted({pod.estimated_start for pod in group if pod.estimated_start})):
        return ""
    span = f"{times[0]} to {times[-1]}" if times[1:] else times[0]
    return f"estimated start {span} (not a promise)"


def _foremost(groups: list[list[Pending]], most: int) -> list[list[Pending]]:
    """The most urgent group of every reason, then the next most urgent, in the plan's order."""
    firsts: dict[PendingReason, int] = {}
    for index, group in enumerate(groups):
        firsts.setdefault(group[0].reason, index)
    ranked = list(dict.fromkeys([*firsts.values(), *range(len(groups))]))
    return [groups[index] for index in sorted(ranked[: max(most, len(firsts))])]


def _gpus(count: int) -> str:
    return str(count) if count else ""


def _victim(preemption: Preemption) -> Span:
    if preemption.owner is None:
        return Span(f"{preemption.victim} *", "bold red")
    return Span(preemption.victim, "red")
