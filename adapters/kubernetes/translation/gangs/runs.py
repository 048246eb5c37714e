"""Which members of a group are of its present run. A PodGroup can outlive many."""

import math
from datetime import datetime
from typing import NamedTuple

from apportion.adapters.kubernetes.decoding.workloads import PodOwner
from apportion.adapters.kubernetes.translation.gangs.membership import Membership
from apportion.adapters.kubernetes.translation.pods import LivePod


class Member(NamedTuple):
    pod: LivePod
    says: Membership
    job: str = ""  # The batch Job that made it.
    top: PodOwner | None = None  # The topmost of its owners that are known.

    @property
    def has_succeeded(self) -> bool:
        return self.pod.status.phase == "Succeeded"

    @property
    def has_started(self) -> bool:
        return bool(self.pod.spec.node_name) or self.has_succeeded

    @property
    def owner(self) -> tuple[str, ...] | None:
        if self.top:
            return type(self.top).__name__, self.top.metadata.name, self.top.metadata.uid
        references = self.pod.metadata.owner_references
        return next(
            ((each.kind, each.name, each.uid) for each in references if each.controller), None
        )


def of_this_run(members: list[Member]) -> list[Member]:
    """Those that are left, and those that have succeeded under their owners or beside them."""
    live = [each for each in members if not each.has_succeeded]
    if len(live) in (0, len(members)):
        return live
    owners = {each.owner for each in live} - {None}
    run, others = list[Member](), list[Member]()
    for each in members:
        (others if each.has_succeeded and each.owner not in owners else run).append(each)
    minimum = max((each.says.shape.minimum for each in live if each.says.shape), default=0)
    are_owned = all(each.owner for each in others)
    if not others or (are_owned and min(len(run), len(others)) >= minimum):
        return run
    others.sort(key=_started, reverse=True)
    run += (beside := _started_since(min(map(_made, run)), others))
    if are_owned or beside:
        return run
    # A bare pod that replaces a failed one is newer than all the rest, but just completes them.
    last = _started_since(_started(others[0]), others)
    return run + last if len(run) + len(last) <= minimum else run


def _started_since(time: float, latest_first: list[Member]) -> list[Member]:
    """A gang starts once all of it is made, so what started before that was of an earlier run."""
    for place, each in enumerate(latest_first):
        if _started(each) < time:
            return latest_first[:place]
        time = min(time, _seconds(each.pod.metadata.creation_timestamp, time))
    return latest_first


def _made(member: Member) -> float:
    own = _seconds(member.pod.metadata.creation_timestamp, -math.inf)
    return min(own, _seconds(member.top.metadata.creation_timestamp, own)) if member.top else own


def _started(member: Member) -> float:
    return _seconds(
        member.pod.status.start_time or member.pod.metadata.creation_timestamp, math.inf
    )


def _seconds(moment: datetime | None, default: float) -> float:
    return default if moment is None else moment.timestamp()
