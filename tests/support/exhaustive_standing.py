"""Rules 2 and 8 for the exhaustive search: which guarantee holds a job, and who may borrow.

`guarantors` maps a tuple of pods that stand together to the tenant that holds them, or to None.
"""

from collections import Counter

from support.scenario import GPU, POOL_GPU


def oldest_first(pods):
    return sorted(pods, key=lambda pod: (-pod.age, pod.task))


def guarantee(scenario, tenant):
    if stated := scenario.tenant(tenant).guarantee:
        return Counter(stated)
    children = [guarantee(scenario, child) for child in scenario.children(tenant)]
    summed = sum(children, Counter())
    if GPU in summed:
        summed[GPU] = sum(max(child[GPU], child[POOL_GPU]) for child in children)
    return summed


def has_room(scenario, guarantors, tenant, pods):
    listed, asked = guarantee(scenario, tenant), scenario.use(pods)
    if not listed.keys() & asked.keys():
        return False
    gpus_are_guaranteed = any({GPU, POOL_GPU} & each.guarantee.keys() for each in scenario.tenants)
    covered = asked[POOL_GPU] if POOL_GPU in listed else 0
    if gpus_are_guaranteed and GPU not in listed and asked[GPU] > covered:
        return False
    held = scenario.use(
        pod
        for job, guarantor in guarantors.items()
        if tenant in scenario.lineage(guarantor)
        for pod in job
    )
    return all(held[each] + asked[each] <= listed[each] for each in listed if asked[each])


def running_jobs(scenario):
    jobs = [(pod,) for pod in scenario.running if not pod.gang]
    for gang, size in scenario.min_members.items():
        if members := oldest_first(pod for pod in scenario.running if pod.gang == gang):
            jobs += [tuple(members[:size]), *((pod,) for pod in members[size:])]
    return jobs


def running_guarantors(scenario):
    def seniority(job):
        rights, age = job[0].rights, job[0].age
        return rights.preemptible, 0 if rights.preemptible else -age, -rights.priority, -age

    guarantors = dict.fromkeys(sorted(running_jobs(scenario), key=seniority))
    names = [tenant.name for tenant in scenario.tenants]
    for tenant in sorted(names, key=lambda name: -len(scenario.lineage(name))):
        for job in guarantors:
            candidate = guarantors[job] is None and tenant in scenario.lineage(job[0].tenant)
            if candidate and has_room(scenario, guarantors, tenant, job):
                guarantors[job] = tenant
    return guarantors


def without(guarantors, victims):
    return {
        staying: guarantor
        for job, guarantor in guarantors.items()
        if (staying := tuple(pod for pod in job if pod not in victims))
    }


def deepest_guarantor(scenario, guarantors, pods):
    lineage = scenario.lineage(pods[0].tenant)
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
    fixed = scenario.use(
        pod
        for job, guarantor in guarantors.items()
        if guarantor == tenant and not job[0].rights.preemptible
        for pod in job
    )
    for child in scenario.children(tenant):
        fixed += _overflow(scenario, guarantors, child)
    promised = sum((_with_pool(scenario, child) for child in scenario.children(tenant)), Counter())
    whole = _with_pool(scenario, tenant) if tenant else scenario.total
    overflow = fixed - (whole - promised)
    listed = {resource for each in scenario.tenants for resource in each.guarantee}
    kept = listed & (whole if tenant else promised).keys()
    return Counter({resource: overflow[resource] for resource in kept})


def _with_pool(scenario, tenant):
    """A tenant's guarantee, in which GPUs of the pool also count among GPUs at large."""
    listed = guarantee(scenario, tenant)
    below = sum((_with_pool(scenario, child) for child in scenario.children(tenant)), Counter())
    return listed | below | Counter({GPU: listed[POOL_GPU]})
