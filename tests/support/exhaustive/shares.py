"""Fair shares for the exhaustive search: how much of each resource a tenant's own jobs are due."""

from collections import Counter
from fractions import Fraction
from functools import lru_cache

from support.exhaustive.guarantees import with_pool
from support.scenario import CPU, GPU


def share_load(scenario, pods):
    used = scenario.use(pods)
    return Counter({GPU: used[GPU]} if used[GPU] else {CPU: used[CPU]})


def fits_share(scenario, pods, beside):
    """`beside` are other jobs, of any tenant."""
    if not scenario.evict_for_share:
        return True
    tenant, asked = pods[0].tenant, share_load(scenario, pods)
    held = sum((share_load(scenario, job) for job in beside if job[0].tenant == tenant), Counter())
    return all(held[each] + asked[each] <= _shares(scenario, each)[tenant] for each in asked)


@lru_cache(maxsize=8)
def _shares(scenario, resource):
    def own_demand(tenant):
        pods = [pod for pod in scenario.running + scenario.waiting if pod.tenant == tenant]
        return sum(share_load(scenario, [pod])[resource] for pod in pods)

    def demand(tenant):
        asked = own_demand(tenant) + sum(map(demand, scenario.children(tenant)))
        return min(asked, scenario.tenant(tenant).limit.get(resource, asked))

    def divide(tenant, amount):
        children = scenario.children(tenant)
        floors = {child: with_pool(scenario, child)[resource] for child in children}
        claims = {c: (demand(c), floors[c], scenario.tenant(c).weight) for c in children}
        whole = with_pool(scenario, tenant)[resource] if tenant else 0
        claims[tenant] = own_demand(tenant), max(0, whole - sum(floors.values())), 1
        given = _filled(amount, claims)
        shares = {tenant: given[tenant]}
        for child in children:
            shares |= divide(child, given[child])
        return shares

    return divide(None, scenario.total[resource])


def _filled(amount, claims):
    """From their guarantees, all rise by their weights until they are sated or nothing is left."""
    given = {name: Fraction(min(demand, floor)) for name, (demand, floor, _) in claims.items()}
    while (left := amount - sum(given.values())) > 0 and (
        rising := {name: each for name, each in claims.items() if given[name] < each[0]}
    ):
        step = min(
            left / sum(weight for *_, weight in rising.values()),
            *((demand - given[name]) / weight for name, (demand, _, weight) in rising.items()),
        )
        for name, (*_, weight) in rising.items():
            given[name] += step * weight
    return {name: int(part) for name, part in given.items()}
