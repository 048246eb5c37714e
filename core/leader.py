"""The leader: turns requests and the passing of time into events, and stores them first."""

from collections.abc import Sequence

from msgspec.structs import replace

from apportion.core.books import Books, unbound
from apportion.core.cycle import Outcome, Proposer, run_cycle
from apportion.core.fold import fold, has_node
from apportion.core.promises import Scout
from apportion.core.state import State
from apportion.core.store import LedgerStore
from apportion.spec import events as kinds
from apportion.spec import leases
from apportion.spec.cluster import Cluster, Node, Task
from apportion.spec.errors import InputError
from apportion.spec.events import Event
from apportion.spec.leases import LeaseTerms
from apportion.spec.lifecycle import Phase, Trigger
from apportion.spec.policy import Policy


class DeposedError(Exception):
    """Another leader has taken over. Nothing was stored, so nothing may be acted on."""


class Leader:
    """Every method takes the time. One that returns False has stored nothing.

    So a message that comes twice, or late, does no harm. `lease_seconds` must be the same for
    every leader of a ledger.
    """

    def __init__(
        self, store: LedgerStore, now: int, lease_seconds: int, base: Cluster | None = None
    ) -> None:
        self._store, self._lease_seconds = store, lease_seconds
        self._epoch = store.take_over()
        history = store.read()
        self.books, self._length = Books(history, base), len(history)
        self._record([kinds.LeaderChanged(at=now, epoch=self._epoch)])

    def terms(self, task: Task) -> LeaseTerms:
        """A policy can only shorten the task's own grace, so that one is always safe."""
        return LeaseTerms(self._lease_seconds, task.grace)

    def submit(self, now: int, tasks: Sequence[Task], min_member: int | None = None) -> bool:
        """Raises InputError, and stores nothing, if a task's class or budget is unknown."""
        names = {task.name for task in tasks}
        if len(names) < len(tasks) or not all(self.books.allows(n, Trigger.SUBMIT) for n in names):
            return False
        fresh = [self._admitted(task, now) for task in tasks]
        events = [kinds.Submitted(at=now, task=task, min_member=min_member) for task in fresh]
        State(
            fold(replace(self.books.cluster, tasks={}, promises={}), events), self.books.policy, now
        )
        return self._record(events)

    def cancel(self, now: int, task: str) -> bool:
        if not self.books.allows(task, Trigger.CANCEL):
            return False
        state = self._state(now)
        work = state.works[task]
        until = state.bookings.end_if_stopped(work) if work.task.node else None
        return self._record([kinds.Cancelled(at=now, task=task, until=until)])

    def renew(self, now: int, task: str, fence: int) -> bool:
        """True is the holder's permit: to start the task, or to go on running it."""
        return self._holds(task, fence) and self._record([kinds.LeaseRenewed(at=now, task=task)])

    def release(self, now: int, task: str, fence: int) -> bool:
        return self._holds(task, fence) and self._record([kinds.Released(at=now, task=task)])

    def finish(self, now: int, task: str, fence: int, *, succeeded: bool) -> bool:
        result = kinds.Finished(at=now, task=task, fence=fence, succeeded=succeeded)
        return self._holds(task, fence) and self._record([result])

    def change_node(self, now: int, node: Node) -> bool:
        return self._record([kinds.NodeChanged(at=now, node=node)])

    def lose_node(self, now: int, node: str) -> bool:
        """Its tasks may still be running, so they keep their leases until those expire."""
        return has_node(self.books.cluster, node) and self._record(
            [kinds.NodeLost(at=now, node=node)]
        )

    def change_policy(self, now: int, policy: Policy) -> bool:
        """Raises InputError, and stores nothing, if it leaves a task's class without a priority."""
        State(self.books.cluster, policy, now)
        return self._record([kinds.PolicyChanged(at=now, policy=policy)])

    def tick(
        self, now: int, proposer: Proposer | None = None, scout: Scout | None = None
    ) -> Outcome:
        """One pass: leases are looked at, then the cycle runs.

        If the proposer or the scout raises, the pass is made without them before the error goes on.
        """
        books, tasks = self.books, self.books.cluster.tasks
        lapses: list[Event] = []
        for name in books.leased():
            lease, terms = books.leases[name], self.terms(tasks[name])
            if leases.has_expired(lease, now, terms):
                lapses.append(kinds.LeaseExpired(at=now, task=name))
            elif leases.is_silent(lease, now, terms) and books.phases[name] is Phase.RUNNING:
                lapses.append(kinds.HolderUnknown(at=now, task=name))
        self._record(lapses)
        try:
            outcome = run_cycle(self._state(now), proposer, scout)
        except Exception:
            self._record(run_cycle(self._state(now), None).events)
            raise
        self._record(outcome.events)
        return outcome

    def _admitted(self, task: Task, now: int) -> Task:
        for budget in set(task.budgets) - self.books.cluster.budgets.keys():
            cause = f"there is no disruption budget {budget!r}"
            raise InputError(task.source, cause, subject=task.name, field="budgets")
        return replace(unbound(task), created=now, since=None)

    def _state(self, now: int) -> State:
        return State(self.books.cluster, self.books.policy, now)

    def _holds(self, task: str, fence: int) -> bool:
        return task in self.books.leases and leases.is_holder(self.books.leases[task], fence)

    def _record(self, events: Sequence[Event]) -> bool:
        if events and not self._store.append(self._epoch, self._length, events):
            raise DeposedError(f"epoch {self._epoch} is over")
        self._length += len(events)
        for event in events:
            self.books.apply(event)
        return True
