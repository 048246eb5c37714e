"""The leader: turns requests and the passing of time into events, and stores them first."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from msgspec.structs import asdict, replace

from apportion.core.commit.holds import holds_of
from apportion.core.cycle import Outcome, Proposer, run_cycle
from apportion.core.ledger.books import Books
from apportion.core.ledger.delays import feasible, sequels
from apportion.core.ledger.gating import admitted, tell_implied_ends
from apportion.core.ledger.journal import NO_FENCE, Journal, Replica
from apportion.core.ledger.snapshot import Snapshot
from apportion.core.ledger.store import LedgerStore
from apportion.core.ledger.time_outs import lifted
from apportion.core.queue.admission import admit
from apportion.core.queue.retries import after_eviction, after_mishap
from apportion.core.reservations.promises import Scout
from apportion.core.state.fold import fold, has_node, unbound
from apportion.core.state.jobs import Job
from apportion.core.state.observed.memory import Memory
from apportion.core.state.state import State
from apportion.spec.errors import InputError
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Cluster, Node, Task
from apportion.spec.model.lifecycle import Phase, Trigger
from apportion.spec.model.observations import AnyEvent, GangUndone, TimePassed
from apportion.spec.model.policy import Policy
from apportion.spec.model.proposal import Refusal
from apportion.spec.rules import leases
from apportion.spec.rules.leases import LeaseTerms


class Leader:
    """Every method takes the time. One that returns False has stored nothing.

    So a message that comes twice, or late, does no harm. `lease_seconds` must be the same for
    every leader of a ledger. After a StoreError nothing may be acknowledged, and `books` may not
    be shown or acted on, until `reload` has succeeded.
    """

    def __init__(
        self,
        store: LedgerStore,
        now: int,
        lease_seconds: int,
        base: Cluster | Snapshot | None = None,
        *,
        epoch: int | None = None,
        replica: Replica | None = None,
    ) -> None:
        """Takes over, unless given an `epoch` that has been claimed already.

        On a real clock, claim first and read `now` afterwards: leases count from it, and the last
        leader could renew them until the claim. A standby gives the `replica` that it has kept.
        """
        self.lease_seconds = lease_seconds
        self.epoch = store.take_over() if epoch is None else epoch
        self._journal = Journal(replica or Replica(store, base), self.epoch)
        self._resumed = False  # And nothing has been observed yet.
        self.reload(now)

    @property
    def books(self) -> Books:
        """Another object after a `reload`."""
        return self._journal.replica.books

    def batch(self) -> AbstractContextManager[None]:
        """Group commit: requests change the books at once, and are stored together at the end.

        No answer from within may be given or acted on unless the block ends without a StoreError
        or a DeposedError. Any other error leaves the requests before it stored.
        """
        return self._journal.batch()

    def reload(self, now: int) -> None:
        """Go on from what the store really holds. It may fail as an append does: try again."""
        self._journal.open(
            kinds.LeaderChanged(
                at=now,
                epoch=self.epoch,
                lease_seconds=self.lease_seconds,
                rules=kinds.RULES_VERSION,
            )
        )

    def put(self, now: int, kind: str, key: str, value: bytes | None) -> bool:
        """Set `books.records[kind][key]`, or with None remove it."""
        return self.record([kinds.Recorded(at=now, kind=kind, key=key, value=value)])

    def set_budget(self, now: int, budget: str, allowed: int) -> bool:
        return self.record([kinds.BudgetSet(at=now, budget=budget, allowed=allowed)])

    def forget(self, now: int, tasks: Sequence[str]) -> bool:
        """Drop tasks of `books.ended`, or the books and every snapshot grow without limit.

        Later tasks' fences start above theirs, so count attempts by `books.attempts`.
        """
        names = tuple(dict.fromkeys(tasks))
        return all(name in self.books.ended for name in names) and self.record(
            [kinds.Forgotten(at=now, tasks=names)]
        )

    def terms(self, task: Task) -> LeaseTerms:
        """A policy can only shorten the task's own grace, so that one is always safe."""
        return LeaseTerms(self.lease_seconds, task.grace)

    def submit(self, now: int, tasks: Sequence[Task], min_member: int | None = None) -> bool:
        """Raises InputError for an unknown class or budget, and RefusedError for backpressure."""
        names = {task.name for task in tasks}
        if len(names) < len(tasks) or not all(self.books.allows(n, Trigger.SUBMIT) for n in names):
            return False
        cluster = self.books.cluster_of({})
        fresh = {task.name: _as_submitted(task, cluster, now) for task in tasks}
        gangs = {task.gang: min_member for task in tasks if task.gang}
        arriving = replace(cluster, tasks=fresh, gangs=gangs, promises={}, reservations={})
        admit(self._state(arriving, now), self.books.backlog.waiting())
        return self.record(
            [kinds.Submitted(at=now, task=task, min_member=min_member) for task in fresh.values()]
        )

    def cancel(self, now: int, *tasks: str) -> bool:
        """A task, or members of one gang."""
        if not (names := [task for task in tasks if self.books.allows(task, Trigger.CANCEL)]):
            return False
        state, events = self._state_of(self.books.unit(names[0]), now), []
        for work in (state.works[name] for name in names):
            until = state.bookings.end_if_stopped(work) if work.task.node else None
            events.append(kinds.Cancelled(at=now, task=work.name, until=until))
        return self.record(events)

    def renew(self, now: int, task: str, fence: int) -> bool:
        """True is the holder's permit: to start the task, or to go on running it."""
        return self._holds(task, fence) and self.record(
            [kinds.LeaseRenewed(at=now, task=task)], fence
        )

    def extend(self, now: int, task: str, fence: int) -> bool:
        """As `renew`, but with an event only if the phase changes."""
        if not self._holds(task, fence) or self.books.phases[task] is Phase.UNKNOWN:
            return self.renew(now, task, fence)
        return not self._journal.renew(kinds.LeaseRenewed(at=now, task=task), fence)

    def checkpoint(self, now: int, task: str, fence: int) -> bool:
        return self._holds(task, fence) and self.record([kinds.Checkpointed(at=now, task=task)])

    def release(self, now: int, task: str, fence: int, *, blameless: bool = False) -> bool:
        """A `blameless` end, as for a drain, spends no retry."""
        if not self._holds(task, fence):
            return False
        sequel = self._sequel(task, now, blameless=blameless)
        return self.record([kinds.Released(at=now, task=task, sequel=sequel)], fence)

    def lapsed(self, now: int) -> list[str]:
        """Marks the silent holders unknown, and returns the tasks that `expire` would end."""
        books, gone = self.books, []
        for name in books.leased():
            lease, terms = books.leases[name], self.terms(books.tasks[name])
            if leases.has_expired(lease, now, terms):
                gone.append(name)
            elif leases.is_silent(lease, now, terms) and books.phases[name] is Phase.RUNNING:
                self.record([kinds.HolderUnknown(at=now, task=name)])
        return gone

    def expire(self, now: int, task: str) -> bool:
        books = self.books
        if not leases.has_expired(books.leases[task], now, self.terms(books.tasks[task])):
            return False
        return self.record([kinds.LeaseExpired(at=now, task=task, sequel=self._sequel(task, now))])

    def finish(self, now: int, task: str, fence: int, *, succeeded: bool) -> bool:
        if not self._holds(task, fence):
            return False
        sequel = None if succeeded else self._sequel(task, now, failed=True)
        return self.record(
            [kinds.Finished(at=now, task=task, fence=fence, succeeded=succeeded, sequel=sequel)]
        )

    def change_node(self, now: int, node: Node) -> bool:
        return self.record([kinds.NodeChanged(at=now, node=node)])

    def lose_node(self, now: int, node: str) -> bool:
        """Its tasks may still be running, so they keep their leases until those expire."""
        return has_node(self.books.cluster_of({}), node) and self.record(
            [kinds.NodeLost(at=now, node=node)]
        )

    def change_policy(self, now: int, policy: Policy) -> bool:
        """Raises InputError, and stores nothing, if it leaves a task's class without a priority."""
        change = [kinds.PolicyChanged(at=now, policy=policy)]
        State(fold(self.books.cluster, change, self.books.policy), policy, now)
        return self.record(change)

    def resume(self, now: int, memory: Memory, policy: Policy) -> None:
        """Go on from what the last leader of a cluster remembered. Call it before `observe`."""
        self.books.state.facts.restore(memory, policy, now)
        self._resumed = True

    def observe(self, now: int, reports: Sequence[AnyEvent]) -> None:
        """Take in all that a cluster has reported by now."""
        facts, rows = self.books.state.facts, self.books.gate.bound
        unsettled = set(facts.unsettled)
        with self.batch():
            self.record([*reports, TimePassed(at=now)])
            # Not before, since tasks that left meanwhile would never be reported gone.
            for job, each in facts.promises.items() if self._resumed else ():
                self.books.gate.apply(kinds.Promised(at=now, job=job, **asdict(each)))
            # Nor does the gate know the bookings that were remembered.
            names, self._resumed = facts.tasks if self._resumed else facts.timed, False
            bound = (facts.tasks[name] for name in sorted(names) if name in rows)
            self.record(
                [
                    kinds.Rebooked(at=now, task=task.name, until=task.until)
                    for task in bound
                    if task.until is not None and task.until < rows[task.name].until
                ]
            )
            if facts.unsettled.keys() != unsettled:
                self._journal.confirm()

    def stop_stranded(self, now: int) -> list[GangUndone]:
        """The members of gangs that a failed write, or a lost node, has left too small."""
        if undone := list(self.books.state.facts.stranded()):
            self.observe(now, undone)
        return undone

    def tick(
        self,
        now: int,
        proposer: Proposer | None = None,
        scout: Scout | None = None,
        *,
        abridged: bool = False,
    ) -> Outcome:
        """One pass: leases are looked at, then the cycle runs."""
        for task in self.lapsed(now):
            self.expire(now, task)
        return self.decide(now, proposer, scout, abridged=abridged)

    def decide(
        self, now: int, proposer: Proposer | None, scout: Scout | None, *, abridged: bool
    ) -> Outcome:
        """The cycle alone.

        If the proposer or the scout raises, the pass is made without them before the error goes on.
        An `abridged` pass hides the jobs that could not start before many equals. Only packing,
        which leaves room for the shapes that wait, can tell.
        """
        try:
            outcome = self._cycle(now, proposer, scout, abridged=abridged)
        except Exception:
            self.commit(self._cycle(now, None, None, abridged=abridged))
            raise
        return self.commit(outcome)

    def commit(self, outcome: Outcome) -> Outcome:
        """Store a cycle that ran on the present facts. Returns what was stored."""
        self.books.backlog.narrow()
        return admitted(outcome, self._store_pass)

    def _store_pass(self, outcome: Outcome) -> Outcome | Refusal:
        tell_implied_ends(self.books.gate, outcome)
        if not (facts := self.books.state.facts).is_reported:
            return self._journal.record(outcome.events, ends=outcome.promise_ends()) or outcome
        deadlines = list(lifted(facts, outcome))
        outcome = dataclasses.replace(outcome, events=list(feasible(facts, outcome)))
        with self.batch():
            if refusal := self._journal.record(outcome.events, ends=outcome.promise_ends()):
                return refusal
            self.record([*sequels(outcome), *deadlines])
            self._journal.confirm()  # What was observed may have changed the stored state too.
        return outcome

    def widen(self, outcome: Outcome) -> bool:
        """Whether an abridged cycle saw too few jobs. If so, the next will see more."""
        return self.books.backlog.widen(_touched(outcome))

    def _cycle(
        self, now: int, proposer: Proposer | None, scout: Scout | None, *, abridged: bool
    ) -> Outcome:
        books = self.books
        while True:
            outcome = run_cycle(books.state_at(now, abridged=abridged), proposer, scout)
            if not abridged or not self.widen(outcome):
                return outcome

    def _sequel(
        self, task: str, now: int, *, failed: bool = False, blameless: bool = False
    ) -> kinds.Retry | kinds.GiveUp | None:
        if not self.books.allows(task, Trigger.GIVE_UP):
            return None
        if blameless or self.books.phases[task] is Phase.STOPPING:
            alone = self._state_of({task: self.books.tasks[task]}, now)
            return after_eviction(alone.works[task])
        # Of its gang only the times of retries matter, so one member for each will do.
        unit = sorted(self.books.unit(task).items(), reverse=True)
        mates = {mate.retry_at: name for name, mate in unit if not mate.node}.values()
        state = self._state_of({name: self.books.tasks[name] for name in (task, *mates)}, now)
        return after_mishap(state, state.works[task], failed=failed)

    def _state(self, cluster: Cluster, now: int) -> State:
        return State(cluster, self.books.policy, now, self.books.state)

    def _state_of(self, tasks: dict[str, Task], now: int) -> State:
        return self._state(replace(self.books.cluster_of(tasks), promises={}, reservations={}), now)

    def _holds(self, task: str, fence: int) -> bool:
        return task in self.books.leases and leases.is_holder(self.books.leases[task], fence)

    def record(self, events: Sequence[AnyEvent], fence: int = NO_FENCE) -> bool:
        return not self._journal.record(events, fence)


def _as_submitted(task: Task, cluster: Cluster, now: int) -> Task:
    for budget in set(task.budgets) - cluster.budgets.keys():
        cause = f"there is no disruption budget {budget!r}"
        raise InputError(task.source, cause, subject=task.name, field="budgets")
    return replace(unbound(task), created=now, since=None, policy_version=None)


def _touched(outcome: Outcome) -> set[str]:
    """The waiting tasks that say nothing about the equals behind them."""
    state = outcome.draft.state
    jobs = [
        *state.promises,
        *state.reservations,
        *(hold.job for hold in holds_of(state).guarantees),
        *(_guaranteed(state) if state.holders else ()),
    ]
    touched = {work.name for job in jobs for work in job.tasks}
    for job in state.waiting:
        is_share_open = state.shares is not None and state.shares.is_sated(job.tenant)
        if is_share_open or any(work.resting for work in job.tasks):
            touched.update(work.name for work in job.tasks)
    for event in outcome.events:
        if isinstance(event, kinds.Placed):
            touched.add(event.task)
        elif isinstance(event, kinds.Promised):
            touched.update(event.nodes)
        elif isinstance(event, kinds.Reserved) and event.reservation:
            touched.update(event.reservation.nodes)
    return touched


def _guaranteed(state: State) -> Iterator[Job]:
    """The waiting jobs that use up the guarantees, and with them the right to pass a holder."""
    guarantees = state.guarantees.copy()
    for job in sorted(filter(guarantees.has_any_room, state.waiting), key=lambda job: job.urgency):
        guarantor, load = guarantees.best_guarantor(job)
        if guarantor.depth:
            guarantees.take(guarantor, load, permanent=False)
            yield job
