"""What a cluster that runs tasks by itself reports, as Kubernetes does.

These are facts, so none can be refused. No ledger keeps them: a new leader observes anew.
"""

from collections.abc import Mapping

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import PriorityClass, Task
from apportion.spec.model.events import BaseEvent, Event


class TaskSeen(BaseEvent, frozen=True, kw_only=True):
    """A task has come or changed. It may not yet show a bind or an eviction that is on its way."""

    task: Task
    min_member: int | None = None  # Of its gang.
    deleted: int | None = None  # When its grace ends, if it has been told to stop.
    awaits_volume: bool = False


class TaskGone(BaseEvent, frozen=True, kw_only=True):
    """It has finished, or exists no more. Another task may take its name."""

    task: str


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


class NodeRemoved(BaseEvent, frozen=True, kw_only=True):
    """Its tasks hold their limits until they are gone too."""

    node: str


class SettingsSeen(BaseEvent, frozen=True, kw_only=True):
    """These parts of a Cluster, whole."""

    classes: Mapping[str, PriorityClass] = {}
    default_class: str = ""
    quotas: Mapping[str, Amounts] = {}
    budgets: Mapping[str, int] = {}


Observation = (
    TaskSeen | TaskGone | BindFailed | StopFailed | VolumeFailed | NodeRemoved | SettingsSeen
)

AnyEvent = Event | Observation
