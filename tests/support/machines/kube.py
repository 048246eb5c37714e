"""The world of `kube`: a watch that lags, writes that fail, and a leader that keeps no ledger."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random

from msgspec import json
from msgspec.structs import replace

from apportion.core.cycle import run_cycle
from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.memory import Memory
from apportion.proofs.machines.subject import Subject, require
from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.cluster import Node, Promise, Task
from apportion.spec.model.events import Event
from apportion.spec.model.observations import AnyEvent, TaskSeen
from support.machines.api_server import ApiServer
from support.machines.cooldowns import Cooldowns
from support.machines.safety import FaultMachine
from support.machines.simulation.hostile import CrashError
from support.machines.simulation.world import Change, World

_PATIENCE = 10  # As docs/kube.md gives it, for a tick of up to 3 s.


class KubeWorld(World):
    """It is its leader's store too, which keeps only the last of what that remembers."""

    def __init__(self, subject: Subject, dice: Random) -> None:
        super().__init__(subject, dice)
        self._server, self._policy = ApiServer(self), replace(subject.policy, versioned=False)
        self._stored = json.encode(Memory())
        self._promised: dict[str, tuple[Promise, list[TaskSeen]]] = {}
        self._excused: Counter[str | None] = Counter()  # When the pause after a refusal ends.
        self._cooldowns = Cooldowns(subject.reached)
        self.change_leader(0)

    def take_over(self) -> int:
        return 0

    def read(self, start: int = 0) -> Sequence[Event]:
        return ()

    def append(self, epoch: int, length: int, events: Sequence[Event]) -> bool:
        self._stored = json.encode(self._remember())
        return True

    def change_leader(self, skew: int) -> None:
        """A crash, with the writes that are under way. Clocks are in step, as the docs ask."""
        known = self.leader.books.tasks if hasattr(self, "leader") else {}
        booked = {
            self._pods[n].uid: t.until for n, t in known.items() if t.node and not t.terminating
        }
        self._cooldowns.crash()
        self._writes: list[Callable[[], None]] = []
        self._receipts: list[tuple[TaskSeen, seen.BindFailed | seen.StopFailed]] = []
        self._pods: dict[str, TaskSeen] = {}  # These two as the watch has shown them.
        self._nodes: dict[str, Node] = {}
        self._binds: dict[str, str] = {}  # By uid, as are the next two.
        self._stops: set[str] = set()
        self._refusals: Counter[str] = Counter()
        self._partial_since: dict[str, int] = {}
        self._remember: Callable[[], Memory] = partial(json.decode, self._stored, type=Memory)
        self.leader, self.leader_wakes_at = Leader(self, 0, 0), 0
        self.leader.resume(self.now, self._remember(), self._policy)
        self._remember = self.leader.books.state.facts.remembered
        self._observe(listing=True)
        for name, pod in self._pods.items():
            task = self.leader.books.tasks[name]
            if task.node and pod.uid in booked and not (pod.deleted or task.terminating):
                require(task.until == booked[pod.uid], "booking-outlives-a-crash", task)

    def submit(self, tasks: Sequence[Task], min_member: int | None, runs_for: int | None) -> None:
        self._server.sizes[tasks[0].gang] = min_member
        for task in tasks:
            self._server.create(task, runs_for)

    def cancel(self, task: str) -> None:
        self._server.remove([task])

    def change(self, event: Change) -> None:
        match event:
            case kinds.NodeChanged():
                self._server.nodes[event.node.name] = event.node
            case kinds.NodeLost():
                self._server.nodes.pop(event.node, None)
            case kinds.PolicyChanged():
                self._policy = replace(event.policy, versioned=False)

    def pass_second(self) -> None:
        self.now += 1
        self._server.pass_second()
        if self.now >= self.leader_wakes_at:
            self._observe()
            if self.now % self._policy.tick == 0:
                self._make_pass()
        for _ in range(100):
            if not self._writes or self._server.goes_wrong():
                break
            self._writes.pop(self.dice.randrange(len(self._writes)))()
        if self._writes and self._server.goes_wrong(8):
            self.subject.reached["crash with writes under way"] += 1
            self.change_leader(0)

    def _reports(self, *, listing: bool) -> Iterator[AnyEvent]:
        """Each kind lags by itself, and shows only an object's last change."""
        server, now = self._server, self.now
        if listing or self._policy != self.picture.policy:
            yield (change := kinds.PolicyChanged(at=now, policy=self._policy))
            self.observer.see([change])
        pods, nodes = self._pods, self._nodes
        self._pods = dict(server.pods if listing or not server.goes_wrong() else pods)
        self._nodes = dict(server.nodes if listing or not server.goes_wrong() else nodes)
        if listing or not server.goes_wrong():
            self._settings = seen.SettingsSeen(
                at=now, quotas=server.quotas, budgets=dict(server.budgets)
            )
        for name, pod in pods.items():
            if not self._shown(pod):
                yield seen.TaskGone(
                    at=now, task=name, uid=pod.uid, finished=pod.uid in server.finished
                )
        yield from (seen.NodeRemoved(at=now, node=n) for n in nodes if n not in self._nodes)
        yield from (
            kinds.NodeChanged(at=now, node=n)
            for n in self._nodes.values()
            if n not in nodes.values()
        )
        gangs = {gang: server.sizes[gang] for pod in self._pods.values() if (gang := pod.task.gang)}
        yield replace(self._settings, gangs=gangs)
        yield from (replace(p, at=now) for name, p in self._pods.items() if p != pods.get(name))
        while self._receipts:
            pod, failure = self._receipts.pop(0)
            is_bind = isinstance(failure, seen.BindFailed)
            if (shown := self._shown(pod)) and not (is_bind and shown.task.node):
                self.subject.reached[f"{type(failure).__name__}, refused: {failure.refused}"] += 1
                self._binds.pop(pod.uid, None) if is_bind else self._stops.discard(pod.uid)
                yield replace(failure, at=now)

    def _shown(self, pod: TaskSeen) -> TaskSeen | None:
        found = self._pods.get(pod.task.name)
        return found if found and found.uid == pod.uid else None

    def _observe(self, *, listing: bool = False) -> None:
        self.leader.observe(self.now, list(self._reports(listing=listing)))
        running = Counter(
            t.gang for t in self.leader.books.tasks.values() if t.node and not t.terminating
        )
        for event in self.leader.stop_stranded(self.now):
            require(
                running[event.gang] < self._server.sizes[event.gang], "whole-gang-runs-on", event
            )
            self.subject.reached[f"gang undone for its {event.cause}"] += 1
            self._order_stops([event.task], forced=event.cause == "bind")
        self._judge_gangs()

    def audit(self) -> None:
        """The leader must know what the watch has shown, and what it has written since."""
        cluster, settings = self.leader.books.cluster, self._settings
        same = (cluster.nodes, cluster.quotas, set(cluster.tasks)) == (
            self._nodes,
            settings.quotas,
            set(self._pods),
        )
        require(same, "leader-knows-the-cluster", cluster)
        for name, pod in self._pods.items():
            task, told = cluster.tasks[name], pod.deleted or pod.uid in self._stops
            node = pod.task.node or self._binds.get(pod.uid)
            stuck = pod.task.node and pod.deleted and cluster.observed > pod.deleted + _PATIENCE
            self.subject.reached["pod stuck terminating"] += bool(stuck)
            leaves = (
                task.terminating == (not stuck)
                if pod.task.node and pod.deleted
                else told or not task.terminating
            )
            require(task.node == node and leaves, "leader-knows-the-cluster", task, pod)
        for job, (promise, pods) in list(self._promised.items()):
            if not all((shown := self._shown(pod)) and not shown.task.node for pod in pods):
                del self._promised[job]
            elif not any(pod.uid in self._binds for pod in pods):
                require(cluster.promises.get(job) == promise, "promise-kept", "it is dropped", job)
        self._cooldowns.judge(self._pods, cluster.tasks, self._binds, cluster.observed)
        self.picture.load(cluster)

    def _make_pass(self) -> None:
        self.audit()
        state = self.leader.books.state_at(self.now)
        try:
            outcome = run_cycle(state, self.proposer, self.scout)
        except CrashError:
            outcome = run_cycle(state, None)
        stored = self.leader.commit(outcome)
        self.observer.see(outcome.events, stored if stored.gate_refused else outcome)
        self.note(outcome)
        binds: dict[str, list[TaskSeen]] = defaultdict(list)
        stops: dict[str, list[str]] = defaultdict(list)
        for event in stored.events:
            match event:
                case kinds.Placed(after=()):
                    pod = self._pods[event.task]
                    require(
                        event in outcome.events and not pod.awaits_volume, "bind-is-ready", event
                    )
                    self._binds[pod.uid] = event.node
                    binds[pod.task.gang or event.task].append(pod)
                case kinds.Evicted():
                    pod = self._pods[event.task]
                    self._cooldowns.evict(pod, self.picture.terms(pod.task).cooldown, self.now)
                    stops[self._pods[event.for_task].task.gang or event.for_task].append(event.task)
                case kinds.TimedOut():
                    self._server.disturbed.add(self._pods[event.task].task.gang)
                    self._order_stops([event.task], forced=True)
                case kinds.Promised():
                    promise = Promise(event.lane, event.due, event.nodes)
                    self._promised[event.job] = promise, [self._pods[name] for name in event.nodes]
                case kinds.Withdrawn():
                    self._promised.pop(event.job, None)
        self._writes += (partial(self._bind, pods) for pods in binds.values())
        for names in stops.values():
            self._order_stops(names, forced=False)

    def _bind(self, pods: Sequence[TaskSeen]) -> None:
        """For several, this is the dry run."""
        refused = [
            p for p in pods if self._binds[p.uid] not in self._nodes or self._server.goes_wrong(2)
        ]
        for pod in pods:
            if refused:
                self._receipts.append(
                    (pod, seen.BindFailed(at=0, task=pod.task.name, refused=pod in refused))
                )
            elif pods[1:]:
                self._writes.append(partial(self._bind, [pod]))
            else:
                self._server.bind(pod, self._binds[pod.uid])

    def _order_stops(self, names: Sequence[str], *, forced: bool) -> None:
        pods = [self._pods[name] for name in names]
        self._stops.update(pod.uid for pod in pods)
        self._writes.append(partial(self._stop, pods, forced=forced, dry_run=len(pods) > 1))

    def _stop(self, pods: Sequence[TaskSeen], *, forced: bool, dry_run: bool = False) -> None:
        tried = pods if dry_run else pods[:1]
        refused = next(
            (p for p in tried if not forced and not self._server.allows_eviction(p)), None
        )
        if refused:
            self.observer.timekeeper.forget()
            for pod in pods:
                self._cooldowns.settle(pod, deleted=False)
            pause = _PATIENCE << self._refusals[refused.uid]
            self._refusals[refused.uid] += 1
            self._excused[refused.task.gang] = max(
                self._excused[refused.task.gang], self.now + pause
            )
            self._receipts += (
                (p, seen.StopFailed(at=0, task=p.task.name, refused=p is refused)) for p in pods
            )
            return
        if not dry_run:
            self._cooldowns.settle(pods[0], deleted=True)
            self._server.delete(pods[0], max(1, self.picture.grace(pods[0].task)))
        if left := pods if dry_run else pods[1:]:
            self._writes.append(partial(self._stop, left, forced=forced))

    def _judge_gangs(self) -> None:
        """As the watch shows them, whenever none of a gang's writes is under way."""
        server, now = self._server, self.now
        for gang in {pod.task.gang for pod in self._pods.values()} - server.disturbed - {None}:
            pods = [pod for pod in self._pods.values() if pod.task.gang == gang and not pod.deleted]
            running = [pod for pod in pods if pod.task.node]
            if not 0 < len(running) < server.sizes[gang]:
                self._partial_since.pop(gang, None)
            elif not any(p.uid in (self._stops if p.task.node else self._binds) for p in pods):
                since = max(self._partial_since.setdefault(gang, now), self._excused[gang])
                require(now <= since + _PATIENCE, "no-gang-stays-partial", gang, now)

    def finish(self) -> None:
        """Once all pods are gone, and the longest cooldown is over."""
        self._server.remove(list(self._server.pods))
        for seconds in (1, 1, 3600):
            self.now += seconds
            self._observe()
        self._make_pass()  # It is what ends the reservations of pods that are gone.
        books, facts = self.leader.books, self.leader.books.state.facts
        memory, gate = facts.remembered(), books.gate
        held = [past.held for past in memory.history.values()]
        parts = (books.tasks, books.shown(), facts.tracked, facts.members, facts.timed, *held)
        left = (*parts, gate.tasks, gate.leases, gate.bound, gate.reserved, *gate.used.values())
        require(
            not any(left) and replace(memory, history={}) == Memory(), "nothing-leaks", left, memory
        )


class KubeMachine(FaultMachine[KubeWorld]):
    """The worse the weather, the later the watch, and the more of Kubernetes' own mishaps."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, KubeWorld)
