"""What a cluster that runs tasks by itself reports, as Kubernetes does, and what follows.

None of these takes any room, or else it is a fact, so none can be refused.
No ledger keeps them: a new leader observes anew.
"""

from collections.abc import Mapping
from typing import Literal

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import PriorityClass, Task
from apportion.spec.model.events import BaseEvent, Event


class TaskSeen(BaseEvent, frozen=True, kw_only=True):
    """A task has come or changed. It may not yet show a bind or an eviction that is on its way."""

    task: Task
    uid: str = ""  # Tells it from other tasks that have had its name.
    awaits_volume: bool = False
    stands_in: bool = False  # For a pod that is not made yet: it may hold room, but never starts.

    @property
    def deleted(self) -> int | None:
        """When its grace ends, if it has been told to stop."""
        return self.task.deletion.due if self.task.deletion else None


class TaskGone(BaseEvent, frozen=True, kw_only=True):
    """It has finished, or exists no more. Another task may take its name."""

    task: str
    uid: str = ""
    finished: bool = False  # It ran to its own end.
    failed: bool = False  # And that was a failure.
    unexplained: bool = False  # Nobody saw whether it finished or was taken away.


class BindFailed(BaseEvent, frozen=True, kw_only=True):
    """A task that was started is certainly not bound, and will not be."""

    task: str
    refused: bool  # False if it was only dropped with one that was.


class StopFailed(BaseEvent, frozen=True, kw_only=True):
    """A task that was told to stop runs on."""

    task: str
    refused: bool


class VolumeFailed(BaseEvent, frozen=True, kw_only=True):
    """A task's volume cannot be made on `node`, or with None anywhere, before `until`."""

    task: str
    node: str | None
    until: int


class RoomTaken(BaseEvent, frozen=True, kw_only=True):
    """Other schedulers keep taking the room that is freed for a task, so it rests."""

    task: str
    until: int


class DeadlineLifted(BaseEvent, frozen=True, kw_only=True):
    """Nothing counts on the end that a task had before its deadline was raised."""

    task: str


class NodeRemoved(BaseEvent, frozen=True, kw_only=True):
    """Its tasks hold their limits until they are gone too."""

    node: str


class SettingsSeen(BaseEvent, frozen=True, kw_only=True):
    """These parts of a Cluster, whole."""

    classes: Mapping[str, PriorityClass] = {}
    default_class: str = ""
    quotas: Mapping[str, Amounts] = {}
    budgets: Mapping[str, int] = {}
    gangs: Mapping[str, int | None] = {}


class TimePassed(BaseEvent, frozen=True, kw_only=True):
    """All that was known by this time has been reported."""


class Nominated(BaseEvent, frozen=True, kw_only=True):
    """The node on which room stays held for a task, even if its bind fails; or none any more."""

    task: str
    node: str | None


class GangUnsettled(BaseEvent, frozen=True, kw_only=True):
    """These members are about to be bound, or evicted, one at a time."""

    gang: str
    members: tuple[str, ...]
    starting: bool


class GangUndone(BaseEvent, frozen=True, kw_only=True):
    """A task is told to stop, since too little of its gang runs."""

    task: str
    gang: str
    cause: Literal["bind", "eviction", "member"]
    until: int


Observation = (
    TaskSeen
    | TaskGone
    | BindFailed
    | StopFailed
    | VolumeFailed
    | RoomTaken
    | DeadlineLifted
    | NodeRemoved
    | SettingsSeen
    | TimePassed
    | Nominated
    | GangUnsettled
    | GangUndone
)

AnyEvent = Event | Observation
