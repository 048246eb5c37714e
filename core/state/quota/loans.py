"""Borrowing that expires: who borrows, since when, and who may borrow no more."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import members
from apportion.core.state.quota.accounts import LOAN, Accounts, Postings, Slice
from apportion.core.state.quota.standing import Guarantees, device_key
from apportion.core.state.work import Work
from apportion.spec.model.amounts import Amounts, is_device, split_pool
from apportion.spec.model.events import Borrowed, Covered, Event
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.rules import preemption, rates


def is_loan(job: Job, guarantor: Tenant, load: Amounts) -> bool:
    """It takes something that a guarantee lists, and its own tenant's does not hold it."""
    return guarantor is not job.tenant and bool(load) and not job.tasks[0].system


def borrowed_since(work: Work, now: int) -> int:
    """A task that no cycle has judged yet, as in a dump, has borrowed for as long as it has run."""
    task = work.task
    if task.judged is None:
        return now - work.runtime(now)
    return task.judged if task.borrows else now


def frozen_accounts(
    freezes: Mapping[Tenant, Amounts], works: Iterable[Work]
) -> tuple[Postings, dict[Work, list[Slice]]]:
    ceilings = {(LOAN, t.name, key): n for t, most in freezes.items() for key, n in most.items()}
    return ceilings, {
        work: [
            Slice((LOAN, work.tenant.name, r), 0, n) for r, n in work.request.items() if r in most
        ]
        for work in works
        if (most := freezes.get(work.tenant))
    }


class Loans:
    def __init__(self, guarantees: Guarantees, guarantors: Mapping[Job, Tenant], now: int) -> None:
        self._guarantees, self._guarantors, self._now = guarantees, guarantors, now
        self.borrowers = {
            job: None
            for job, load in guarantees.loads.items()
            if is_loan(job, guarantors[job], load)
        }
        self.expiry = {
            job: (min(borrowed_since(work, now) for work in job.tasks), job.tenant.borrow_for)
            for job in self.borrowers
            if job.tenant.borrow_for is not None
        }
        self.expired = {
            job: None for job, loan in self.expiry.items() if rates.loan_has_expired(now, *loan)
        }

    def changes(self) -> Iterator[Event]:
        """An event for each running task that has begun or ceased to borrow."""
        changed = [
            job
            for job in self._guarantors
            for work in job.tasks
            if work.task.borrows != (job in self.borrowers)
        ]
        order = attrgetter("seat" if self._guarantees.keys else "rank")
        for job in sorted(dict.fromkeys(changed), key=order):
            borrows = job in self.borrowers
            for work in job.tasks:
                if borrows and not work.task.borrows:
                    yield Borrowed(
                        at=self._now, task=work.name, since=borrowed_since(work, self._now)
                    )
                elif work.task.borrows and not borrows:
                    yield Covered(at=self._now, task=work.name)

    def freezes(
        self, waiting: Sequence[Job], accounts: Accounts, used: Postings
    ) -> dict[Tenant, Amounts]:
        """The most that each tenant with an expired loan may hold, if another waits for that."""
        loans: dict[Tenant, list[Job]] = defaultdict(list)
        for job in self.expired:
            loans[job.tenant].append(job)
        wants: dict[Tenant, set[str]] = defaultdict(set)
        for job in waiting if loans else ():
            asks = set(job.request)
            if job.tenant not in loans and not asks <= wants[job.tenant]:
                wants[job.tenant] |= asks if _lacks_only_room(job, accounts, used) else set()
        freezes = {}
        for tenant, jobs in loans.items():
            lent = {
                (self._guarantors[job].depth, resource)
                for job in jobs
                for resource in self._lent(job)
            }
            depths = [
                common
                for other, asks in wants.items()
                for common in [common_depth(tenant, other)]
                if any(
                    r in asks and not preemption.is_guaranteed(depth, common) for depth, r in lent
                )
            ]
            if depths:
                freezes[tenant] = self._ceilings(tenant, tenant.path[max(depths) :], accounts)
        return freezes

    def _lent(self, job: Job) -> Iterator[str]:
        keys = (key for key in self._guarantees.loads[job] if key == device_key(key))
        return (split_pool(key)[0] for key in keys)

    def _ceilings(self, tenant: Tenant, vertices: Sequence[Tenant], accounts: Accounts) -> Amounts:
        """`vertices` are those whose guarantees it may still fill."""
        guarantees = self._guarantees
        resources = {split_pool(key)[0] for key in guarantees.keys}
        givers = [vertex for vertex in vertices if vertex.guarantee]
        for vertex in givers:  # A guarantee ignores the CPU and memory that it does not list.
            resources -= {r for r in resources if not is_device(r) and not vertex.promised(r)}
        works = [work for job in self._guarantors if job.tenant is tenant for work in job.tasks]
        ceilings = {}
        for resource in sorted(resources):
            held = ceilings[resource] = sum(work.request.get(resource, 0) for work in works)
            for vertex in givers:
                keys = [key for key in vertex.guarantee if split_pool(key)[0] == resource]
                ceiling = held
                for key in [resource] if resource in keys else keys:
                    taken = guarantees.taken(vertex, key)
                    ceiling = rates.frozen_ceiling(ceiling, taken, vertex.guarantee[key])
                ceilings[resource] = max(ceilings[resource], ceiling)
        return ceilings


def _lacks_only_room(job: Job, accounts: Accounts, used: Postings) -> bool:
    """So that a job which could not start anyway keeps nobody from idle capacity."""
    nodes = accounts.nodes
    if not job.ready or job.forbidden_class():
        return False
    limits = accounts.job_limits(job, ())
    request = job.request
    return (
        not any(accounts.exceeded(used, limits))
        and all(n <= nodes.totals.get(resource, n) for resource, n in request.items())
        and all(
            any(
                not any(accounts.exceeded({}, accounts.postings(work, node)))
                for node in members(nodes.eligible(work.constraints))
            )
            for work, *_ in job.roles
        )
    )
