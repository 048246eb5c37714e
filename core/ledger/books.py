"""The fold of a ledger: the cluster, the policy, and each task's phase and lease."""

from collections.abc import Iterable, Mapping

from apportion.core.gate.restore import gate_for
from apportion.core.ledger.snapshot import Snapshot
from apportion.core.state.backlog import Backlog, unit_of
from apportion.core.state.fold import Requeued
from apportion.core.state.state import State
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Cluster, Task
from apportion.spec.model.events import Event
from apportion.spec.model.lifecycle import FINAL, TRANSITIONS, Phase, Trigger
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import TenantTree
from apportion.spec.rules import leases
from apportion.spec.rules.leases import Lease

_TRIGGERS: dict[type, Trigger] = {
    kinds.Evicted: Trigger.STOP,
    kinds.TimedOut: Trigger.TIME_OUT,
    kinds.Cancelled: Trigger.CANCEL,
    kinds.HolderUnknown: Trigger.HOLDER_UNKNOWN,
    kinds.Released: Trigger.RELEASE,
    kinds.LeaseExpired: Trigger.LEASE_EXPIRED,
}


class IllegalEventError(Exception):
    """An event that the life cycle forbids: a damaged ledger, or a bug."""


class Books:
    """They start from a snapshot, or from a cluster with what no event gives: classes, quotas."""

    def __init__(
        self, events: Iterable[Event] = (), base: Cluster | Snapshot | None = None
    ) -> None:
        start = base if isinstance(base, Snapshot) else Snapshot(cluster=base or Cluster())
        self.state = State(start.cluster, start.policy, start.cluster.observed)
        self._folding = folding = self.state.facts
        self.tasks: Mapping[str, Task] = folding.tasks
        self.backlog = Backlog(folding.gangs)
        folding.on_change = self.backlog.note
        for task in folding.tasks.values():
            self.backlog.note(None, task)
        self.epoch, self.lease_seconds = start.epoch, start.lease_seconds
        self.gate = gate_for(start.cluster, start.policy)
        self.gate.restore(start.leases, start.lease_seconds, start.forgotten_fence)
        self.phases = dict(start.phases)
        self.leases: Mapping[str, Lease] = self.gate.leases
        self.attempts = dict(start.attempts)  # How often each task has started, if it has.
        self.causes = dict(start.causes)  # Why tasks were given up.
        self.ended = dict(start.ended)  # When tasks ended for good, earliest first.
        self.records = {kind: dict(values) for kind, values in start.records.items()}
        self._leased = dict.fromkeys(start.leased)
        for event in events:
            self.apply(event)

    @property
    def policy(self) -> Policy:
        return self.state.policy

    @property
    def tenants(self) -> TenantTree:
        return self._folding.historian.tenants

    def snapshot(self) -> Snapshot:
        return Snapshot(
            cluster=self.cluster,
            policy=self.policy,
            epoch=self.epoch,
            lease_seconds=self.lease_seconds,
            phases=dict(self.phases),
            leases=dict(self.leases),
            attempts=dict(self.attempts),
            causes=dict(self.causes),
            ended=dict(self.ended),
            records={kind: dict(values) for kind, values in self.records.items() if values},
            leased=tuple(self._leased),
            forgotten_fence=self.gate.least_fence,
        )

    @property
    def cluster(self) -> Cluster:
        return self._folding.result()

    def cluster_of(self, tasks: Mapping[str, Task]) -> Cluster:
        """The cluster, with these tasks in place of its own."""
        return self._folding.result(tasks)

    def state_at(self, now: int, *, abridged: bool = False) -> State:
        """For one cycle. An abridged one lacks the waiting jobs that are well behind equals."""
        return self.state.at(now, self.shown() if abridged else None)

    def shown(self) -> dict[str, Task]:
        tasks = self.backlog.shown()
        claims = [each.nodes for each in self._folding.promises.values()]
        for members in claims + [each.nodes for each in self._folding.reservations.values()]:
            for name in members:
                tasks.update(self.unit(name) if name in self.tasks else {})
        return tasks

    def unit(self, task: str) -> dict[str, Task]:
        """A task, with the rest of its gang."""
        return dict(self.backlog.units[unit_of(self.tasks[task])])

    def allows(self, task: str, trigger: Trigger) -> bool:
        return (self.phases.get(task, Phase.NEW), trigger) in TRANSITIONS

    def apply(self, event: Event) -> None:
        """An event that is read back from a ledger."""
        match event:
            case kinds.Placed(after=()) if not leases.may_grant(self.leases[event.task]):
                raise IllegalEventError(f"{event.task} starts while its lease is taken")
            case kinds.Finished() if not leases.is_holder(self.leases[event.task], event.fence):
                raise IllegalEventError(f"{event.task} has a result under a stale fence")
        self.gate.apply(event)
        self.follow(event)

    def follow(self, event: AnyEvent) -> None:
        """An event that the gate has taken in."""
        folding = self._folding
        if folding.is_reported:  # A cluster that reports its tasks keeps their life cycle itself.
            return self.state.apply(event)
        match event:
            case kinds.Recorded():
                return self._note(event)
            case kinds.Submitted():
                self._step(event.task.name, Trigger.SUBMIT)
            case kinds.Promised():
                self._step_all(event.nodes, Trigger.PROMISE)
            case kinds.Withdrawn():
                members = folding.promises[event.job].nodes
                self._step_all(
                    [t for t in members if self.phases[t] is Phase.PROMISED], Trigger.WITHDRAW
                )
            case kinds.Placed(after=()):
                self._step(event.task, Trigger.START)
                self._leased[event.task] = None
                self.attempts[event.task] = self.attempts.get(event.task, 0) + 1
            case kinds.LeaseRenewed():
                self._step(event.task, Trigger.RENEW)
            case kinds.Evicted() | kinds.TimedOut() | kinds.Cancelled() | kinds.HolderUnknown():
                self._step(event.task, _TRIGGERS[type(event)])
                if self.phases[event.task] in FINAL:
                    self.ended[event.task] = event.at
            case kinds.Released() | kinds.LeaseExpired():
                return self._end_attempt(event, _TRIGGERS[type(event)])
            case kinds.Finished():
                return self._end_attempt(event, Trigger.FINISH if event.succeeded else Trigger.FAIL)
            case kinds.NodeLost():
                stranded = [name for name, task in folding.tasks.items() if task.node == event.node]
                self._step_all(stranded, Trigger.NODE_LOST)
            case kinds.PolicyChanged():
                self._step_all(folding.tasks, Trigger.POLICY_CHANGED)
            case kinds.LeaderChanged():
                self.epoch, self.lease_seconds = event.epoch, event.lease_seconds
                self._step_all(folding.tasks, Trigger.LEADER_CHANGED)
            case kinds.Forgotten():
                for name in event.tasks:
                    self._forget(name)
        return self.state.apply(event)

    def leased(self) -> list[str]:
        return list(self._leased)

    def _note(self, event: kinds.Recorded) -> None:
        values = self.records.setdefault(event.kind, {})
        if event.value is None:
            values.pop(event.key, None)
        else:
            values[event.key] = event.value

    def _forget(self, name: str) -> None:
        if name not in self.ended:
            raise IllegalEventError(f"{name} has not ended, so it cannot be forgotten")
        del self.ended[name], self.phases[name]
        self.attempts.pop(name, None)
        self.causes.pop(name, None)

    def _end_attempt(
        self, event: kinds.Released | kinds.LeaseExpired | kinds.Finished, trigger: Trigger
    ) -> None:
        name, sequel = event.task, event.sequel
        if isinstance(sequel, kinds.GiveUp):
            trigger, self.causes[name] = Trigger.GIVE_UP, sequel.cause
        elif sequel:
            trigger = Trigger.RETRY
        self._step(name, trigger)
        del self._leased[name]
        if self.phases[name] in FINAL:
            self.gate.close(name)
            self.ended[name] = event.at
            self.state.apply(event)
        else:
            retry = sequel if isinstance(sequel, kinds.Retry) else None
            self.state.apply(Requeued(at=event.at, task=name, retry=retry))

    def _step_all(self, tasks: Iterable[str], trigger: Trigger) -> None:
        for task in tasks:
            self._step(task, trigger)

    def _step(self, task: str, trigger: Trigger) -> None:
        phase = self.phases.get(task, Phase.NEW)
        if (phase, trigger) not in TRANSITIONS:
            raise IllegalEventError(f"{task} is {phase}, so {trigger} cannot happen")
        self.phases[task] = TRANSITIONS[phase, trigger]
