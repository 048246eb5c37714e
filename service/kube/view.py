"""The cluster as the kernel sees it: the watched objects, the memory and the writes under way."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from apportion.core.state.quota.history import Historian, mean_use
from apportion.service.kube.cooldowns import heirs
from apportion.service.kube.informer import Mirror, Seen
from apportion.service.kube.stored_state import Attempt, Memory
from apportion.service.kube.writes import Ref
from apportion.spec.model.cluster import Cluster, Task
from apportion.spec.model.constraints import NODE_NAME, NodeFilter, Requirement
from apportion.spec.model.policy import Policy


def patience(policy: Policy) -> int:
    """How long a pod may overstay its grace, or a gang stay half-bound."""
    return max(10, 3 * policy.tick)


@dataclass(slots=True)
class Selection:
    """The node for which a pod's volumes are being made."""

    node: str
    since: int
    asked: dict[str, dict[str, int]] = field(default_factory=dict)  # When, by claim and version.


@dataclass(slots=True)
class Dealing:
    """What is under way with one pod, or went wrong. A new leader starts without."""

    binding: str | None = None  # Its node, from the decision until the watch shows it.
    stopping: int | None = None  # When it should be gone, likewise.
    refusals: int = 0
    left_until: int = 0  # Having been refused, it is neither bound nor evicted before then.
    selection: Selection | None = None
    shunned: tuple[str, int] | None = None  # Where its volume could not be made, and until when.


class View:
    def __init__(self, mirror: Mirror, memory: Memory) -> None:
        self.mirror, self.memory = mirror, memory
        self.tasks: dict[str, Task] = {}
        self.dealings: dict[Ref, Dealing] = {}
        self.historian = Historian(memory.history, Policy())
        self.policy, self.now = Policy(), 0
        self._is_new = True
        self._touched: set[str] = set()
        self._timed: set[str] = set()  # Pods whose task can change with the time alone.
        self._heirs: dict[str, int] = {}

    def ref(self, name: str) -> Ref:
        return self.mirror.pods[name].ref

    def current(self, pod: Ref) -> Seen | None:
        seen = self.mirror.pods.get(pod.name)
        return seen if seen and seen.ref == pod else None

    def dealing(self, name: str) -> Dealing:
        """To be changed: the next `update` takes that in."""
        self.touch(name)
        return self.dealings.setdefault(self.ref(name), Dealing())

    def touch(self, name: str) -> None:
        self._touched.add(name)

    def catch_up(self, now: int, policy: Policy) -> None:
        changed, departed = self.mirror.catch_up()
        self.now, self.policy = now, policy
        for pod in departed:
            self._forget(pod)
        self._touched |= changed | self._timed
        self._review_cooldowns()
        self.update()
        if self._is_new:
            uids = {self.ref(name).uid for name in self.tasks}
            memory = self.memory
            memory.attempts = {uid: each for uid, each in memory.attempts.items() if uid in uids}
            memory.nominated = {uid: each for uid, each in memory.nominated.items() if uid in uids}
        if self._is_new or policy != self.historian.policy:
            # Use fades under the policy in force, which a new leader's historian does not know.
            self.historian.policy = policy if self._is_new else self.historian.policy
            self.historian.change_policy(policy, self.tasks.values(), now)
            self._is_new = False
        for job, pledge in list(self.memory.promises.items()):
            seen = (self.current(Ref(*pod)) for pod in pledge.uids.items())
            if not all(each and not each.bound and each.ref.name in self.tasks for each in seen):
                del self.memory.promises[job]

    def update(self) -> None:
        while self._touched:
            name = self._touched.pop()
            self._timed.discard(name)
            old, new = self.tasks.pop(name, None), None
            if raw := self.mirror.live.tasks.get(name):
                new = self._task(raw, self.mirror.pods[name])
                self.tasks[name] = old if old and old == new else new
            elif seen := self.mirror.pods.get(name):
                self._forget(seen.ref)
            if self.historian.policy.half_life and _holding(old) != _holding(new):
                for task, times in ((old, -1), (new, 1)):
                    if task and task.node:
                        self.historian.bound(task, self.now, times)

    def cluster(self) -> Cluster:
        self.update()
        live, memory = self.mirror.live, self.memory
        budgets = Counter(live.setting.budgets)
        for name in self._timed:
            dealing = self.dealings.get(self.ref(name))
            if dealing and dealing.stopping is not None:  # Its budgets may not know that yet.
                budgets.subtract(live.tasks[name].budgets)
            if _refusal(name) in self.tasks[name].budgets:
                budgets[_refusal(name)] = 0
        return replace(
            live.setting,
            tasks=dict(self.tasks),
            gangs=dict(live.gangs),
            budgets={name: max(0, allowed) for name, allowed in budgets.items()},
            promises={
                job: pledge.promise
                for job, pledge in memory.promises.items()
                if not any(self.tasks[name].node for name in pledge.uids)
            },
            lanes=dict(memory.lanes),
            history=dict(self.historian.history),
            observed=self.now,
        )

    def remembered(self) -> Memory:
        """The memory, with the history of every tenant that still has any."""
        self.update()
        half_life = self.policy.half_life
        self.memory.history = {
            name: past
            for name, past in self.historian.history.items()
            if past.held or past.evicted or (half_life and mean_use(past, self.now, half_life))
        }
        return self.memory

    def _forget(self, pod: Ref) -> None:
        self.dealings.pop(pod, None)
        self.memory.attempts.pop(pod.uid, None)
        self.memory.nominated.pop(pod.uid, None)

    def _review_cooldowns(self) -> None:
        cooldowns, live = self.memory.cooldowns, self.mirror.live.tasks
        for uid, each in list(cooldowns.items()):
            seen = self.current(victim := Ref(each.victim, uid))
            if seen and each.victim in live:
                is_going = seen.deleted or self.dealings.get(victim, Dealing()).stopping
                each.gone = max(each.gone, self.now)
                if not is_going:  # It was never evicted.
                    del cooldowns[uid]
            elif not each.has_left:
                each.gone, each.has_left = min(each.gone + self.policy.tick, self.now), True
            elif self.now >= each.gone + each.seconds:
                del cooldowns[uid]
        found = heirs(cooldowns.values(), (task for task in live.values() if not task.node))
        self._touched.update(name for name, _ in found.items() ^ self._heirs.items())
        self._heirs = found

    def _task(self, task: Task, seen: Seen) -> Task:
        dealing = self.dealings.get(seen.ref)
        if dealing and seen.bound:
            dealing.binding = None
        if not (node := task.node or (dealing and dealing.binding)):
            self.memory.attempts.pop(seen.ref.uid, None)
            return self._waiting(task, seen, dealing)
        if seen.bound:
            self.memory.nominated.pop(seen.ref.uid, None)
        started = seen.since or task.started
        attempt = self.memory.attempts.get(seen.ref.uid) or Attempt(started, judged=started)
        task = replace(
            task,
            node=node,
            nominated=None,
            immovable=task.immovable or not seen.ours,
            started=attempt.started,
            until=attempt.until,
            on_promise=attempt.on_promise,
            borrows=attempt.borrows,
            judged=attempt.judged,
        )
        return self._bound(task, seen, dealing)

    def _bound(self, task: Task, seen: Seen, dealing: Dealing | None) -> Task:
        if dealing and dealing.stopping is not None:
            is_lost = self.now > dealing.stopping + patience(self.policy)
            dealing.stopping = None if seen.deleted or is_lost else dealing.stopping
        if (gone := seen.deleted or (dealing.stopping if dealing else None)) is not None:
            self._timed.add(task.name)
            if self.now <= gone + patience(self.policy):
                return replace(task, terminating=True, until=min(gone, task.until or gone))
            # It does not leave, so nothing may count on its room.
            return replace(
                task, terminating=False, immovable=True, gang=None, until=None, max_runtime=None
            )
        if dealing and self.now < dealing.left_until:
            self._timed.add(task.name)
            return replace(task, budgets=(*task.budgets, _refusal(task.name)))
        return task

    def _waiting(self, task: Task, seen: Seen, dealing: Dealing | None) -> Task:
        if task.nominated != (nominated := self.memory.nominated.get(seen.ref.uid)):
            task = replace(task, nominated=nominated)
        if task.name in self._heirs:
            task = replace(task, evicted=True, since=self._heirs[task.name])
        elif dealing and dealing.left_until and not self._completes_a_gang(task):
            task = replace(task, since=task.created, retry_at=dealing.left_until)
        if dealing and dealing.shunned and self.now < dealing.shunned[1]:
            self._timed.add(task.name)
            elsewhere = NodeFilter(
                "volume", ((Requirement(NODE_NAME, "NotIn", dealing.shunned[:1]),),)
            )
            filters = (*task.constraints.node_filters, elsewhere)
            task = replace(task, constraints=replace(task.constraints, node_filters=filters))
        return task

    def _completes_a_gang(self, task: Task) -> bool:
        """Such a pod does not rest after a refusal, or it would lose its room to another."""
        unsettled = self.memory.gangs.get(task.gang or "")
        return unsettled is not None and unsettled.starting


def _refusal(name: str) -> str:
    """The name of a budget that allows nothing."""
    return f"of {name} (its eviction was refused)"


def _holding(task: Task | None) -> object:
    return (task.request, task.queue) if task and task.node else None
