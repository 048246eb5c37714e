"""The fold of observations. Decisions are folded as they are for any other task."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from apportion.core.state.fold import Folding, Requeued
from apportion.core.state.observed.cooldowns import heirs, job_of
from apportion.core.state.observed.memory import Attempt, Cooldown, Loss, Memory, Pledge, Unsettled
from apportion.core.state.observed.places import Places
from apportion.core.state.observed.tracked import Tracked, patience, refusal_budget
from apportion.core.state.observed.turns import Turns
from apportion.core.state.quota.history import Historian, mean_use
from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.cluster import Cluster, Promise, Task, real_budgets
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import ClassPolicy, Policy

_LONGEST_BIND_PAUSE, _LONGEST_STOP_PAUSE = 60, 600


class Tracker(Folding):
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        super().__init__(cluster, policy)
        self.is_reported = False  # Whether its tasks are a cluster's, and not a ledger's.
        self.tracked: dict[str, Tracked] = {}
        self.members: defaultdict[str, set[str]] = defaultdict(set)  # By gang.
        self.unsettled: dict[str, Unsettled] = {}
        self.losses: dict[str, Loss] = {}
        self.places = Places(Memory())
        self.turns = Turns()
        self.last_time_outs: dict[str, kinds.TimedOut] = {}  # By disruption budget.
        self.timed: set[str] = set()
        self._earlier = Memory()  # The last leader's, until its tasks have been seen.
        self._pledges: dict[str, Pledge] = {}  # Each stays until its tasks are seen to be bound.
        self._cooldowns: dict[str, Cooldown] = {}
        self._heirs: dict[str, int] = {}

    def restore(self, memory: Memory, policy: Policy, now: int) -> None:
        """Before anything is observed. A new leader has the whole patience to complete a gang."""
        self.is_reported = True
        self._earlier, self._pledges = memory, dict(memory.promises)
        self.reservations = dict(memory.reservations)
        self.lanes, self.historian = dict(memory.lanes), Historian(memory.history, policy)
        self.historian.change_policy(policy, (), now)
        self._cooldowns = {uid: replace(each) for uid, each in memory.cooldowns.items()}
        self.places = Places(memory)
        for gang, each in memory.gangs.items():
            deadline = None if each.starting else 0
            self.unsettled[gang] = replace(each, members=dict(each.members), deadline=deadline)

    def remembered(self) -> Memory:
        now, half_life = self.now, self.historian.policy.half_life
        attempts, nominated = {}, {}
        for name, each in self.tracked.items():
            task = self.tasks[name]
            # Of any other task, its own start time gives all.
            if each.booked is not None or task.on_promise or task.borrows or each.told:
                attempt = Attempt(
                    *(task.started, each.booked, task.on_promise, task.borrows, task.judged),
                    *(each.told, task.max_runtime),
                )
                attempts[each.seen.uid] = attempt
            if each.nominated:
                nominated[each.seen.uid] = each.nominated
        return Memory(
            promises=self._pledges,
            reservations=dict(self.reservations),
            lanes={lane: until for lane, until in self.lanes.items() if until > now},
            history={
                name: past
                for name, past in self.historian.history.items()
                if past.held or past.evicted or (half_life and mean_use(past, now, half_life))
            },
            gangs=self.unsettled,
            attempts=attempts,
            nominated=nominated,
            cooldowns=self._cooldowns,
            vacancies=self.places.vacancies,
            places=self.places.taken,
        )

    def _current(self, name: str, uid: str) -> Tracked | None:
        each = self.tracked.get(name)
        return each if each and each.seen.uid == uid else None

    def apply(self, event: AnyEvent | Requeued) -> None:
        super().apply(event)
        if isinstance(event, seen.Observation):
            self._observe(event)
        elif self.is_reported:
            self._track(event)

    def _track(self, event: kinds.Event | Requeued) -> None:
        match event:
            case kinds.Placed(after=()):
                self.tracked[event.task].booked = event.until
            case kinds.Placed():
                self.tracked[event.task].nominated = event.node
            case kinds.Rebooked() if not self.tasks[event.task].terminating:
                self.tracked[event.task].booked = event.until
            case kinds.TimedOut():
                budgets = real_budgets(self.tasks[event.task].budgets)
                self.last_time_outs |= dict.fromkeys(budgets, event)
                self._stop(event.task, event.until, charged=None)
            case kinds.Evicted():
                reclaimed = event.reason is kinds.EvictionReason.RECLAIM
                self._stop(event.task, event.until, charged=event.at, reclaimed=reclaimed)
                task = self.tasks[event.task]
                self.places.vacate(self.tracked[task.name].seen.uid, task, event.at)
                if (terms := self._terms(task)) and terms.cooldown:
                    cooldown = Cooldown(
                        job_of(task), task.name, event.at, terms.cooldown, event.until
                    )
                    self._cooldowns[self.tracked[task.name].seen.uid] = cooldown
            case kinds.Promised():
                uids = {name: self.tracked[name].seen.uid for name in event.nodes}
                self._pledges[event.job] = Pledge(Promise(event.lane, event.due, event.nodes), uids)
            case kinds.Withdrawn():
                del self._pledges[event.job]

    def _terms(self, task: Task) -> ClassPolicy | None:
        name = self.historian.tenants.limits.class_of(task, self._cluster.default_class)
        return self.historian.policy.classes.get(name)

    def _observe(self, event: seen.Observation) -> None:
        match event:
            case seen.TaskSeen():
                self._see(event)
            case seen.TaskGone():
                self._lose(event)
            case seen.BindFailed() | seen.StopFailed():
                self._fail(event)
            case seen.VolumeFailed():
                each = self.tracked[event.task]
                if event.node:
                    each.shunned = event.node, event.until
                else:
                    each.left_until = event.until
                self._show(event.task)
            case seen.RoomTaken():
                each = self.tracked[event.task]
                each.left_until, each.nominated = event.until, None
                self._show(event.task)
            case seen.DeadlineLifted():
                self.tracked[event.task].booked = None
                self._show(event.task, replace(self.tasks[event.task], max_runtime=None))
            case seen.NodeRemoved():
                self._put_node(event.node, None)
            case seen.SettingsSeen():
                parts = ("classes", "default_class", "quotas", "budgets")
                self._cluster = replace(self._cluster, **{p: getattr(event, p) for p in parts})
                self.gangs.clear()
                self.gangs.update(event.gangs)
            case seen.TimePassed():
                self._review()
            case seen.Nominated():
                self.tracked[event.task].nominated = event.node
                self._show(event.task)
            case seen.GangUndone():
                uid = self.tracked[event.task].seen.uid
                self.places.vacate(uid, self.tasks[event.task], event.at)
                self._stop(event.task, event.until, charged=None)

    def _see(self, event: seen.TaskSeen) -> None:
        task, attempt = event.task, None
        if each := self.tracked.get(task.name):
            self._leave_gang(each.seen.task)
            each.seen = event
        else:
            each = Tracked(event, nominated=self._earlier.nominated.get(event.uid))
            self.tracked[task.name] = each
        if task.gang:
            self.members[task.gang].add(task.name)
        if task.node:
            each.nominated = None
            if not (task.name in self.tasks and self.tasks[task.name].node):
                kept = self._earlier.attempts.get(event.uid)
                kept = kept or Attempt(task.started, judged=task.started)
                each.booked, each.told = kept.until, kept.told
                attempt = replace(
                    task,
                    started=kept.started,
                    on_promise=kept.on_promise,
                    borrows=kept.borrows,
                    judged=kept.judged,
                    max_runtime=kept.max_runtime,
                )
        self._show(task.name, attempt)

    def _lose(self, event: seen.TaskGone) -> None:
        if each := self.tracked.pop(event.task, None):
            self._leave_gang(each.seen.task)
            self.timed.discard(event.task)
            if self.turns.favoured_over(self.tasks[event.task]):
                self.places.set_aside(each.seen.uid, self.tasks[event.task], self.now)
            self.places.taken.pop(each.seen.uid, None)
            self.places.heirs.pop(event.task, None)
            self._hold(self.tasks[event.task], None)
            self._take_out(event.task)

    def _leave_gang(self, task: Task) -> None:
        if task.gang:
            self.members[task.gang].discard(task.name)
            if not self.members[task.gang]:
                del self.members[task.gang]

    def _stop(self, name: str, until: int, charged: int | None, *, reclaimed: bool = False) -> None:
        each = self.tracked[name]
        each.reclaimed = reclaimed
        each.stopping, each.told, each.charged = until, until, charged
        self._show(name)

    def _fail(self, event: seen.BindFailed | seen.StopFailed) -> None:
        each, attempt = self.tracked[event.task], None
        doublings, each.stopping = min(each.refusals, 9), None
        if isinstance(event, seen.BindFailed):
            each.booked, attempt = None, each.seen.task
            pause = min(2 << doublings, _LONGEST_BIND_PAUSE)
        else:
            if each.charged is not None:
                self.historian.refund(each.seen.task, each.charged)
            each.told = each.charged = None
            pause = min(patience(self.historian.policy) << doublings, _LONGEST_STOP_PAUSE)
        if event.refused:
            each.refusals, each.left_until = each.refusals + 1, event.at + pause
        self._show(event.task, attempt)

    def _show(self, name: str, attempt: Task | None = None) -> None:
        """Work a task out anew, from what is reported of it and what is under way."""
        each, old, now = self.tracked[name], self.tasks.get(name), self.now
        attempt, reported = attempt or old, each.seen.task
        if attempt and attempt.node:
            new = each.bound(attempt, now, self.historian.policy)
        else:
            gang = self.unsettled.get(reported.gang or "")
            new = each.waiting(now, self._heirs.get(name), keeps_room=bool(gang and gang.starting))
        new = self.places.placed(new, each.seen.uid, now, is_needed=reported.gang in self.losses)
        if favoured := self.turns.favoured_over(new):  # Or a suspension could stop it as it starts.
            new = replace(new, gates=(*new.gates, f"apportion/after {favoured}"))
        (self.timed.add if favoured or each.is_timed(now) else self.timed.discard)(name)
        if new != old:
            self._hold(old, new)
            self._put(new)

    def _hold(self, old: Task | None, new: Task | None) -> None:
        held = [(task.request, task.queue) if task and task.node else None for task in (old, new)]
        for task, times in ((old, -1), (new, 1)) if held[0] != held[1] else ():
            if task and task.node:
                self.historian.bound(task, self.now, times)

    def _review(self) -> None:
        if self._earlier.places:  # Their pods may have gone while nobody led.
            uids = {each.seen.uid for each in self.tracked.values()}
            self.places.taken = {uid: p for uid, p in self.places.taken.items() if uid in uids}
        self._earlier = Memory()
        changed = self.timed | self._review_cooldowns() | self.places.review(self.tracked, self.now)
        for turn in self.turns.current.values():
            changed.update(*(self.members.get(gang, ()) for gang in turn.aside))
        for name in changed & self.tracked.keys():
            self._show(name)
        earliest = self.now - self.historian.policy.reclaim_delay
        self.last_time_outs = {b: e for b, e in self.last_time_outs.items() if e.at > earliest}
        budgets = Counter(self._cluster.budgets)
        for name in self.timed:
            if self.tracked[name].stopping is not None:  # Its budgets may not know that yet.
                budgets.subtract(self.tracked[name].seen.task.budgets)
            refusal = refusal_budget(name, reclaimed=self.tracked[name].reclaimed)
            if refusal in self.tasks[name].budgets:
                budgets[refusal] = 0
        self._budgets = {name: max(0, allowed) for name, allowed in budgets.items()}
        self.promises = {}
        for job, pledge in list(self._pledges.items()):
            members = [self._current(*member) for member in pledge.uids.items()]
            if not all(each and not each.seen.task.node for each in members):
                del self._pledges[job]
            elif not any(self.tasks[name].node for name in pledge.uids):
                self.promises[job] = pledge.promise

    def _review_cooldowns(self) -> set[str]:
        """Returns the tasks that have begun or ceased to cool down."""
        now = self.now
        for uid, each in list(self._cooldowns.items()):
            if victim := self._current(each.victim, uid):
                each.gone = max(each.gone, now)
                if not (victim.seen.deleted or victim.stopping):  # It was never evicted.
                    del self._cooldowns[uid]
            elif not each.has_left:
                each.gone, each.has_left = min(each.gone + self.historian.policy.tick, now), True
            elif now >= each.gone + each.seconds:
                del self._cooldowns[uid]
        reported = (each.seen.task for each in self.tracked.values())
        before = self._heirs
        self._heirs = heirs(self._cooldowns.values(), (t for t in reported if not t.node))
        return {name for name, _ in before.items() ^ self._heirs.items()}
