"""Borrowing that expires, for the exhaustive search: whose loan is up, and what that forbids."""

from functools import lru_cache

from support.exhaustive.guarantees import guarantee, listed_anywhere, load
from support.exhaustive.standing import is_guaranteed_towards, running_guarantors
from support.scenario import CPU, GPU, POOL_GPU


def _unpooled(resources):
    return {GPU if resource == POOL_GPU else resource for resource in resources}


def _borrow_for(scenario, tenant):
    terms = [scenario.tenant(each).borrow_for for each in scenario.lineage(tenant)]
    return next(filter(None, [*terms, scenario.borrow_for]), float("inf"))


def expired_loans(scenario):
    """Each such running job, with its guarantor. In a dump, it has borrowed since it began."""
    return {
        job: guarantor
        for job, guarantor in running_guarantors(scenario).items()
        if guarantor != job[0].tenant
        and load(scenario, job)
        and max(pod.age for pod in job) >= _borrow_for(scenario, job[0].tenant)
    }


@lru_cache(maxsize=8)
def expired_pods(scenario):
    return {pod for job in expired_loans(scenario) for pod in job}


def frozen(scenario, waiting):
    """The most that each tenant which may borrow no more can hold, by tenant and resource.

    `waiting` are the jobs that their limits allow and that the nodes are large enough for.
    """
    loans = expired_loans(scenario)
    debtors = {job[0].tenant for job in loans}
    ceilings = {}
    for tenant in sorted(debtors):
        rivals = [
            other.tenant
            for job, guarantor in loans.items()
            for other in waiting
            if job[0].tenant == tenant
            and other.tenant not in debtors
            and not is_guaranteed_towards(scenario, guarantor, other.tenant)
            and _unpooled(listed_anywhere(scenario) & scenario.use(job).keys())
            & scenario.use(other.pods).keys()
        ]
        if rivals:
            ceilings |= _ceilings(scenario, tenant, rivals)
    return ceilings


def _ceilings(scenario, tenant, rivals):
    """It keeps what it holds, and may fill a guarantee in which it borrows from no rival."""
    own = [
        each
        for each in scenario.lineage(tenant)
        if all(is_guaranteed_towards(scenario, each, rival) for rival in rivals)
        and guarantee(scenario, each)
    ]
    held = scenario.use(pod for pod in scenario.running if pod.tenant == tenant)
    resources = _unpooled(listed_anywhere(scenario))
    if any(CPU not in guarantee(scenario, each) for each in own):  # Rule 2: it is then ignored.
        resources.discard(CPU)
    return {
        (tenant, resource): held[resource]
        + max((_room(scenario, each, resource) for each in own), default=0)
        for resource in resources
    }


def _room(scenario, tenant, resource):
    listed = guarantee(scenario, tenant)
    key = POOL_GPU if resource == GPU and GPU not in listed else resource
    guarantors = running_guarantors(scenario)
    taken = scenario.use(
        pod
        for job, guarantor in guarantors.items()
        if tenant in scenario.lineage(guarantor)
        for pod in job
    )
    return max(0, listed[key] - taken[key])
