"""Lending limits: the private part of a guarantee stays free for its tenant (rule 8).

Under a limit, or the cluster's capacity, each lender counts for its use or its private part,
whichever is more. That is no sum, so each task is cut into slices that are: one for each private
part above it, and the rest, which goes to what is *shared*. However tasks are cut, no account
can then be overdrawn unseen. The cut only decides what fits in this cycle.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import Nodes
from apportion.core.state.quota.accounts import PRIVATE, SHARED, Account, Slice, asked
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to, split_pool, total
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.rules import capacity


def private_parts(tenants: TenantTree, key: str) -> dict[Tenant, int]:
    """What each vertex and those below it keep from everyone else."""
    kept: dict[Tenant, int] = {}
    for vertex in reversed(tenants.named.values()):
        lends = vertex.terms.lending_limit.get(key)
        own = 0 if lends is None else capacity.spill(vertex.promised(key), lends)
        kept[vertex] = max(own, sum(kept[child] for child in vertex.children))
    return kept


class Cutter:
    """Cuts tasks for one key: the bound ones first, then the waiting ones."""

    def __init__(self, tenants: TenantTree, nodes: Nodes, key: str) -> None:
        self._key, self._nodes, self._root = key, nodes, tenants.root
        self.ceilings: dict[Account, int] = {}
        self.slices: dict[Work, list[Slice]] = defaultdict(list)
        kept = private_parts(tenants, key)
        for vertex in (tenants.root, *kept):
            below = sum(kept.get(child, 0) for child in vertex.children)
            most = vertex.limit.get(key) if vertex.depth else nodes.capacity(key)
            if below and most is not None:
                self.ceilings[SHARED, vertex.name, key] = capacity.spill(most, below)
            if kept.get(vertex, 0) > below:
                self.ceilings[PRIVATE, vertex.name, key] = kept[vertex] - below
        self._free = dict(self.ceilings)  # Beside the tasks cut so far.
        self._holds: Counter[Tenant] = Counter()
        self._bound: dict[Tenant, list[tuple[Work, dict[Account, int]]]] = defaultdict(list)

    def cut_bound(self, running: Iterable[Job], terminating: Iterable[Work]) -> None:
        for job in sorted(running, key=lambda job: job.seat):
            for work in job.tasks:
                self._bound[work.tenant].append((work, self._take([work], self._free)))
                self._holds[work.tenant] += self._amount(work)
        until_gone = dict(self._free)
        for work in terminating:
            self._take([work], until_gone)

    def cut_waiting(self, waiting: Iterable[Job], borrowers: Iterable[Job], now: int) -> None:
        slack, holds = self._free, Counter(self._holds)
        lent = Counter[Account]()
        for work in (w for job in borrowers for w in job.tasks if job.is_evictable(w, now)):
            for account, _, part in self.slices.get(work, ()):
                lent[account] += part
        # A sibling can have borrowed what their parent keeps private.
        by_siblings = {account: n for account, n in lent.items() if account[0] == PRIVATE}
        for job in sorted(waiting, key=lambda job: (-job.priority, job.created, job.name)):
            asks = sum(map(self._amount, job.tasks))
            reclaims = holds[job.tenant] + asks <= self._owed(job.tenant)
            for taken_back in ({}, by_siblings) if reclaims and by_siblings else ({},):
                free = total([self._free, taken_back])
                posted = self._take(job.tasks, free)
                add_to(free, taken_back, -1)
                if job.ready and all(free[a] + lent[a] * reclaims >= 0 for a in posted):
                    self._free = free
                    holds[job.tenant] += asks
                    break
            else:  # It does not fit behind the jobs before it, but they may not start after all.
                self._take(job.tasks, self._room_for(job, slack))

    def _owed(self, tenant: Tenant) -> int:
        """A guarantee that names no pool holds work in any."""
        whole = tenant.guarantee.get(split_pool(self._key)[0], 0)
        return tenant.guarantee.get(self._key, whole) or tenant.promised(self._key)

    def _room_for(self, job: Job, slack: dict[Account, int]) -> dict[Account, int]:
        """The private room that is free, and that of its own prey if the shared is too little."""
        room = dict(slack)
        posted = self._take(job.tasks, dict(slack))
        held = self._bound[job.tenant]
        asks = sum(map(self._amount, job.tasks))
        if self._holds[job.tenant] + asks <= self._owed(job.tenant):
            return room  # It can reclaim what is shared.
        prey = [cut for work, cut in held if work.priority < job.priority and work.preemptible]
        lack = max(
            (
                n - slack[a] - sum(cut.get(a, 0) for cut in prey)
                for a, n in posted.items()
                if a[0] == SHARED
            ),
            default=0,
        )
        for account, amount in (entry for cut in reversed(prey) for entry in cut.items()):
            if account[0] == PRIVATE and lack > 0 and job.preempts:
                room[account] += min(amount, lack)
                lack -= amount
        return room

    def _amount(self, work: Work) -> int:
        """A waiting task is cut as if it ran in the key's pool."""
        if work.task.node:
            return asked(work.request, self._key, self._nodes.pools(work.node))
        return work.request.get(split_pool(self._key)[0], 0)

    def _take(self, works: Iterable[Work], free: dict[Account, int]) -> dict[Account, int]:
        """Cut tasks anew, filling the private room in `free` from the leaf up."""
        posted: dict[Account, int] = defaultdict(int)
        for work in works:
            amount, absorbed = 0 if work.system else self._amount(work), 0
            slices = self.slices[work] = []
            for vertex in (*reversed(work.tenant.path), self._root):
                for account in (
                    (SHARED, vertex.name, self._key),
                    (PRIVATE, vertex.name, self._key),
                ):
                    if account in free and (part := amount - absorbed):
                        part = min(part, max(0, free[account])) if account[0] == PRIVATE else part
                        slices.append(Slice(account, absorbed, part))
                        free[account] -= part
                        posted[account] += part
                        absorbed += part * (account[0] == PRIVATE)
        return posted
