"""The gate: no event is stored unless it passes here.

It knows accounts and leases, and nothing of victims, standing or affinity. A *decision* (start,
reserve, renew, end a lease) can be refused. A *fact* (another scheduler's pod, a smaller node)
cannot, and may leave an account over its ceiling, after which that takes no more.

`apportion prove` reads this very text, so it keeps to the subset of Python that the prover knows.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.amounts import NODE, QUOTA, SLOTS, AccountKey, Amounts
from apportion.spec.model.cluster import FOREVER, Task
from apportion.spec.model.constraints import Labels
from apportion.spec.model.limits import Limits
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy
from apportion.spec.model.proposal import Code, Refusal
from apportion.spec.rules import capacity, leases, reservations
from apportion.spec.rules.leases import Lease, LeaseTerms

Postings = Mapping[AccountKey, int]
Sums = dict[AccountKey, int]


class Row(Struct, frozen=True, gc=False):
    """A task on a node over [begin, until)."""

    node: str
    begin: int
    until: int


def add_postings(sums: Sums, postings: Postings, times: int) -> None:
    for account, amount in postings.items():
        sums[account] = sums.get(account, 0) + amount * times


def booked_until(until: int | None) -> int:
    return FOREVER if until is None else until


class Gate:
    def __init__(self) -> None:
        self.limits: Limits = Limits(Policy())
        self.default_class: str = ""
        self.quotas: Mapping[str, Amounts] = {}
        self.rooms: dict[str, Amounts] = {}  # Of the nodes that take tasks.
        self.labels: dict[str, Labels] = {}  # Of lost nodes too: their tasks stay in their pools.
        self.tasks: dict[str, Task] = {}
        self.bound: dict[str, Row] = {}  # Each counts in `used` until it is really released.
        self.live: dict[str, Postings] = {}
        self.used: Sums = {}
        self.reserved: dict[str, Row] = {}  # Where and from when each task was last promised.
        self.leases: dict[str, Lease] = {}
        self.lease_seconds: int = 0
        self.least_fence: int = 0  # The highest that any forgotten task had.

    def restore(self, saved: Mapping[str, Lease], seconds: int, forgotten_fence: int) -> None:
        """Take over the leases of a snapshot, once its cluster has been applied."""
        self.lease_seconds = seconds
        self.least_fence = forgotten_fence
        for task, lease in saved.items():
            self.leases[task] = lease

    def admit(
        self, events: Sequence[AnyEvent], fence: int, ends: Mapping[str, int]
    ) -> Refusal | None:
        """Take in a whole batch, or change nothing and say why.

        A batch is one pass, one event about a lease, or any number of facts. `fence` is that of
        the holder who asks. `ends` has, for each task that is promised room once a pass is made,
        the end of that booking.
        """
        decisions = 0
        for event in events:
            if isinstance(event, kinds.Decision):
                decisions += 1
            elif isinstance(event, kinds.LeaseEvent):
                if len(events) > 1:
                    return Refusal(Code.MIXED_BATCH, event.task)
                return self._admit_lease_event(event, fence)
        if decisions == len(events):
            return self._admit_pass(events, ends)
        if decisions > 0:
            return Refusal(Code.MIXED_BATCH, "")
        for event in events:
            self.apply(event)
        return None

    def _admit_lease_event(self, event: kinds.LeaseEvent, fence: int) -> Refusal | None:
        if event.task not in self.bound:
            return Refusal(Code.NOT_HOLDER, event.task)
        lease = self.leases[event.task]
        asker = event.fence if isinstance(event, kinds.Finished) else fence
        if isinstance(event, kinds.LeaseExpired):
            # A policy can only shorten a task's own grace, so that one is always safe.
            terms = LeaseTerms(self.lease_seconds, self.tasks[event.task].grace)
            if not leases.has_expired(lease, event.at, terms):
                return Refusal(Code.LEASE_NOT_EXPIRED, event.task)
        elif not leases.is_holder(lease, asker):
            return Refusal(Code.NOT_HOLDER, event.task)
        self.apply(event)
        return None

    def _admit_pass(self, events: Sequence[AnyEvent], ends: Mapping[str, int]) -> Refusal | None:
        starts: dict[str, Row] = {}
        promised: dict[str, Row] = {}
        rebooked: dict[str, int] = {}
        now = 0
        for event in events:
            now = event.at
            if isinstance(event, kinds.Placed):
                if len(event.after) != 0:
                    continue
                if event.task in starts:
                    return Refusal(Code.NAMED_TWICE, event.task)
                starts[event.task] = Row(event.node, now, booked_until(event.until))
                rebooked.pop(event.task, None)
            elif isinstance(event, kinds.Promised):
                for task, node in event.nodes.items():
                    promised[task] = Row(node, event.due, event.due)
            elif isinstance(event, kinds.Rebooked | kinds.Evicted | kinds.TimedOut):
                rebooked[event.task] = booked_until(event.until)
        refusal = self._check_starts(starts)
        if refusal is None:
            refusal = self._check_promises(starts, promised, rebooked, ends, now)
        if refusal is not None:
            return refusal
        for task, row in starts.items():
            self._start(task, row)
        for task, row in promised.items():
            self.reserved[task] = row
        for task, until in rebooked.items():
            self._rebook(task, until)
        return None

    def _check_starts(self, starts: dict[str, Row]) -> Refusal | None:
        added: Sums = {}
        for task, row in starts.items():
            if task not in self.tasks:
                return Refusal(Code.UNKNOWN_TASK, task)
            if row.node not in self.rooms:
                return Refusal(Code.UNKNOWN_NODE, task, row.node)
            if task in self.bound or not leases.may_grant(self.leases[task]):
                return Refusal(Code.LEASE_TAKEN, task)
            add_postings(added, self.postings(self.tasks[task], row.node), 1)
        for account, amount in added.items():
            if not self._has_room(account, self.used.get(account, 0), amount):
                code = Code.NODE_FULL if account.kind == NODE else Code.LIMIT_EXCEEDED
                return Refusal(code, account.owner, account.resource)
        return None

    def _check_promises(
        self,
        starts: dict[str, Row],
        promised: dict[str, Row],
        rebooked: dict[str, int],
        ends: Mapping[str, int],
        now: int,
    ) -> Refusal | None:
        """Booked use rises only where a promise begins, so only those instants are checked."""
        new = dict(starts)
        ahead: dict[str, Row] = {}
        instants: set[int] = set()
        for task, until in ends.items():
            if task in self.tasks and (task in promised or task in self.reserved):
                row = promised[task] if task in promised else self.reserved[task]
                if row.begin > now and task not in starts and task not in self.bound:
                    ahead[task] = Row(row.node, row.begin, until)
                    instants.add(row.begin)
                    if task in promised:
                        new[task] = ahead[task]
        for instant in instants:
            added = self._level(new, rebooked, instant)
            owed = self._level(ahead, rebooked, instant)
            contested: Sums = {}
            for account, amount in added.items():
                if account in owed:
                    contested[account] = amount
            if contested != {}:
                booked = self._level(starts, rebooked, instant)
                self._add_bound(booked, rebooked, instant)
                for account, amount in contested.items():
                    rest = booked.get(account, 0) + owed.get(account, 0) - amount
                    if not self._has_room(account, rest, amount):
                        return Refusal(Code.ROOM_PROMISED, account.owner, account.resource)
        return None

    def _level(self, rows: dict[str, Row], rebooked: dict[str, int], instant: int) -> Sums:
        level: Sums = {}
        for task, row in rows.items():
            until = min(row.until, rebooked.get(task, row.until))
            if row.begin <= instant and reservations.outlasts(until, instant):
                add_postings(level, self.postings(self.tasks[task], row.node), 1)
        return level

    def _add_bound(self, level: Sums, rebooked: dict[str, int], instant: int) -> None:
        """A booking that this pass lengthens is a fact, for which the next moves the promise."""
        for task, row in self.bound.items():
            if reservations.outlasts(min(row.until, rebooked.get(task, row.until)), instant):
                add_postings(level, self.live[task], 1)

    def _has_room(self, account: AccountKey, used: int, amount: int) -> bool:
        """A node has none of what it does not list, but for pod slots. All else is unlimited."""
        if account.kind == NODE:
            room = self.rooms.get(account.owner, {})
            ceiling = room.get(account.resource, None if account.resource == SLOTS else 0)
        elif account.kind == QUOTA:
            ceiling = self.quotas.get(account.owner, {}).get(account.resource)
        else:
            ceiling = self.limits.ceilings.get(account.owner, {}).get(account)
        return ceiling is None or capacity.may_post(used, amount, ceiling)

    def postings(self, task: Task, node: str) -> Postings:
        """What a task counts for on its node, in its quotas, and under every limit above it."""
        postings: Sums = {}
        for resource, amount in task.request.items():
            if amount > 0:
                postings[AccountKey(NODE, node, resource)] = amount
        for quota, charge in task.quotas.items():
            for resource, amount in charge.items():
                if amount > 0:
                    postings[AccountKey(QUOTA, quota, resource)] = amount
        class_name = self.limits.class_of(task, self.default_class)
        tenant = self.limits.tenant_of(task)
        while tenant is not None:
            for account in self.limits.ceilings.get(tenant, {}):
                amount = task.request.get(account.resource, 0)
                if amount > 0 and self._applies(account, class_name, node):
                    postings[account] = amount
            tenant = self.limits.parents.get(tenant)
        return postings

    def _applies(self, account: AccountKey, class_name: str, node: str) -> bool:
        if account.class_name is not None and account.class_name != class_name:
            return False
        if account.pool is None:
            return True
        return node in self.labels and self.limits.is_in_pool(self.labels[node], account.pool)

    def apply(self, event: AnyEvent) -> None:
        """Take in a fact, or an event that was admitted before: by this gate or an earlier one."""
        if isinstance(event, kinds.Placed):
            if len(event.after) == 0 and event.task in self.tasks and event.task not in self.bound:
                self._start(event.task, Row(event.node, event.at, booked_until(event.until)))
        elif isinstance(event, kinds.Promised):
            for task, node in event.nodes.items():
                self.reserved[task] = Row(node, event.due, event.due)
        elif isinstance(event, kinds.Rebooked | kinds.Evicted | kinds.TimedOut | kinds.Cancelled):
            self._rebook(event.task, booked_until(event.until))
        elif isinstance(event, kinds.LeaseRenewed):
            if event.task in self.bound:
                self.leases[event.task] = leases.refreshed(self.leases[event.task], event.at)
        elif isinstance(event, kinds.LeaseEvent | seen.BindFailed):
            self._release(event.task)
            if isinstance(event, kinds.Finished) and event.succeeded:
                self.close(event.task)
        elif isinstance(event, kinds.LeaderChanged):
            self.lease_seconds = event.lease_seconds
            for task in self.bound:
                self.leases[task] = leases.refreshed(self.leases[task], event.at)
        elif isinstance(event, kinds.Submitted):
            self._enter(event.task)
        elif isinstance(event, kinds.Forgotten):
            for task in event.tasks:
                self._forget(task)
        elif isinstance(event, seen.TaskSeen):
            self._observe(event.task, event.at)
        elif isinstance(event, seen.TaskGone):
            self._release(event.task)
            self._forget(event.task)
        else:
            self._apply_setting(event)

    def _apply_setting(self, event: AnyEvent) -> None:
        if isinstance(event, kinds.NodeChanged):
            name = event.node.name
            self.rooms[name] = event.node.allocatable
            if name not in self.labels or self.labels[name] != event.node.labels:
                self.labels[name] = event.node.labels
                self._post_again(name)
        elif isinstance(event, kinds.NodeLost):
            self.rooms.pop(event.node, None)
        elif isinstance(event, seen.NodeRemoved):
            self.rooms.pop(event.node, None)
            self.labels.pop(event.node, None)
            self._post_again(event.node)
        elif isinstance(event, kinds.PolicyChanged):
            self.limits = Limits(event.policy)
            self._post_again(None)
        elif isinstance(event, seen.SettingsSeen):
            self.quotas = event.quotas
            if event.default_class != self.default_class:
                self.default_class = event.default_class
                self._post_again(None)

    def close(self, task: str) -> None:
        """A task that is not running will never start again."""
        if task in self.leases and task not in self.bound:
            self.leases[task] = leases.concluded(self.leases[task])
            self.tasks.pop(task, None)
            self.reserved.pop(task, None)

    def _enter(self, task: Task) -> None:
        # The name may have been another's, whose late messages must not count.
        if task.name not in self.leases:
            self.tasks[task.name] = task
            self.leases[task.name] = Lease(self.least_fence)

    def _forget(self, task: str) -> None:
        if task in self.leases and task not in self.bound:
            self.least_fence = max(self.least_fence, self.leases[task].fence)
            del self.leases[task]
            self.tasks.pop(task, None)
            self.reserved.pop(task, None)

    def _observe(self, task: Task, now: int) -> None:
        """One that is shown waiting stays bound, since its bind may still be on the way."""
        self._enter(task)
        name = task.name
        node = "" if task.node is None else task.node
        if name in self.bound:
            row = self.bound[name]
            self._unpost(name)
            self.tasks[name] = task
            self._post(name, Row(row.node if node == "" else node, row.begin, row.until))
        elif name in self.tasks:
            self.tasks[name] = task
            if node != "":
                self._start(name, Row(node, now, booked_until(task.until)))

    def _start(self, task: str, row: Row) -> None:
        self.leases[task] = leases.granted(self.leases[task], row.begin)
        self._post(task, row)

    def _release(self, task: str) -> None:
        if task in self.bound:
            self.leases[task] = leases.released(self.leases[task])
            self._unpost(task)

    def _rebook(self, task: str, until: int) -> None:
        if task in self.bound:
            row = self.bound[task]
            self.bound[task] = Row(row.node, row.begin, until)

    def _post(self, task: str, row: Row) -> None:
        self.bound[task] = row
        self.live[task] = self.postings(self.tasks[task], row.node)
        add_postings(self.used, self.live[task], 1)

    def _unpost(self, task: str) -> None:
        add_postings(self.used, self.live[task], -1)
        del self.live[task]
        del self.bound[task]

    def _post_again(self, node: str | None) -> None:
        """For the tasks on one node, or on all, once other limits may be above them."""
        for task, row in self.bound.items():
            if node is None or row.node == node:
                add_postings(self.used, self.live[task], -1)
                self.live[task] = self.postings(self.tasks[task], row.node)
                add_postings(self.used, self.live[task], 1)
