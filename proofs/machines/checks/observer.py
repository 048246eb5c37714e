"""Judges each stored event against the picture that the events before it gave."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.core.state.quota.accounts import NODE
from apportion.proofs.machines.checks.claims import ClaimCheck
from apportion.proofs.machines.checks.evictors import Evictors
from apportion.proofs.machines.checks.facts import waits_since
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.checks.plans import PlanCheck
from apportion.proofs.machines.checks.standing import Standing
from apportion.proofs.machines.checks.timekeeper import Timekeeper
from apportion.proofs.machines.subject import require
from apportion.spec.model import events as kinds
from apportion.spec.model.events import Event, EvictionReason
from apportion.spec.model.proposal import Proposal
from apportion.spec.rules import invariants

_MOST_EVICTIONS = 6  # Of one task while nothing else happens. More are taken for a loop.


class Observer:
    def __init__(self, picture: Picture, reached: Counter[str]) -> None:
        self.picture, self._reached = picture, reached
        self.timekeeper = Timekeeper(picture, reached)
        self._claims, self._evictors = ClaimCheck(picture, reached), Evictors(picture, reached)
        self._started: list[Mapping[str, str]] = []  # The jobs of the plan that is judged.
        self.evictions: Counter[str] | None = None  # By victim, once faults have stopped.

    def see(self, events: Sequence[Event], outcome: Outcome | None = None) -> None:
        """The events of one request or pass. Its outcome tells which starts are the proposer's."""
        if outcome:
            require(not outcome.gate_refused, "gate-accepts-the-kernel", outcome.refusal)
        starts = outcome.draft.starts if outcome else ()  # With those that the kernel adds.
        plan = Proposal(tuple(s.by_name(outcome.draft.state) for s in starts if outcome))
        self._started = [start.nodes for start in plan.starts]
        planned: set[object] = {(kinds.Placed, name) for job in self._started for name in job}
        planned |= {(kinds.Evicted, name) for start in plan.starts for name in start.victims}
        self._claims.begin(events)
        if outcome:
            self._evictors.judge(events, outcome.before.now)
        for event in events:
            if (
                isinstance(event, kinds.Placed | kinds.Evicted)
                and (type(event), event.task) in planned
            ):
                PlanCheck(self.picture, self._reached, events).judge(plan)
                planned.clear()
            self._judge(event, events)
            self._judge_progress(event)
            self.timekeeper.judge(event)
            self.picture.apply(event)
        self._judge_gangs(events)
        self._judge_topology(events)
        if outcome:
            self._evictors.note(events, plan)
            self._judge_pass_end(outcome)

    def _judge_pass_end(self, outcome: Outcome) -> None:
        picture, now = self.picture, outcome.before.now
        for job, promise in picture.promises.items():
            in_time = invariants.promise_kept(now, promise.due, picture.policy.tick)
            require(in_time, "promise-kept", f"{job} still waits at {now}", promise)
        for task, _ in picture.bound():
            runs_on = now - (task.started or 0) < picture.max_runtime(task)
            require(runs_on or task.terminating, "max-runtime-is-kept", now, task)
        if not outcome.events:
            for seat in (standing := Standing(picture)).seats.values():
                require(seat.task.borrows == standing.borrows(seat), "loans-are-noted", seat)

    def _judge_progress(self, event: Event) -> None:
        """Evictions that time paces are no loop, and neither is what follows from one."""
        if self.evictions is None:
            return
        if isinstance(event, kinds.Evicted) and event.reason is not EvictionReason.STARVATION:
            self.evictions[event.task] += 1
            require(self.evictions[event.task] <= _MOST_EVICTIONS, "no-preemption-loop", event)
        elif isinstance(event, kinds.Evicted | kinds.TimedOut | kinds.Finished):
            self.evictions.clear()

    def _judge(self, event: Event, batch: Sequence[Event]) -> None:
        picture = self.picture
        match event:
            case kinds.Placed():
                self._judge_place(event)
                if not event.after:
                    self._judge_room(event)
                    self._judge_start(event)
            case kinds.TimedOut():
                task = picture.tasks[event.task]
                overdue = event.at - (task.started or 0) >= picture.max_runtime(task)
                require(overdue, "max-runtime-is-kept", event)
            case kinds.Evicted():
                self._reached[f"{event.reason} eviction"] += 1
                self._judge_right(event)
                self._judge_protection(event, batch)
            case kinds.Promised():
                self._claims.judge_promise(event)
            case kinds.Reserved():
                self._claims.judge_reservation(event)
            case kinds.Withdrawn():
                self._reached["withdrawn promise"] += 1
                require(event.cause, "promise-kept", "no cause is given", event)
            case kinds.Finished():
                lease = picture.lease(event.task)
                require(lease.held and lease.fence == event.fence, "no-stale-result", event, lease)
            case kinds.LeaseExpired():
                self._reached["expired lease"] += 1
            case kinds.Rebooked(until=int(until)):
                task = picture.tasks[event.task]
                whole = event.at + picture.terms(task).term + picture.policy.tick
                claimed = any(promise.due == until for promise in picture.promises.values())
                self._reached["term cut short"] += claimed and until < whole + picture.grace(task)

    def _judge_place(self, event: kinds.Placed) -> None:
        picture = self.picture
        task = replace(picture.tasks[event.task], node=event.node)
        require(event.node in picture.nodes, "capacity-never-exceeded", "no such node", event)
        require(picture.may_run_on(task, event.node), "node-suits-the-task", event)
        exempt = task.policy_version is not None or picture.is_system(task)
        require(exempt or picture.may_use_class(task), "class-is-allowed", event)
        self._reached["tolerated taint"] += bool(picture.nodes[event.node].taints)
        for other, _ in picture.bound():
            require(other.name in event.after or not picture.clash(task, other), "no-clash", event)

    def _judge_room(self, event: kinds.Placed) -> None:
        picture = self.picture
        task, used = picture.tasks[event.task], picture.used()
        require(not task.node, "single-lease-holder", "its lease is taken", event)
        for account, amount in picture.postings(task, event.node).items():
            before, ceiling = used[account], picture.ceiling(account)
            name = "capacity-never-exceeded" if account[0] == NODE else "quota-never-exceeded"
            within = invariants.never_exceeded(before, before + amount, ceiling)
            self._reached[f"{account[0]} account filled"] += before + amount == ceiling
            require(within, name, account, f"{before} + {amount} > {ceiling}", event)
        standing = (each for each in used if each[0] != NODE or each[1] in picture.nodes)
        over = any(used[account] > picture.ceiling(account) for account in standing)
        self._reached["start while an account is over its ceiling"] += over

    def _judge_start(self, event: kinds.Placed) -> None:
        picture = self.picture
        if job := picture.promised_as(event.task):
            due = picture.promises[job].due
            kept = invariants.promise_kept(event.at, due, picture.policy.tick)
            require(kept, "promise-kept", f"due at {due}", event)
            self._reached["early start" if event.at < due else "kept promise"] += 1
        elif event.until is not None:
            self._reached["backfill"] += any(
                event.node in promise.nodes.values() and event.until <= promise.due
                for promise in picture.promises.values()
            )

    def _judge_right(self, event: kinds.Evicted) -> None:
        picture = self.picture
        task = picture.tasks[event.task]
        spent = tuple(budget for budget in task.budgets if picture.budgets[budget] <= 0)
        require(spent == event.overrides, "budget-never-exceeded", spent, event)
        reclaims, delay = event.reason is EvictionReason.RECLAIM, picture.policy.reclaim_delay
        if spent:
            self._reached["overridden budget"] += 1
            job = next(job for job in self._started if event.for_task in job)
            since = waits_since([picture.tasks[name] for name in job])
            require(reclaims and event.at >= since + delay, "override-is-earned", since, event)
        self._reached["grace cut short"] += task.grace > picture.grace(task)
        require(event.until <= event.at + picture.grace(task), "grace-is-capped", event)
        if event.reason is EvictionReason.STARVATION:
            claimed = picture.promised_as(event.for_task)
            require(picture.terms(task).yields and claimed, "only-yielding-work-starves", event)

    def _judge_protection(self, event: kinds.Evicted, batch: Sequence[Event]) -> None:
        tasks = self.picture.tasks
        task = tasks[event.task]
        require(self.picture.is_preemptible(task), "protected-work-spared", event)
        # A member that joined a running gang cannot outlive it when the others' terms end.
        falls_with_gang = task.gang and any(
            isinstance(other, kinds.Evicted)
            and other.reason is EvictionReason.STARVATION
            and tasks[other.task].gang == task.gang
            and (tasks[other.task].started or 0) < (task.started or 0)
            and self.picture.has_had_its_time(tasks[other.task], other.at)
            for other in batch
        )
        spared = falls_with_gang or self.picture.has_had_its_time(task, event.at)
        require(spared, "protected-work-spared", f"started at {task.started}", event)

    def _judge_gangs(self, events: Sequence[Event]) -> None:
        tasks = self.picture.tasks
        overdue = {event.task for event in events if isinstance(event, kinds.TimedOut)}
        for event in events:
            starts = isinstance(event, kinds.Placed) and not event.after
            if isinstance(event, kinds.Placed | kinds.Evicted) and (gang := tasks[event.task].gang):
                members = sum(
                    task.gang == gang and (not task.terminating or task.name in overdue)
                    for task, _ in self.picture.bound()
                )
                whole = invariants.started_whole(members, self.picture.gangs[gang] or 0)
                if starts:
                    self._reached["gang start"] += 1
                    require(whole, "gang-starts-whole", f"{members} run", event)
                elif isinstance(event, kinds.Evicted):
                    require(whole or not members, "gang-goes-whole", f"{members} stay", event)

    def _judge_topology(self, events: Sequence[Event]) -> None:
        """A gang that was spread before its class asked for one domain may grow in any of them."""
        picture = self.picture
        started = {e.task for e in events if isinstance(e, kinds.Placed) and not e.after}
        for task in (picture.tasks[name] for name in sorted(started)):
            for mates, domain in picture.enclosed(task) if task.gang else ():
                older = [mate for mate in mates if mate.name not in started]
                if all(mate.terminating or domain(mate) is None for mate in older):
                    older = [min((m for m in mates if m.name in started), key=lambda m: m.name)]
                domains = set(map(domain, older)) - {None}
                self._reached["gang in one domain"] += len({mate.node for mate in mates}) > 1
                require(domain(task) in domains, "gang-in-one-domain", task, domains)
