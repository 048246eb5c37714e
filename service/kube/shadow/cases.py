"""One pod's case: what each side did about it, from its arrival until it is bound or gone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.service.kube.feed import Feed
from apportion.service.kube.shadow.report import Choice, Comparison, Result
from apportion.service.kube.writes import Ref
from apportion.spec.model.amounts import count_gpus
from apportion.spec.model.cluster import Task
from apportion.spec.output.units import show_time

_LEAVING = "capacity", "it waits for pods that are leaving"


class Victim(NamedTuple):
    ref: Ref
    gpus: int
    lost_gpu_seconds: int

    @staticmethod
    def of(ref: Ref, task: Task | None, now: float) -> "Victim":
        """One measure for both sides: all its time so far, whatever it has saved."""
        if task is None:
            return Victim(ref, 0, 0)
        gpus = count_gpus(task.request)
        return Victim(ref, gpus, gpus * max(0, int(now) - (task.started or int(now))))


@dataclass(slots=True)
class Assignment:
    """Where one side found room for a pod, and at what cost."""

    node: str
    at: float | None  # None until the pods that it `awaits` are gone.
    cycle: int = 0  # The one that found it, if the side is apportion.
    victims: list[Victim] = field(default_factory=list)
    awaits: tuple[Ref, ...] = ()  # They were leaving anyway.

    def staying(self, feed: Feed) -> list[Task]:
        """Its victims that in fact run on."""
        tasks = (feed.tasks.get(each.ref.name) for each in self.victims if feed.current(each.ref))
        return [task for task in tasks if task and not task.terminating]


@dataclass(slots=True)
class Case:
    ref: Ref
    priority: int
    arrived: float
    cluster: Assignment | None = None
    apportion: Assignment | None = None
    tenant: str | None = None  # None until a cycle has seen it.
    gpus: int = 0
    reason: str = ""  # Why apportion last kept it waiting.
    message: str = ""
    missed: bool = False  # The cluster acted on it, and the state before that was not judged.
    logged: bool = False

    @property
    def is_open(self) -> bool:
        """Whether a cycle could still change what apportion says of it."""
        return not (self.cluster or self.apportion or self.missed)

    @property
    def is_judged(self) -> bool:
        return self.tenant is not None and not self.missed

    @property
    def result(self) -> Result:
        if self.cluster:
            return "both" if self.apportion else "cluster_only"
        return "apportion_only" if self.apportion and self.apportion.at is not None else "neither"

    def compared(self, now: float, *, waiting: bool) -> Comparison:
        """The comparison ends when the cluster finds room: what apportion did next is unknown."""
        end = now if self.cluster is None or self.cluster.at is None else self.cluster.at
        result = self.result
        ours = None if result == "neither" else self.apportion
        reason, message = _LEAVING if self.apportion else (self.reason, self.message)
        return Comparison(
            pod=self.ref.name,
            tenant=self.tenant or "",
            gpus=self.gpus,
            arrived=show_time(int(self.arrived)),
            waiting=waiting,
            result=result,
            cluster=self._choice(self.cluster, end),
            apportion=self._choice(ours, end),
            reason=None if ours else reason,
            message=None if ours else message,
        )

    def _choice(self, room: Assignment | None, end: float) -> Choice:
        until = end if room is None or room.at is None else min(room.at, end)
        victims = room.victims if room else []
        return Choice(
            node=room.node if room else None,
            wait_seconds=round(max(0.0, until - self.arrived), 3),
            victims=tuple(sorted(each.ref.name for each in victims)),
            victim_gpus=sum(each.gpus for each in victims),
            lost_gpu_seconds=sum(each.lost_gpu_seconds for each in victims),
        )
