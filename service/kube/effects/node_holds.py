"""Which nodes are held against other schedulers, so that freed room reaches its job."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import msgspec

from apportion.adapters.kubeapi import Client, KubeError
from apportion.adapters.kubeapi.resources import UNFINISHED
from apportion.core.commit.holds import holds_of
from apportion.core.cycle import Outcome
from apportion.core.ledger.delays import AWAITS_VOLUME
from apportion.core.state.backlog import unit_of
from apportion.service.kube.effects.hold_marks import HoldMarks
from apportion.service.kube.effects.hold_writer import HoldWriter
from apportion.service.kube.feed import Feed
from apportion.service.kube.writes import Note, Ref, Writer
from apportion.spec.model.cluster import SCHEDULER_NAME, Task
from apportion.spec.model.observations import RoomTaken
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_duration
from apportion.spec.rules.preemption import capped_grace

_AHEAD = 60  # Of a promise, and of the end of a long grace.
_FOR_A_VOLUME = 120  # Its provisioner may need a pod of another scheduler's on that very node.
_FIRST_REST, _LONGEST_REST = 60, 3600
_NEVER = range(0)


class _Metadata(msgspec.Struct):
    namespace: str
    name: str
    uid: str


class _Pod(msgspec.Struct):
    metadata: _Metadata


@dataclass(slots=True)
class _Preemption:
    pods: list[Ref]  # Of the job that evicts.
    nodes: frozenset[str]
    known: set[str]  # The pods on those nodes that the plan allowed for.
    has_begun: bool = False


class NodeHolds:
    def __init__(
        self,
        client: Client,
        writer: Writer,
        namespace: str,
        feed: Feed,
        *,
        leads: Callable[[], bool],
        announce: Callable[[Note], None],
    ) -> None:
        self._client, self._feed, self._announce = client, feed, announce
        self._facts = feed.leader.books.state.facts
        self._writer = HoldWriter(HoldMarks(client, writer.patch, namespace), leads)
        self._held: dict[str, int | None] = {}  # By node, since when only a volume is awaited.
        self._pauses: dict[str, range] = {}  # By node, the times at which it is open all the same.
        self._preemptions: dict[str, _Preemption] = {}  # By job.
        self._losses: dict[Ref, int] = {}
        self._surprises: deque[str] = deque(maxlen=1000)  # Uids.
        self._is_new = True

    def close(self) -> None:
        self._writer.close()

    def review(self, now: int) -> list[RoomTaken]:
        """Call it before each cycle, which must not evict again for the tasks that it returns."""
        if self._is_new:
            self._held, self._is_new = dict.fromkeys(self._nominated()), False
        self._losses = {pod: count for pod, count in self._losses.items() if self._waits(pod)}
        rests = [each for lost in self._lost(now) for each in self._count_loss(lost.pods, now)]
        self._hold(now)
        return rests

    def take(self, outcome: Outcome) -> dict[str, Callable[[], bool]]:
        """For each job that evicts, a check that waits until its victims may be stopped."""
        state, now = outcome.before, outcome.before.now
        evicting = {unit_of(state.works[each.for_task].task) for each in outcome.evicted.values()}
        starts: defaultdict[str, dict[Ref, str]] = defaultdict(dict)
        for_volumes: set[str] = set()
        for_pods: dict[str, range] = {}
        pauses: dict[str, range] = {}  # By job.
        for work, event in outcome.placed.items():
            if event.after == (AWAITS_VOLUME,):
                for_volumes.add(event.node)
            elif any(name in state.works for name in event.after):
                if (job := unit_of(work.task)) not in pauses:
                    awaited = [state.works[n].task for n in event.after if n in state.works]
                    pauses[job] = _NEVER if job in evicting else _pause(awaited, state.policy)
                own, other = pauses[job], for_pods.get(event.node, pauses[job])
                for_pods[event.node] = range(max(own.start, other.start), min(own.stop, other.stop))
                if job in evicting:
                    starts[job][self._feed.ref(work.name)] = event.node
        self._held |= {node: self._held[node] or now for node in for_volumes & self._held.keys()}
        self._held |= dict.fromkeys(for_pods)
        self._pauses |= dict.fromkeys(for_volumes, _NEVER) | for_pods
        self._hold(now)
        wanted = {node for nodes in starts.values() for node in nodes.values()}
        bound = _by_node(state.cluster.tasks.values(), wanted)
        gates: dict[str, Callable[[], bool]] = {}
        for job, pods in starts.items():
            nodes = frozenset(pods.values())
            known = {task.name for node in nodes for task in bound[node]}
            self._preemptions[job] = preemption = _Preemption(list(pods), nodes, known)
            gates[job] = partial(self._may_begin, preemption)
        return gates

    def _waits(self, pod: Ref) -> bool:
        found = self._facts.tracked.get(pod.name)
        return found is not None and not found.seen.task.node and self._feed.ref(pod.name) == pod

    def _nominated(self) -> set[str]:
        """A nomination lasts until the bind is seen, and may pass from one task to another."""
        return {each.nominated for each in self._facts.tracked.values() if each.nominated}

    def _hold(self, now: int) -> None:
        nominated = self._nominated() if self._held else set()
        self._held = {
            node: since
            for node, since in self._held.items()
            if node in nominated and (since is None or now < since + _FOR_A_VOLUME)
        }
        self._pauses = {node: pause for node, pause in self._pauses.items() if node in self._held}
        paused = {node for node, pause in self._pauses.items() if now in pause}
        nodes = self._held.keys() - paused
        soon = now + _AHEAD + self._feed.leader.books.policy.tick
        for promise in self._facts.promises.values():
            for name, node in promise.nodes.items() if promise.due <= soon else ():
                if node not in paused or not self._facts.tracked[name].nominated:
                    nodes.add(node)
        self._writer.want(frozenset(nodes))

    def _may_begin(self, preemption: _Preemption) -> bool:
        """On a writing thread. A pod that came just before the hold may have spoilt the plan."""
        if not self._writer.wait_until_held(preemption.nodes):
            return False
        try:
            pods = [pod for node in preemption.nodes for pod in self._others_on(node)]
        except KubeError:
            pods = []  # The evictions will meet the same trouble, and report it.
        # Each counts once, as the watch leaves out a pod that cannot be read.
        unknown = {pod.uid for pod in pods if pod.name not in preemption.known}
        surprises = unknown.difference(list(self._surprises))
        self._surprises.extend(surprises)
        preemption.has_begun = not surprises
        return not surprises

    def _others_on(self, node: str) -> Iterator[Ref]:
        selector = f"spec.nodeName={node},spec.schedulerName!={SCHEDULER_NAME},{UNFINISHED}"
        for raw in self._client.list_all("/api/v1/pods", {"fieldSelector": selector}).items:
            metadata = msgspec.json.decode(raw, type=_Pod).metadata
            yield Ref(f"{metadata.namespace}/{metadata.name}", metadata.uid)

    def _lost(self, now: int) -> Iterator[_Preemption]:
        """Those whose job no longer fits, now that another scheduler's pod has come."""
        for job, each in list(self._preemptions.items()):
            tasks = [self._facts.tasks[pod.name] for pod in filter(self._waits, each.pods)]
            if not any(task.nominated and not task.node for task in tasks):
                del self._preemptions[job]
        begun = {job: each for job, each in self._preemptions.items() if each.has_begun}
        nodes = {node for each in begun.values() for node in each.nodes}
        bound, disturbed = _by_node(self._facts.tasks.values(), nodes), []
        for job, each in begun.items():
            fixed = {task.name for node in each.nodes for task in bound[node] if task.fixed}
            if fixed - each.known:
                each.known |= fixed
                disturbed.append(job)
        if disturbed:
            starts = holds_of(self._feed.leader.books.state_at(now)).nominations
            fitting = {unit_of(start.job.tasks[0].task) for start in starts}
            yield from (self._preemptions.pop(job) for job in disturbed if job not in fitting)

    def _count_loss(self, pods: list[Ref], now: int) -> list[RoomTaken]:
        """After one loss it looks for other room at once. After more, it rests ever longer."""
        pods = list(filter(self._waits, pods))
        earlier = max(self._losses.get(pod, 0) for pod in pods)
        self._losses |= dict.fromkeys(pods, earlier + 1)
        rest = min(_FIRST_REST << min(earlier - 1, 10), _LONGEST_REST) if earlier else 0
        message = "A pod of another scheduler took the room that was freed for this job"
        message += f" again, so it rests for {show_duration(rest)}" if rest else ""
        if pod := next(filter(self._feed.current, pods), None):
            self._announce(Note(pod, "RoomTaken", message, now, warning=True))
        return [RoomTaken(at=now, task=pod.name, until=now + rest) for pod in pods if rest]


def _pause(awaited: list[Task], policy: Policy) -> range:
    """A tenant chooses its pods' grace, so that must not say how long a node is closed.

    It goes by the pods that leave. By the job that waits, making that anew would close it again.
    """
    deletions = [task.deletion for task in awaited if task.deletion]
    if len(deletions) < len(awaited):
        return _NEVER
    asked, due = max(each.asked for each in deletions), max(each.due for each in deletions)
    return range(
        asked + capped_grace(due - asked, policy.reclaim_delay), due - _AHEAD - policy.tick
    )


def _by_node(tasks: Iterable[Task], nodes: set[str]) -> dict[str, list[Task]]:
    found: dict[str, list[Task]] = {node: [] for node in nodes}
    for task in tasks if nodes else ():
        if task.node in found:
            found[task.node].append(task)
    return found
