"""What a cycle did to reservations, as far as it is worth telling."""

from collections.abc import Iterator
from typing import Literal

from apportion.core.cycle import Outcome
from apportion.spec.model.cluster import Reservation
from apportion.spec.model.events import Reserved

Change = Literal["made", "moved", "paused", "resumed", "withdrawn"]


def reservation_changes(outcome: Outcome) -> Iterator[tuple[Change, Reserved]]:
    """Not progress, nor the end of one whose job has started or left."""
    held: dict[str, Reservation | None] = dict(outcome.before.cluster.reservations)
    for event in outcome.events:
        if isinstance(event, Reserved) and _waits(outcome, event.job):
            if change := _change(held.get(event.job), event):
                yield change, event
            held[event.job] = event.reservation


def _waits(outcome: Outcome, name: str) -> bool:
    work = outcome.before.works.get(name)
    return work is not None and not work.task.node


def _change(old: Reservation | None, event: Reserved) -> Change | None:
    if (new := event.reservation) is None:
        return "withdrawn" if event.cause else None
    if new.holds == "nothing":
        return None if old and old.holds == "nothing" else "paused"
    if old is None:
        return "made"
    if old.holds == "nothing":
        return "resumed"
    return "moved" if new.nodes != old.nodes else None
