"""The world of `serve`: a ledger, and holders that renew their leases over a network."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from random import Random

from apportion.core.cycle import Outcome, run_cycle
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError
from apportion.core.queue.admission import RefusedError
from apportion.proofs.machines.checks.references import compare_books, compare_replay
from apportion.proofs.machines.subject import Subject, require
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import Event
from apportion.spec.rules import invariants
from apportion.spec.rules.leases import LeaseTerms
from support.machines.simulation.holder import Clock, Ending, Holder, clock_rates
from support.machines.simulation.hostile import CrashError
from support.machines.simulation.world import Change, World

Request = Callable[[Leader, int], object]
"""A call of a leader, at the time on its clock."""

_RATES = clock_rates()


class LeasedWorld(World):
    def __init__(self, subject: Subject, dice: Random) -> None:
        super().__init__(subject, dice)
        self.store = subject.new_store()
        self.watchers: list[Callable[[Sequence[Event], Outcome | None], None]] = []
        self.agent_wakes_at: Counter[str] = Counter()  # By node.
        self._holders: list[Holder] = []
        self._runs_for: dict[str, int | None] = {}
        self._renewed: dict[str, int] = {}  # By the leader's clock.
        self._last_reports: dict[str, Callable[[], None]] = {}
        self._deposed: Leader | None = None
        self._seen = self._next_pass = 0
        self.leader = Leader(self.store, self.now, subject.lease_seconds, self.base)
        self.change(kinds.PolicyChanged(at=self.now, policy=subject.policy))
        for node in subject.cluster.nodes.values():
            self.change(kinds.NodeChanged(at=self.now, node=node))

    def ask(self, request: Request) -> object:
        answer = self._request(self.leader, request)
        self._publish()
        return answer

    def _request(self, leader: Leader, request: Request) -> object:
        """The server asks inside a batch, and the simulator outside."""
        with leader.batch() if self.dice.randrange(2) else nullcontext():
            return request(leader, self.leader_time)

    def change(self, event: Change) -> None:
        match event:
            case kinds.NodeChanged():
                self.ask(lambda leader, now: leader.change_node(now, event.node))
            case kinds.NodeLost():
                self.ask(lambda leader, now: leader.lose_node(now, event.node))
            case kinds.PolicyChanged():
                self.ask(lambda leader, now: leader.change_policy(now, event.policy))

    def audit(self) -> None:
        compare_books(self.leader.books, self.picture)

    def finish(self) -> None:
        compare_replay(self.leader.books, self.store, self.base)

    def submit(self, tasks: Sequence[Task], min_member: int | None, runs_for: int | None) -> None:
        self._runs_for.update((task.name, runs_for) for task in tasks)
        try:
            self.ask(lambda leader, now: leader.submit(now, tasks, min_member))
        except RefusedError as refusal:
            self.subject.reached[f"refused as {refusal.reason}"] += 1
            require(not self.store.read(self._seen), "refusal-stores-nothing", refusal)
            self.observer.timekeeper.judge_refusal(tasks[0], refusal.reason, self.leader_time)

    def cancel(self, task: str) -> None:
        self.ask(lambda leader, now: leader.cancel(now, task))
        self._exchange()

    def change_leader(self, skew: int) -> None:
        """The old leader may write even before the new one has, when only the epoch tells."""
        self.store.take_over()
        self._deposed = self.leader
        if self.dice.randrange(2):
            self._ask_deposed(self.leader, lambda old, now: old.set_budget(now, "any", 0))
        self.skew, self.leader_wakes_at = skew, 0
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

    def pass_second(self) -> None:
        self.now += 1
        self._exchange()
        if self.now >= max(self._next_pass, self.leader_wakes_at):
            self._make_pass()
            self._exchange()

    def _make_pass(self) -> None:
        tick, leader, now = self.picture.policy.tick, self.leader, self.leader_time
        self._next_pass = self.now + self.dice.choice((tick, tick, self.dice.randint(1, tick)))
        if self._deposed and self.dice.randrange(8) == 0:
            self._ask_deposed(self._deposed, lambda old, now: old.tick(now))
        for name in leader.lapsed(now):
            require(leader.expire(now, name), "gate-accepts-the-kernel", "the expiry of", name)
        self._publish()
        for task, _ in self.picture.bound():
            most = 2 * (self.subject.lease_seconds + task.grace) + 2
            require(now - self._renewed[task.name] < most, "lease-is-recovered", task.name)
        abridged, outcome = self.dice.randrange(2) == 0, None
        whole = None if self.proposer else run_cycle(leader.books.state_at(now), None).events
        try:
            with leader.batch():
                outcome = leader.decide(now, self.proposer, self.scout, abridged=abridged)
        except CrashError:
            self.subject.reached["crashed proposer"] += 1
        self._publish(outcome)
        if outcome:
            self.note(outcome)
            require(
                whole in (None, outcome.events), "abridged-pass-is-whole", whole, outcome.events
            )

    def _ask_deposed(self, old: Leader, request: Request) -> None:
        try:
            granted = self._request(old, request) is True
        except DeposedError:
            self.subject.reached["deposed leader"] += 1
            granted = False
        stored = self.store.read(self._seen)
        require(not granted and not stored, "deposed-leader-is-powerless", *stored)

    def _publish(self, outcome: Outcome | None = None) -> None:
        """Show new events to the observer, and only then act on them."""
        events = self.store.read(self._seen)
        self._seen += len(events)
        for event in events:
            self._judge_silence(event)
        self.observer.see(events, outcome)
        for watch in self.watchers:
            watch(events, outcome)
        for event in events:
            if isinstance(event, kinds.Placed) and not event.after:
                self._order_start(self.picture.tasks[event.task], event.node)
            elif isinstance(event, kinds.Evicted | kinds.TimedOut | kinds.Cancelled):
                for holder in self._holders:
                    if holder.task == event.task:
                        self._order_stop(holder)

    def _judge_silence(self, event: Event) -> None:
        if isinstance(event, kinds.LeaderChanged):
            self._renewed = dict.fromkeys(self._renewed, event.at)
        elif isinstance(event, kinds.Placed):
            self._renewed[event.task] = event.at
        elif isinstance(event, kinds.HolderUnknown | kinds.LeaseExpired):
            silent = event.at - self._renewed[event.task] >= self.subject.lease_seconds
            require(silent, "punctual-holder-keeps-its-lease", event)

    def _order_start(self, task: Task, node: str) -> None:
        fence, dice = self.leader.books.leases[task.name].fence, self.dice
        require(fence == self.picture.fences[task.name], "fences-only-rise", task.name, fence)
        clock = Clock(dice.choice(_RATES), dice.randrange(-5000, 5000))
        result = dice.choice((Ending.SUCCEEDED, Ending.FAILED))
        terms, runs_for = (
            LeaseTerms(self.subject.lease_seconds, task.grace),
            self._runs_for[task.name],
        )
        holder = Holder(task.name, node, fence, terms, clock, runs_for, result)
        self._holders.append(holder)
        if (echo := self._last_reports.pop(task.name, None)) and dice.randrange(2):
            self.network.send(
                self.now + 1, echo
            )  # A copy that is late enough to meet this attempt.
        self._tell(holder, partial(setattr, holder, "informed", True))

    def _order_stop(self, holder: Holder) -> None:
        if task := self.picture.tasks.get(holder.task):
            grace = self.picture.grace(task)
            takes = self.dice.choice((grace, grace, self.dice.randint(0, grace)))
            ending = (
                Ending.KILLED if self.is_calm else self.dice.choice((*Ending, *[Ending.KILLED] * 2))
            )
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

        if ending:
            self._last_reports[holder.task] = partial(self._hear, holder, ending, asked_at)

        def request(leader: Leader, now: int) -> bool:
            if ending is None:
                if asked_at % 5 == 0:
                    leader.checkpoint(now, holder.task, holder.fence)
                renew = leader.extend if asked_at % 7 else leader.renew
                return renew(now, holder.task, holder.fence)
            if ending is Ending.KILLED:
                return leader.release(now, holder.task, holder.fence)
            succeeded = ending is Ending.SUCCEEDED
            return leader.finish(now, holder.task, holder.fence, succeeded=succeeded)

        if self._deposed and self.dice.randrange(8) == 0:
            self._ask_deposed(self._deposed, request)
            return
        held = self.picture.lease(holder.task).held
        accepted = self.ask(request)
        # The event names whatever fence the leader chose, so the sender's is checked here.
        current = holder.fence == self.picture.fences[holder.task]
        require(current or not accepted, "no-stale-result", holder)
        require(accepted or not (current and held), "punctual-holder-keeps-its-lease", holder)
        if ending in (Ending.SUCCEEDED, Ending.FAILED) and not accepted:
            self.subject.reached[f"refused {'late' if current else 'stale'} result"] += 1
        if ending is None and accepted:
            self._renewed[holder.task] = self.leader_time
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
