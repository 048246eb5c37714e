"""One spell as leader. It begins by reading everything anew, and nothing outlives it."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from apportion.adapters.kubeapi import Client
from apportion.core.cycle import Outcome
from apportion.core.ledger.leader import Leader
from apportion.core.state.state import State
from apportion.service.advisor import is_undecided
from apportion.service.kube.effects.binder import Bind, Binder
from apportion.service.kube.effects.group_status import GroupStatus
from apportion.service.kube.effects.node_holds import NodeHolds
from apportion.service.kube.effects.orders import Orders, undo
from apportion.service.kube.effects.pod_status import StatusWriter
from apportion.service.kube.effects.provisioning import Provisioning
from apportion.service.kube.feed import Feed
from apportion.service.kube.informer import Informer
from apportion.service.kube.stops.set_aside import set_aside
from apportion.service.kube.stored_state import Store
from apportion.service.kube.writes import Note, Ref, Writer
from apportion.service.metrics import Metrics
from apportion.spec.model.observations import BindFailed, Observation, StopFailed
from apportion.spec.model.policy import Policy

_AMPLE_BACKLOG = 200  # With so many binds waiting, another cycle would only slow them down.
_LONGEST_WAIT_FOR_BINDS = 5.0
_log = logging.getLogger(__name__)


class KubeMetrics:
    def __init__(self, metrics: Metrics) -> None:
        registry = metrics.registry
        self.writes = Counter(
            "apportion_kube_writes", "Binds and evictions.", ("verb", "result"), registry=registry
        )
        self.dropped = Counter(
            "apportion_kube_events_dropped", "Events that were not written.", registry=registry
        )
        self.state_bytes = Gauge(
            "apportion_kube_state_bytes", "The size of the stored state.", registry=registry
        )


class Leadership:
    """Its methods raise KubeError if the state cannot be stored. It must then be closed."""

    def __init__(
        self,
        client: Client,
        writer: Writer,
        metrics: KubeMetrics,
        *,
        namespace: str,
        scheduler_name: str,
        leads: Callable[[], bool],
        wake: Callable[[], None],
    ) -> None:
        self._metrics, self._leads, self._closed = metrics, leads, False
        self._store = store = Store(client, writer, namespace)
        memory = store.load()
        self.policy_text = memory.policy  # Of the one in force.
        self.earlier_policies = memory.earlier_policies
        store.snapshot = lambda: memory
        # It stores that again, and from then on no earlier leader can store anything.
        self._leader = Leader(store, 0, 0)
        self._facts = facts = self._leader.books.state.facts
        store.snapshot = lambda: replace(
            facts.remembered(), policy=self.policy_text, earlier_policies=self.earlier_policies
        )
        self._groups = GroupStatus(client, writer, scheduler_name, leads=self.leads)
        self.informer = informer = Informer(client, scheduler_name, wake, self._groups.relay)
        self._feed = Feed(informer, self._leader, memory)
        self._provisioning = Provisioning(self._feed)
        self._holds = NodeHolds(
            client, writer, namespace, self._feed, leads=self.leads, announce=self._tell
        )
        self.status_writer = StatusWriter(
            writer,
            informer.pods,
            leads=self.leads,
            is_busy=lambda: self.binder.backlog > 0,
            dropped=metrics.dropped.inc,
        )
        self.binder: Binder = Binder(
            client,
            writer,
            leads=self.leads,
            has_node=lambda node: node in informer.live.setting.nodes,
            wake=wake,
            announce=self._tell,
        )
        self.binder.start()

    def leads(self) -> bool:
        return not self._closed and self._leads()

    def close(self) -> None:
        self._closed = True
        self.binder.close()
        self.status_writer.close()
        self._holds.close()
        self._groups.close()
        self.informer.stop()

    def wait_for_writes(self, backlog: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.binder.backlog > backlog and time.monotonic() < deadline and self.leads():
            time.sleep(0.02)

    def give_way(self) -> None:
        """To a long queue of binds, though never for so long that a promise is missed for it."""
        seconds = self._leader.books.policy.tick / (4 if self._facts.promises else 2)
        self.wait_for_writes(_AMPLE_BACKLOG, min(seconds, _LONGEST_WAIT_FOR_BINDS))

    def observe(self, now: int, policy: Policy) -> State:
        self._feed.catch_up(now, policy, self._failures(now))
        self._feed.renew_stand_ins(now)
        if taken := self._holds.review(now):
            self._leader.observe(now, taken)
        for members in undo(self._feed, self._leader.stop_stranded(now)):
            self.binder.stop(members, all_or_none=False)
            self._feed.renew_stand_ins(now)
        state = self._leader.books.state_at(now)
        for order in set_aside(self._feed, state):
            self.binder.set_aside(order)
        return state

    def apply(self, outcome: Outcome) -> Outcome:
        committed = self._leader.commit(outcome)
        self._metrics.state_bytes.set(self._store.size)
        orders = Orders(self._feed, committed)
        gates = self._holds.take(committed)
        for victims in orders.stops.values():
            jobs = {victim.for_job for victim in victims}
            binds = [bind for job in sorted(jobs) for bind in orders.later[job]]
            held = [gates[job] for job in sorted(jobs & gates.keys())]
            self.binder.stop(victims, [partial(self.binder.could_bind, binds), *held])
        for job in orders.binds.values():
            self.binder.bind(job)
        for path, body in self._provisioning.patches(committed):
            self.binder.patch(path, body)
        for note in orders.notes:
            self._tell(note)
        if not is_undecided(outcome):
            self.status_writer.publish(committed)
        return committed

    def _failures(self, now: int) -> Iterator[Observation]:
        while self._provisioning.failures:
            pod, failure = self._provisioning.failures.popitem()
            if self._is_live(pod):
                yield failure
        while self.binder.receipts:
            order, result, cause = self.binder.receipts.popleft()
            is_bind, refused, pod = isinstance(order, Bind), result == "refused", order.pod
            self._metrics.writes.labels("bind" if is_bind else "evict", result).inc()
            if result == "done" or not self._is_live(pod):
                continue
            if isinstance(order, Bind) and order.is_trial and self._feed.tasks[pod.name].node:
                continue  # It has since found other room, and that bind has its own receipt.
            if not is_bind:
                yield StopFailed(at=now, task=pod.name, refused=refused)
            elif not self.informer.pods[pod.name].bound:
                yield BindFailed(at=now, task=pod.name, refused=refused)
            if refused:
                reason = "FailedBinding" if is_bind else "FailedEviction"
                self._tell(Note(pod, reason, cause, now, warning=True))

    def _is_live(self, pod: Ref) -> bool:
        return self._feed.current(pod) is not None and pod.name in self.informer.live.tasks

    def _tell(self, note: Note) -> None:
        if not note.about.uid:
            return
        if note.warning:
            _log.warning("%s: %s: %s", note.about.name, note.reason, note.message)
        self.status_writer.announce(note)
