"""Which pods cool down on Kubernetes, where a victim returns as another pod (docs/kube.md)."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass

from apportion.proofs.machines.subject import require
from apportion.spec.model.cluster import Task
from apportion.spec.model.observations import TaskSeen

_SLACK = 10  # For the grace of a victim that went early, and a tick.


def _family(task: Task) -> tuple[str, str]:
    return task.namespace, task.gang or task.owner or task.name


@dataclass
class _Victim:
    family: tuple[str, str]
    evicted_at: int
    cooldown: int
    seen_at: int  # When it was first seen to be gone, once it is.
    shown: bool = True
    deleted: bool = False  # By this eviction.


class Cooldowns:
    """A victim's cooldown passes to one pod of its family: not to none, and not to several."""

    def __init__(self, reached: Counter[str]) -> None:
        self._reached = reached
        self._victims: dict[str, _Victim] = {}  # By uid.
        self._under_way: set[str] = set()

    def evict(self, pod: TaskSeen, cooldown: int, now: int) -> None:
        if cooldown:
            self._victims[pod.uid] = _Victim(_family(pod.task), now, cooldown, now)
            self._under_way.add(pod.uid)

    def settle(self, pod: TaskSeen, *, deleted: bool) -> None:
        if pod.uid in self._under_way:
            self._under_way.remove(pod.uid)
            self._victims[pod.uid].deleted = deleted

    def crash(self) -> None:
        """The stored state may be older than a victim's going."""
        self._under_way.clear()
        for victim in self._victims.values():
            victim.shown = True

    def judge(
        self,
        pods: Mapping[str, TaskSeen],
        tasks: Mapping[str, Task],
        binds: Container[str],
        now: int,
    ) -> None:
        """The pods as the watch has shown them, beside the leader's tasks."""
        shown = {pod.uid for pod in pods.values()}
        for uid, victim in self._victims.items():
            if victim.shown:
                victim.seen_at, victim.shown = now, uid in shown
        unbound = [pod for pod in pods.values() if not pod.task.node]
        waiting = [tasks[pod.task.name] for pod in unbound if pod.uid not in binds]
        cooling = Counter(_family(task) for task in waiting if task.evicted)
        victims = [v for v in self._victims.values() if now <= v.seen_at + v.cooldown + _SLACK]
        most = Counter(victim.family for victim in victims)
        require(cooling <= most, "cooldown-passes-to-one-pod", cooling, most)
        binding = {_family(pod.task) for pod in unbound if pod.uid in binds}
        for victim in victims:
            family, at = victim.family, victim.evicted_at
            if victim.deleted and now < at + victim.cooldown and family not in binding:
                younger = [t for t in waiting if _family(t) == family and (t.created or 0) >= at]
                self._reached["more new pods than victims"] += len(younger) > most[family]
                require(cooling[family] or not younger, "cooldown-passes-to-one-pod", victim)
