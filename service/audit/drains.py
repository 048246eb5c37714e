"""The attempts that a drain stopped. The kernel has no part in that, so the server records it."""

from collections.abc import Iterator

import msgspec

from apportion.service.server.leader.attempts import DRAIN
from apportion.service.server.leader.records import Progress
from apportion.service.server.leader.runs import job_of
from apportion.spec.model.events import Event, Recorded

_PROGRESS = msgspec.json.Decoder(Progress)


class Drains:
    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()

    def victims(self, event: Event) -> Iterator[tuple[str, str]]:
        """Each task, with its node, that this event is the first to show as drained."""
        if not isinstance(event, Recorded) or event.kind != "progress":
            return
        if not event.value or DRAIN.encode() not in event.value:
            return
        for attempt in _PROGRESS.decode(event.value).attempts:
            drained = attempt.eviction and attempt.eviction.reason == DRAIN
            if drained and (event.key, attempt.fence) not in self._seen:
                self._seen.add((event.key, attempt.fence))
                job, alone = job_of(event.key), len(attempt.members) == 1
                for rank, member in enumerate(attempt.members):
                    yield job if alone else f"{job}/{rank}", member.node
