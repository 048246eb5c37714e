"""A simulated cluster around the real leader, a second at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from msgspec.structs import replace

from apportion.core.cycle import Proposer
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError
from apportion.core.queue.admission import RefusedError
from apportion.core.reservations.promises import Scout
from apportion.core.state.quota.accounts import LOAN
from apportion.proofs.machines.checks.observer import Observer
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.simulation.holder import Clock, Ending, Holder, clock_rates
from apportion.proofs.machines.simulation.hostile import CrashError
from apportion.proofs.machines.simulation.network import Network
from apportion.proofs.machines.subject import Subject, require
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import Event
from apportion.spec.rules import invariants

Request = Callable[[Leader, int], object]
"""A call of a leader, at the time on its clock."""

_RATES = clock_rates()


class World:
    """Left alone it is punctual: a pass each tick, and every task gone within its grace."""

    def __init__(self, subject: Subject, dice: Random) -> None:
        self.subject, self.dice, self.now = subject, dice, 1000
        self.base = replace(subject.cluster, nodes={}, tasks={}, promises={}, lanes={})
        self.picture = Picture(self.base)
        self.observer = Observer(self.picture, subject.reached)
        self.network, self.store = Network(dice), subject.new_store()
        self.proposer: Proposer | None = None
        self.scout: Scout | None = None
        self.watchers: list[Callable[[Sequence[Event]], None]] = []
        self.agent_wakes_at: Counter[str] = Counter()  # By node.
        self.leader_wakes_at = 0
        self._holders: list[Holder] = []
        self._runs_for: dict[str, int | None] = {}
        self._deposed: Leader | None = None
        self._seen = self._skew = self._next_pass = 0
        self.leader = Leader(self.store, self.now, subject.lease_seconds, self.base)
        self.ask(lambda leader, now: leader.change_policy(now, subject.policy))
        for node in subject.cluster.nodes.values():
            self.leader.change_node(self.now, node)
        self._publish()

    @property
    def leader_time(self) -> int:
        return self.now + self._skew

    def ask(self, request: Request) -> object:
        answer = request(self.leader, self.leader_time)
        self._publish()
        return answer

    def submit(self, tasks: Sequence[Task], min_member: int | None, runs_for: int | None) -> None:
        self._runs_for.update((task.name, runs_for) for task in tasks)
        try:
            self.ask(lambda leader, now: leader.submit(now, tasks, min_member))
        except RefusedError as refusal:
            self.subject.reached[f"refused as {refusal.reason}"] += 1
            require(not self.store.read(self._seen), "refusal-stores-nothing", refusal)

    def cancel(self, task: str) -> None:
        self.ask(lambda leader, now: leader.cancel(now, task))
        self._exchange()

    def change_leader(self, skew: int) -> None:
        """The old leader tries to write even before the new one has, when only the epoch tells."""
        self.store.take_over()
        self._deposed = self.leader
        self._ask_deposed(self.leader, lambda old, now: old.change_policy(now, self.picture.policy))
        self._skew, self.leader_wakes_at = skew, 0
        self.leader = Leader(self.store, self.leader_time, self.subject.lease_seconds, self.base)
        self._publish()

    def end_process(self, pick: int, ending: Ending, unreported_for: int) -> None:
        if alive := [holder for holder in self._holders if holder.alive]:
            holder = alive[pick % len(alive)]
            holder.exit_by(self.now, ending)
            self.agent_wakes_at[holder.node] = self.now + unreported_for

    def forget_deposed(self) -> None:
        """From now on no message goes astray to an old leader."""
        self._deposed = None

    def run(self, seconds: int) -> None:
        for _ in range(seconds):
            self.now += 1
            self._exchange()
            if self.now >= max(self._next_pass, self.leader_wakes_at):
                self._make_pass()
                self._exchange()

    def _make_pass(self) -> None:
        tick = self.picture.policy.tick
        self._next_pass = self.now + self.dice.choice((tick, tick, self.dice.randint(1, tick)))
        if self._deposed and self.dice.randrange(8) == 0:
            self._ask_deposed(self._deposed, lambda old, now: old.tick(now))
        try:
            outcome = self.leader.tick(self.leader_time, self.proposer, self.scout)
            kept = outcome.before.accounts.ceilings
            self.subject.reached["frozen tenant"] += any(account[0] == LOAN for account in kept)
            if outcome.refusal:
                whose = "real" if self.proposer is self.subject.proposer else "hostile"
                self.subject.reached[f"refused {whose} proposal"] += 1
        except CrashError:
            self.subject.reached["crashed proposer"] += 1
        self._publish()
        self.observer.see_pass_end(self.leader_time)

    def _ask_deposed(self, old: Leader, request: Request) -> None:
        try:
            granted = request(old, self.leader_time) is True
        except DeposedError:
            self.subject.reached["deposed leader"] += 1
            granted = False
        stored = self.store.read(self._seen)
        require(not granted and not stored, "deposed-leader-is-powerless", *stored)

    def _publish(self) -> None:
        """Show new events to the observer, and only then act on them."""
        events = self.store.read(self._seen)
        self._seen += len(events)
        self.observer.see(events)
        for watch in self.watchers:
            watch(events)
        for event in events:
            if isinstance(event, kinds.Placed) and not event.after:
                self._order_start(self.picture.tasks[event.task], event.node)
            elif isinstance(event, kinds.Evicted | kinds.TimedOut | kinds.Cancelled):
                for holder in self._holders:
                    if holder.task == event.task:
                        self._order_stop(holder)

    def _order_start(self, task: Task, node: str) -> None:
        fence, dice = self.leader.books.leases[task.name].fence, self.dice
        require(fence == self.picture.fences[task.name], "fences-only-rise", task.name, fence)
        clock = Clock(dice.choice(_RATES), dice.randrange(-5000, 5000))
        result = dice.choice((Ending.SUCCEEDED, Ending.FAILED))
        terms, runs_for = self.leader.terms(task), self._runs_for[task.name]
        holder = Holder(task.name, node, fence, terms, clock, runs_for, result)
        self._holders.append(holder)
        self._tell(holder, partial(setattr, holder, "informed", True))

    def _order_stop(self, holder: Holder) -> None:
        if task := self.picture.tasks.get(holder.task):
            grace = self.picture.grace(task)
            takes = self.dice.choice((grace, grace, self.dice.randint(0, grace)))
            ending = self.dice.choice((*Ending, Ending.KILLED, Ending.KILLED))
            self._tell(holder, lambda: holder.exit_by(self.now + takes, ending))

    def _tell(self, holder: Holder, effect: Callable[[], None]) -> None:
        def deliver() -> None:
            if self.now < (awake := self.agent_wakes_at[holder.node]):
                self.network.send(awake, deliver)
            else:
                effect()

        self.network.send(self.now, deliver)

    def _exchange(self) -> None:
        """Holders act and messages arrive, until there is nothing more to do in this second."""
        while True:
            for holder in self._holders:
                holder.live(self.now)
                awake_at = max(holder.speaks_at, self.agent_wakes_at[holder.node])
                if holder.informed and self.now >= awake_at:
                    holder.speaks_at = self.now + max(1, self.subject.lease_seconds // 2)
                    asked_at = holder.clock.read(self.now)
                    self.network.send(
                        self.now, partial(self._hear, holder, holder.ending, asked_at)
                    )
            self._judge_processes()
            if not (arrivals := list(self.network.arrivals(self.now))):
                return
            for deliver in arrivals:
                deliver()

    def _hear(self, holder: Holder, ending: Ending | None, asked_at: int) -> None:
        if self.now < self.leader_wakes_at:
            self.network.send(self.leader_wakes_at, partial(self._hear, holder, ending, asked_at))
            return

        def request(leader: Leader, now: int) -> bool:
            if ending is None:
                if asked_at % 5 == 0:
                    leader.checkpoint(now, holder.task, holder.fence)
                return leader.renew(now, holder.task, holder.fence)
            if ending is Ending.KILLED:
                return leader.release(now, holder.task, holder.fence)
            succeeded = ending is Ending.SUCCEEDED
            return leader.finish(now, holder.task, holder.fence, succeeded=succeeded)

        if self._deposed and self.dice.randrange(8) == 0:
            self._ask_deposed(self._deposed, request)
            return
        accepted = self.ask(request)
        # The event names whatever fence the leader chose, so the sender's is checked here.
        current = holder.fence == self.picture.fences[holder.task]
        require(current or not accepted, "no-stale-result", holder)
        if ending in (Ending.SUCCEEDED, Ending.FAILED) and not accepted:
            self.subject.reached[f"refused {'late' if current else 'stale'} result"] += 1
        if ending is None and accepted:
            self._tell(holder, lambda: holder.granted(self.now, asked_at))
            if self.picture.tasks[holder.task].terminating:
                self._order_stop(holder)
        elif not holder.alive:
            # A live process is left to its watchdog, since a refusal may never arrive.
            self._tell(holder, partial(self._forget, holder))

    def _forget(self, holder: Holder) -> None:
        if holder in self._holders and not holder.alive:
            holder.ending = holder.ending or Ending.KILLED
            self._holders.remove(holder)

    def _judge_processes(self) -> None:
        """A lease backs one fence, so this also rules out two live holders of a task."""
        for holder in self._holders:
            if holder.permit and holder.alive:
                lease = self.picture.lease(holder.task)
                backed = invariants.backs(lease, holder.permit)
                require(backed, "single-lease-holder", f"at {self.now}", holder, lease)
