"""Rules 5 and 6 for the exhaustive search: who must be evicted, and at what cost."""

from itertools import combinations

from support.exhaustive.loans import expired_pods
from support.exhaustive.order import dominant_share
from support.exhaustive.room import accounts, clash, still_bound
from support.exhaustive.standing import opts_out, running_jobs
from support.scenario import PRIORITIES, WINDOW


def subsets(items):
    return [
        frozenset(chosen) for size in range(len(items) + 1) for chosen in combinations(items, size)
    ]


def within_budgets(scenario, victims):
    if any(sum(budget.covers(pod) for budget in scenario.budgets) > 1 for pod in victims):
        return False  # The Eviction API refuses such a pod.
    return all(
        sum(map(budget.covers, victims)) <= budget.allowed for budget in scenario.budgets
    ) and all(_within_eviction_budget(scenario, tenant, victims) for tenant in scenario.tenants)


def _within_eviction_budget(scenario, tenant, victims):
    going = sum(tenant.name in scenario.lineage(pod.tenant) for pod in victims)
    if not going or not tenant.eviction_budget:
        return True
    gone = sum(ago < WINDOW for each in scenario.family(tenant.name) for ago in each.evicted_ago)
    return gone + going <= tenant.eviction_budget


def leaves_gangs_whole(scenario, placed, victims):
    """A gang that loses a member keeps `minMember` running ones, or none and starts none."""
    for gang in {victim.gang for victim in victims if victim.gang}:
        staying = [pod for pod in scenario.running if pod.gang == gang and pod not in victims]
        starting = [pod for pod in placed if pod.gang == gang]
        if len(staying) < scenario.min_members[gang] and (staying or starting):
            return False
    return True


def all_needed(scenario, earlier, pods, own_victims):
    """Whether no victim of `pods` could stay, alone or with enough of its gang.

    `earlier` is the plan of the jobs before theirs.
    """
    placed, victims = [*earlier.placed, *pods], earlier.victims | own_victims
    return all(
        _in_the_way(scenario, earlier, pods, spared, own_victims - spared)
        for spared in subsets(own_victims)
        if spared and leaves_gangs_whole(scenario, placed, victims - spared)
    )


def _in_the_way(scenario, earlier, pods, spared, evicted):
    bound = still_bound(scenario, earlier.victims | scenario.terminating)
    for account in accounts(scenario, pods):
        # Earlier jobs may be counting on later victims; that is no reason for this job to evict.
        free = account.ceiling - account.charge(bound)
        free -= min(account.charge(earlier.placed), max(free, 0))
        if account.charge(spared) and account.charge(pods) > free + account.charge(evicted):
            return True
    return any(clash(pod, victim) for pod in pods for victim in spared)


def victims_by_priority(victims):
    return tuple(sum(pod.rights.priority == level for pod in victims) for level in PRIORITIES)


def fewest_victims_of_rivals(legal, victims):
    """Among the plans that are no worse at each priority above the lowest that is evicted."""
    lowest = min((pod.rights.priority for pod in victims), default=max(PRIORITIES))
    counts = victims_by_priority(victims)
    rivals = [
        len(rival.victims)
        for rival in legal
        if all(
            victims_by_priority(rival.victims)[index] <= counts[index]
            for index, level in enumerate(PRIORITIES)
            if level > lowest
        )
    ]
    return min([len(victims), *rivals])


def cost(scenario, placed, victims):
    """Two parts, of which `optimal` speaks of the first."""

    def weight(victim):
        own = any(
            pod.tenant == victim.tenant and pod.rights.priority > victim.rights.priority
            for pod in placed
        )
        return 1 if own else scenario.own_victim_weight

    def counts(pods):
        return [sum(weight(p) for p in pods if p.rights.priority == level) for level in PRIORITIES]

    def work(pods):
        return sum(weight(pod) * pod.age * dominant_share(scenario, [pod]) for pod in pods)

    marks = {pod for job in running_jobs(scenario) if opts_out(job) for pod in job}
    marked = [pod for pod in victims if pod in marks]
    expired = [pod for pod in victims if pod in expired_pods(scenario) - marks]
    others = [pod for pod in victims if pod not in marked + expired]
    if scenario.victim_cost == "work":
        first = work(marked), counts(marked), work(others), counts(others), work(expired)
        return first, counts(expired)
    return (counts(marked), counts(others), counts(expired)), work(victims)
