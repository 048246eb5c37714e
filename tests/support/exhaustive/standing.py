"""Rules 2 and 8 for the exhaustive search: which guarantee holds a job, and who may borrow.

`guarantors` maps a tuple of pods that stand together to the tenant that holds them, or to None.
"""

from collections import Counter
from functools import lru_cache
from itertools import product

from support.exhaustive.guarantees import BROUGHT, PARTS, brought, guarantee, load, sizes, with_pool
from support.exhaustive.shares import fits_share
from support.scenario import GPU, POOL_GPU


def oldest_first(pods):
    return sorted(pods, key=lambda pod: (-pod.age, pod.task))


def lists(scenario, tenant, pods):
    return bool(guarantee(scenario, tenant).keys() & load(scenario, pods).keys())


def is_listed(scenario, pods):
    strands = any(load(scenario, pods)[key] >= PARTS for key in BROUGHT.values())
    return strands or any(lists(scenario, tenant.name, pods) for tenant in scenario.tenants)


def has_room(scenario, guarantors, tenant, pods):
    listed, asked = guarantee(scenario, tenant), load(scenario, pods)
    if not lists(scenario, tenant, pods):
        return False
    gpus_are_guaranteed = any({GPU, POOL_GPU} & each.guarantee.keys() for each in scenario.tenants)
    covered = asked[POOL_GPU] if POOL_GPU in listed else 0
    if gpus_are_guaranteed and GPU not in listed and scenario.use(pods)[GPU] > covered:
        return False
    below = (job for job, guarantor in guarantors.items() if tenant in scenario.lineage(guarantor))
    held = load(scenario, [pod for job in below for pod in job])
    room = sizes(scenario, tenant)
    return all(held[each] + asked[each] <= room[each] for each in room if asked[each])


def running_jobs(scenario):
    jobs = [(pod,) for pod in scenario.running if not pod.gang]
    for gang, size in scenario.min_members.items():
        if members := oldest_first(pod for pod in scenario.running if pod.gang == gang):
            jobs += [tuple(members[:size]), *((pod,) for pod in members[size:])]
    return jobs


def stands_behind_core(scenario, pod):
    """Whether, as an extra member, the pod would stand no higher than its gang's core."""
    return bool(pod.gang) and scenario.min_members[pod.gang] > 1 and pod.rights.preemptible


def running_core(scenario, pod):
    """The job that keeps such a pod's gang alive, if enough members run."""
    jobs = running_jobs(scenario) if stands_behind_core(scenario, pod) else ()
    whole = (job for job in jobs if len(job) == scenario.min_members[pod.gang])
    return next((job for job in whole if job[0].gang == pod.gang), None)


def age_of(scenario, job):
    """The job that keeps a gang alive is as old as any member, running or not."""
    mates = [pod for pod in scenario.running + scenario.waiting if pod.gang == job[0].gang]
    is_core = job[0].gang and job[0] == oldest_first(pod for pod in mates if pod.node)[0]
    return max(pod.age for pod in (mates if is_core else job))


def opts_out(job):
    return any(pod.opts_out for pod in job)


def is_spared(scenario, job, guarantor):
    """By its mark, in a guarantee that is its own tenant's and no part of which is a child's."""
    tenant = job[0].tenant
    is_shared = any(guarantee(scenario, child) for child in scenario.children(tenant))
    return opts_out(job) and guarantor == tenant and not is_shared


def running_guarantors(scenario):
    return dict(_settled(scenario)[0])


def within_shares(scenario):
    """The running jobs that their tenants' fair shares hold."""
    return _settled(scenario)[1]


@lru_cache(maxsize=8)
def _settled(scenario):
    def turn(job, tenant):
        if not job[0].rights.preemptible:
            return 0, 0, -job[0].age
        marked = (job, running_core(scenario, job[0]) or job)
        group = 1 if all(is_spared(scenario, each, tenant) for each in marked) else 2
        return group, -job[0].rights.priority, -age_of(scenario, job)

    guarantors, within = {}, []
    names = [tenant.name for tenant in scenario.tenants]
    names.sort(key=lambda name: -len(scenario.lineage(name)))
    for tenant, in_share in product([*names, None], (True, False)):
        for job in sorted(running_jobs(scenario), key=lambda job: turn(job, tenant)):
            if job in guarantors or tenant not in (None, *scenario.lineage(job[0].tenant)):
                continue
            is_firm = tenant == job[0].tenant or not job[0].rights.preemptible
            if in_share and not is_firm and not fits_share(scenario, job, within):
                continue
            core = running_core(scenario, job[0])
            if core not in (None, job, *guarantors) and (not tenant or is_listed(scenario, core)):
                continue
            if tenant is None or has_room(scenario, guarantors, tenant, job):
                guarantors[job] = tenant
                within += [job] * in_share
    return guarantors, within


def without(guarantors, victims):
    return {
        staying: guarantor
        for job, guarantor in guarantors.items()
        if (staying := tuple(pod for pod in job if pod not in victims))
    }


def deepest_guarantor(scenario, guarantors, pods, leader=None):
    """`leader` is the core that this plan starts for the pods' gang."""
    lineage = scenario.lineage(pods[0].tenant)
    core = leader or running_core(scenario, pods[0])
    if core and stands_behind_core(scenario, pods[0]):
        held = scenario.lineage((guarantors if leader else running_guarantors(scenario))[core])
        lineage = [each for each in lineage if each in held or not is_listed(scenario, core)]
    return next((each for each in lineage if has_room(scenario, guarantors, each, pods)), None)


def is_guaranteed_towards(scenario, guarantor, other_tenant):
    """Below the common ancestor lie just those guarantors that are not above the other tenant."""
    return guarantor is not None and guarantor not in scenario.lineage(other_tenant)


def may_borrow(scenario, guarantors, guarantor, pods):
    """Whether a job leaves no more work that cannot be taken back in others' guarantees."""
    if pods[0].rights.preemptible:
        return True
    return _overflow(scenario, guarantors | {pods: guarantor}, None) <= _overflow(
        scenario, guarantors, None
    )


def _overflow(scenario, guarantors, tenant):
    """How much such work, held at or below a tenant, exceeds what it has promised to no child."""
    fixed = load(
        scenario,
        [
            pod
            for job, guarantor in guarantors.items()
            if guarantor == tenant and not job[0].rights.preemptible
            for pod in job
        ],
    )
    if tenant:
        fixed = Counter({key: fixed[key] for key in sizes(scenario, tenant)})
    for child in scenario.children(tenant):
        fixed += _overflow(scenario, guarantors, child)
    promised = sum((with_pool(scenario, child) for child in scenario.children(tenant)), Counter())
    whole = with_pool(scenario, tenant) if tenant else scenario.total
    promised += {BROUGHT[key]: promised[key] * PARTS for key in BROUGHT}
    return fixed - (whole + brought({key: whole[key] for key in BROUGHT}) - promised)
