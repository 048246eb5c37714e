"""`apportion kube` from the watched JSON to its orders, without its threads and its network."""

from unittest.mock import patch

from apportion.adapters.memory_store import MemoryStore
from apportion.core.cycle import run_cycle
from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.memory import Memory
from apportion.proofs.machines.checks.observer import Observer
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.subject import require
from apportion.service.kube import informer
from apportion.service.kube.effects.orders import Orders, undo
from apportion.service.kube.feed import Feed
from apportion.spec.model.cluster import SCHEDULER_NAME
from apportion.spec.model.events import PolicyChanged
from apportion.spec.model.observations import BindFailed, StopFailed


class Scheduler:
    def __init__(self, subject, objects):
        self._subject, self._objects = subject, objects
        with patch.object(informer, "Watcher"):
            watched = informer.Informer(None, SCHEDULER_NAME, bool, objects.sinks.setdefault)
        self._leader = Leader(MemoryStore(), 0, 0)
        self._feed = Feed(watched, self._leader, Memory())
        self._observer = Observer(Picture(subject.cluster), subject.reached)
        self._observer.see([PolicyChanged(at=0, policy=subject.policy)])
        self._binds, self._stops, self._failures = [], [], []
        self.refusals = 0

    def decide(self):
        subject, leader, feed, now = self._subject, self._leader, self._feed, self._objects.now
        failures, self._failures = self._failures, []
        feed.catch_up(now, subject.policy, (each for pod, each in failures if feed.current(pod)))
        self._stops = [[stop] for gang in undo(feed, leader.stop_stranded(now)) for stop in gang]
        self._observer.picture.load(leader.books.cluster)
        outcome = run_cycle(leader.books.state_at(now), subject.proposer, subject.scout)
        stored = leader.commit(outcome)
        require(not stored.refusal, "solver-is-accepted", stored.refusal)
        self._observer.see(outcome.events, outcome)
        orders = Orders(feed, stored)
        self._binds = [bind for job in orders.binds.values() for bind in job]
        self._stops += orders.stops.values()

    def write(self):
        """The objects may have changed since it decided."""
        objects, now = self._objects, self._objects.now
        for bind in self._binds:
            if (pod := objects.pod(bind.pod.name)) and objects.admits(pod, bind.node):
                objects.bind(pod, bind.node)
            elif pod:
                failure = BindFailed(at=now, task=bind.pod.name, refused=True)
                self._failures.append((bind.pod, failure))
        for stops in self._stops:
            self._stop([(stop, pod) for stop in stops if (pod := objects.pod(stop.pod.name))])

    def _stop(self, victims):
        objects = self._objects
        refused = [stop for stop, pod in victims if not stop.forced and objects.is_budgeted(pod)]
        self.refusals += bool(refused)
        for stop, pod in victims:
            if refused:
                failure = StopFailed(at=objects.now, task=stop.pod.name, refused=stop is refused[0])
                self._failures.append((stop.pod, failure))
            else:
                objects.delete(pod, stop.grace)
