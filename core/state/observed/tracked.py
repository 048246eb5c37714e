"""One reported task, with the writes that are under way for it."""

from dataclasses import dataclass

from msgspec.structs import replace

from apportion.core.state.work import least
from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import NODE_NAME, NodeFilter, Requirement
from apportion.spec.model.observations import TaskSeen
from apportion.spec.model.policy import Policy
from apportion.spec.rules import preemption


def patience(policy: Policy) -> int:
    """How long a task may overstay its grace, or a gang stay half-bound."""
    return max(10, 3 * policy.tick)


def as_of(task: Task, now: int, policy: Policy) -> Task:
    """What a reported task counts as by now, to one who has not told it to stop."""
    if task.deletion is None:
        return task
    gone = _leaves_at(task, now, policy, told=None)
    return replace(task, terminating=False) if gone is None else _leaving(task, gone, now, policy)


def _leaves_at(task: Task, now: int, policy: Policy, told: int | None) -> int | None:
    """An owner chooses the grace of its own deletion, so one that would be cut is none."""
    if (deletion := task.deletion) is None:
        return None
    left = deletion.due - max(now, deletion.asked)
    is_near = preemption.capped_grace(left, policy.reclaim_delay) == left
    is_ours = told is not None and deletion.due <= told + patience(policy)
    return deletion.due if is_near or is_ours else None


def _leaving(task: Task, gone: int, now: int, policy: Policy) -> Task:
    if now <= gone + patience(policy):
        return replace(task, terminating=True, until=min(gone, task.until or gone))
    # It does not leave, so nothing may count on its room.
    return replace(task, terminating=False, fixed=True, gang=None, until=None, max_runtime=None)


def refusal_budget(name: str, *, reclaimed: bool) -> str:
    """The name of a budget that allows nothing.

    An overdue reclaim overrides it unless a reclaim was refused: a tenant can provoke other stops.
    """
    return f"of {name} (its {'reclaim' if reclaimed else 'eviction'} was refused)"


@dataclass(slots=True)
class Tracked:
    seen: TaskSeen
    nominated: str | None = None
    booked: int | None = None  # Its booking's end, which a stop shortens only while it stands.
    stopping: int | None = None  # When it should be gone, from the decision until that is seen.
    told: int | None = None  # The same, but kept once that is seen.
    charged: int | None = None  # When that stop was charged to its tenant's `eviction_budget`.
    reclaimed: bool = False  # Whether its last stop was a reclaim.
    refusals: int = 0
    left_until: int = 0  # Having been refused, it is neither bound nor stopped before then.
    shunned: tuple[str, int] | None = None  # Where its volume could not be made, and until when.

    def is_timed(self, now: int) -> bool:
        """Whether time alone can change its task."""
        paused_until = max(self.left_until, self.shunned[1] if self.shunned else 0)
        return self.seen.deleted is not None or self.stopping is not None or now < paused_until

    def bound(self, attempt: Task, now: int, policy: Policy) -> Task:
        """The reported task, with what the kernel has recorded of its `attempt`."""
        task, deleted = self.seen.task, _leaves_at(self.seen.task, now, policy, self.told)
        task = replace(
            task,
            node=task.node or attempt.node,
            nominated=None,
            terminating=False,
            started=task.started if attempt.started is None else attempt.started,
            until=self.booked,
            max_runtime=least(task.max_runtime, attempt.max_runtime),  # Others may count on it.
            on_promise=attempt.on_promise,
            borrows=attempt.borrows,
            judged=attempt.judged,
        )
        if self.stopping is not None and (deleted or now > self.stopping + patience(policy)):
            self.stopping = None
        if (gone := deleted or self.stopping) is None:
            is_spared = now < self.left_until
            budgets = (*task.budgets, refusal_budget(task.name, reclaimed=self.reclaimed))
            return replace(task, budgets=budgets) if is_spared else task
        return _leaving(task, gone, now, policy)

    def waiting(self, now: int, cooling_since: int | None, *, keeps_room: bool) -> Task:
        """One that `keeps_room` does not rest after a refusal, or another would take that."""
        task = self.seen.task
        if task.nominated != self.nominated:
            task = replace(task, nominated=self.nominated)
        if cooling_since is not None:
            task = replace(task, evicted=True, since=cooling_since)
        elif self.left_until and not keeps_room:
            task = replace(task, since=task.created, retry_at=self.left_until)
        if self.shunned and now < self.shunned[1]:
            elsewhere = NodeFilter(
                "volume", ((Requirement(NODE_NAME, "NotIn", self.shunned[:1]),),)
            )
            filters = (*task.constraints.node_filters, elsewhere)
            task = replace(task, constraints=replace(task.constraints, node_filters=filters))
        return task
