"""Gives the leader what the watches bring, as observations."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.memory import Memory
from apportion.service.kube.informer import Informer, Seen
from apportion.service.kube.unread import without_kinds
from apportion.service.kube.writes import Ref
from apportion.spec.model import observations as seen
from apportion.spec.model.cluster import Node, Task
from apportion.spec.model.events import NodeChanged, PolicyChanged
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy
from apportion.spec.model.schedulers import as_seen


class Feed:
    def __init__(self, informer: Informer, leader: Leader, memory: Memory) -> None:
        self.informer, self.leader = informer, leader
        self.tasks: Mapping[str, Task] = leader.books.tasks
        self._memory = memory
        self._policy: Policy | None = None
        self._nodes: Mapping[str, Node] = {}
        self._settings: seen.SettingsSeen | None = None
        self._stand_ins: dict[str, str] = {}  # By name, the uid of the member that was lost.

    def ref(self, name: str) -> Ref:
        """A stand-in has no uid, and nothing is written for it."""
        return Ref(name, "") if name in self._stand_ins else self.informer.pods[name].ref

    def current(self, pod: Ref) -> Seen | None:
        found = self.informer.pods.get(pod.name)
        return found if found and found.ref == pod else None

    def catch_up(self, now: int, policy: Policy, failures: Iterable[AnyEvent] = ()) -> None:
        """`failures` is read once the pods are up to date."""
        changed, departed = self.informer.catch_up()
        events: list[AnyEvent] = []
        if policy != self._policy:
            # Pods are made by others, so no policy admits them, and none can be kept for them.
            in_force = replace(policy, versioned=False)
            if self._policy is None:
                self.leader.resume(now, self._memory, in_force)
            self._policy = policy
            events.append(PolicyChanged(at=now, policy=in_force))
        events += (self._gone(now, pod) for pod in departed)
        events += (*self._setting(now), *self._pods(now, changed), *failures)
        self.leader.observe(now, events)

    def renew_stand_ins(self, now: int) -> None:
        """The room that one has held passes to the pod that it stood for."""
        facts = self.leader.books.state.facts
        wanted, events = facts.stand_ins(), list[AnyEvent]()
        heirs = {uid: name for name, uid in facts.places.heirs.items() if self._stand_ins}
        for name, uid in list(self._stand_ins.items()):
            if uid not in wanted:
                del self._stand_ins[name]
                events.append(seen.TaskGone(at=now, task=name))
                if (node := self.tasks[name].nominated) and uid in heirs:
                    events.append(seen.Nominated(at=now, task=heirs[uid], node=node))
        for uid, task in wanted.items():
            if task.name not in self._stand_ins:
                self._stand_ins[task.name] = uid
                events.append(seen.TaskSeen(at=now, task=task, uid=task.name, stands_in=True))
        if events:
            self.leader.observe(now, events)

    def _setting(self, now: int) -> Iterator[AnyEvent]:
        live = self.informer.live
        if (nodes := live.setting.nodes) is not self._nodes:
            for name in sorted(self._nodes.keys() - nodes.keys()):
                yield seen.NodeRemoved(at=now, node=name)
            for name, node in nodes.items():
                if node is not self._nodes.get(name):
                    yield NodeChanged(at=now, node=node)
            self._nodes = nodes
        parts = ("classes", "default_class", "quotas", "budgets")
        settings = seen.SettingsSeen(
            at=0, gangs=dict(live.gangs), **{part: getattr(live.setting, part) for part in parts}
        )
        if settings != self._settings:
            self._settings = settings
            yield replace(settings, at=now)

    def _gone(self, now: int, pod: Ref) -> seen.TaskGone:
        how = self.informer.endings.get(pod)
        return seen.TaskGone(
            at=now,
            task=pod.name,
            uid=pod.uid,
            finished=how in ("succeeded", "failed"),
            failed=how == "failed",
            unexplained=how is None,
        )

    def _pods(self, now: int, changed: set[str]) -> Iterator[AnyEvent]:
        live = self.informer.live
        for name in sorted(changed):
            if not (pod := self.informer.pods.get(name)):
                continue
            if not (task := live.tasks.get(name)):
                yield self._gone(now, pod.ref)
                continue
            if task.node:
                task = replace(task, started=pod.since or task.started)
                task = as_seen(task, ours=pod.ours) or task
            if self.informer.unread:
                task = without_kinds(task, live.owners_of(name), self.informer.unread)
            yield seen.TaskSeen(
                at=now,
                task=task,
                uid=pod.ref.uid,
                awaits_volume=name in live.awaiting_volumes,
            )
