"""One spell as leader. It begins by reading everything anew, and nothing outlives it."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from apportion.adapters.kubeapi import Client
from apportion.core.cycle import Outcome
from apportion.service.advisor import is_undecided
from apportion.service.kube import gangs
from apportion.service.kube.binder import Bind, Couriers, Receipt, Stop
from apportion.service.kube.informer import Mirror
from apportion.service.kube.orders import Orders
from apportion.service.kube.pod_status import Herald
from apportion.service.kube.stored_state import Store, Unsettled
from apportion.service.kube.view import View, patience
from apportion.service.kube.writes import Note, Writer
from apportion.service.metrics import Metrics
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy

_LONGEST_BIND_PAUSE, _LONGEST_EVICTION_PAUSE = 60, 600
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


class Term:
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
        self._store = Store(client, writer, namespace)
        self.memory = self._store.load()
        self._store.save(self.memory)  # From here on, no earlier leader can store anything.
        self.mirror = mirror = Mirror(client, scheduler_name, wake)
        self._view = View(mirror, self.memory)
        self._is_new = True
        self.herald = Herald(
            writer,
            mirror.pods,
            leads=self.leads,
            is_busy=lambda: self.couriers.backlog > 0,
            dropped=metrics.dropped.inc,
        )
        self.couriers: Couriers = Couriers(
            client,
            writer,
            leads=self.leads,
            has_node=lambda node: node in mirror.live.setting.nodes,
            wake=wake,
            announce=self.herald.announce,
        )

    def leads(self) -> bool:
        return not self._closed and self._leads()

    def close(self) -> None:
        self._closed = True
        self.couriers.close()
        self.herald.close()
        self.mirror.stop()

    def wait_for_writes(self, backlog: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.couriers.backlog > backlog and time.monotonic() < deadline and self.leads():
            time.sleep(0.02)

    def give_way(self) -> None:
        """To a long queue of binds, though never for so long that a promise is missed for it."""
        seconds = self._view.policy.tick / (4 if self.memory.promises else 2)
        self.wait_for_writes(_AMPLE_BACKLOG, min(seconds, _LONGEST_WAIT_FOR_BINDS))

    def observe(self, now: int, policy: Policy) -> Cluster:
        view, unsettled = self._view, set(self.memory.gangs)
        view.catch_up(now, policy)
        while self.couriers.receipts:
            self._take(self.couriers.receipts.popleft())
        view.update()
        if self._is_new:
            gangs.resume(view)
            self._is_new = False
        for stranded in gangs.stranded(view):
            self._stop_gang(*stranded)
        gangs.note_losses(view)
        if self.memory.gangs.keys() != unsettled:
            self._save()
        return view.cluster()

    def apply(self, outcome: Outcome) -> Outcome:
        orders = Orders(self._view, outcome)
        self._save()
        for victims in orders.stops.values():
            self.couriers.stop(victims)
        for job in orders.binds.values():
            self.couriers.bind(job)
        for selection in orders.selections:
            self.couriers.select_node(*selection)
        for note in orders.notes:
            self._tell(note)
        if not is_undecided(outcome):
            self.herald.publish(orders.outcome)
        return orders.outcome

    def _save(self) -> None:
        self._store.save(self._view.remembered())
        self._metrics.state_bytes.set(self._store.size)

    def _take(self, receipt: Receipt) -> None:
        order, view = receipt.order, self._view
        is_bind, name = isinstance(order, Bind), order.pod.name
        self._metrics.writes.labels("bind" if is_bind else "evict", receipt.result).inc()
        if receipt.result == "done" or not view.current(order.pod) or name not in view.tasks:
            return
        dealing = view.dealing(name)
        if isinstance(order, Stop):
            dealing.stopping = None
            self._refund(order)
            pause = min(patience(view.policy) << min(dealing.refusals, 9), _LONGEST_EVICTION_PAUSE)
        else:
            dealing.binding = None
            pause = min(2 << min(dealing.refusals, 9), _LONGEST_BIND_PAUSE)
        if receipt.result == "refused":
            dealing.refusals, dealing.left_until = dealing.refusals + 1, view.now + pause
            reason = "FailedBinding" if is_bind else "FailedEviction"
            self._tell(Note(order.pod, reason, receipt.cause, view.now, warning=True))

    def _refund(self, stop: Stop) -> None:
        """An eviction that did not happen spends no `eviction_budget`."""
        historian = self._view.historian
        for vertex in historian.tenants.of(self._view.tasks[stop.pod.name]).path:
            past = historian.history.get(vertex.name)
            if past and stop.counted is not None and stop.counted in past.evicted:
                index = past.evicted.index(stop.counted)
                tally = past.evicted[:index] + past.evicted[index + 1 :]
                historian.history[vertex.name] = replace(past, evicted=tally)

    def _stop_gang(self, gang: str, running: list[str], unsettled: Unsettled) -> None:
        view, starting = self._view, unsettled.starting
        cause = "could not be bound whole" if starting else "has been evicted"
        cause = "has lost a node, and is too small to run" if unsettled.lost else cause
        for name in running:
            dealing, task = view.dealing(name), view.tasks[name]
            if view.now >= dealing.left_until and not task.immovable:
                dealing.stopping = view.now + task.grace
                message = f"Stopped, as its gang {gang} {cause}"
                note = Note(view.ref(name), "GangUndone", message, view.now, warning=True)
                self.couriers.stop([Stop(note.about, task.grace, note, forced=starting)])

    def _tell(self, note: Note) -> None:
        if note.warning:
            _log.warning("%s: %s: %s", note.about.name, note.reason, note.message)
        self.herald.announce(note)
