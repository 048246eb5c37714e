"""Volcano's Queues as tenants, as its `capacity` and `proportion` plugins read them."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from apportion.adapters.importing.bearing import (
    EVERY_CLAIM,
    OF_ADMISSION,
    OF_STARTS,
    Reach,
    nothing,
    on,
)
from apportion.adapters.importing.catalogue import NO_BEARING, VOLCANO_SCHEDULER, Catalogue
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.tenants import NO_EVICTIONS, PASSING, Tenants, Terms, in_cycles
from apportion.adapters.importing.volcano.scheduler import ADD_IT, Scheduler, read_scheduler
from apportion.adapters.kubernetes.decoding.objects import Count
from apportion.spec.model.amounts import CPU
from apportion.spec.model.policy import TenantPolicy
from apportion.spec.output.claims import OF_LIMITS, OF_VICTIMS, OF_WAITS

_ROOT = "root"  # Volcano makes this queue itself, as the parent of all that name none.
_DEFAULT = "default"  # It makes this one too, with no limit.
_UNSUPPORTED = {
    "affinity": (
        "a tenant is not tied to node groups; a `limit` of 0 on a pool keeps it off one",
        on(EVERY_CLAIM),
    ),
    "extendClusters": ("a policy is for one cluster", nothing("Volcano's scheduler ignores it")),
    "type": ("queues have no types", nothing("Volcano's scheduler ignores it")),
    "priority": ("tenants have no priority; classes do", on(OF_WAITS, Reach.ALL)),
}


def read_volcano(catalogue: Catalogue, tenants: Tenants) -> Terms:
    scheduler = read_scheduler(catalogue.of(VOLCANO_SCHEDULER).get(""))
    queues = catalogue.of("Queue")
    root = queues.pop(_ROOT, None)
    names = {name: tenants.add(name, "volcano") for name in queues}
    if root is not None and (top := _read_root(root, tenants, scheduler)):
        names[_ROOT] = top
    _read_parents(queues, names, tenants, scheduler)
    above = {tenants.terms[tenant].parent for tenant in names.values()}
    leaves = {name: names[name] for name in queues if names[name] not in above}
    tenants.open_to_all(leaves)
    for name, queue in queues.items():
        tenant = names[name]
        queue.belongs_to([tenant])
        _read_amounts(queue["spec"], tenant, tenants, scheduler, is_leaf=name in leaves)
        _read_rights(queue["spec"], tenant, tenants, scheduler, is_leaf=name in leaves)
        _read_conduct(queue, tenant, tenants, scheduler)
    borrowers = {name: tenants.terms[tenant] for name, tenant in leaves.items()}
    borrowers.setdefault(_DEFAULT, TenantPolicy())
    for name, queue in queues.items():
        others = [terms for other, terms in borrowers.items() if other != name]
        _report_loans(queue["spec"], tenants.terms[names[name]], others, scheduler)
    return Terms(
        scheduler="Volcano" if queues else None,
        evict_for_share=scheduler.plugin == "proportion" and scheduler.reclaims,
    )


def _read_root(root: Field, tenants: Tenants, scheduler: Scheduler) -> str | None:
    """It stands for the cluster, and needs a tenant only if it has a `capability`."""
    spec = root["spec"]
    for key in ("deserved", "guarantee"):
        spec[key].exact("Volcano puts the sum of the other queues' in its place")
    for key in ("weight", "reclaimable", "parent", "dequeueStrategy", "priority"):
        spec[key].exact("no job runs in the root queue, and it has no sibling")
    if not scheduler.has_hierarchy:
        spec["capability"].exact("without hierarchy, the root queue limits no other")
        return None
    if not (limit := _limit(spec["capability"])):
        return None
    tenant = tenants.add(_ROOT, "volcano")
    tenants.set(tenant, limit=limit)
    return tenant


def _read_parents(
    queues: Mapping[str, Field], names: Mapping[str, str], tenants: Tenants, scheduler: Scheduler
) -> None:
    parents = {name: queue["spec"]["parent"].name("") or _ROOT for name, queue in queues.items()}
    cyclic = in_cycles(parents)
    for name, parent in parents.items():
        link = queues[name]["spec"]["parent"]
        if not scheduler.has_hierarchy:
            link.exact("Volcano reads it only with the capacity plugin's `enableHierarchy`")
        elif name in cyclic:
            why = "parents form a cycle, which Volcano refuses; the tenant has none"
            link.unsupported(why, on(EVERY_CLAIM))
        elif parent in names:
            tenants.set(names[name], parent=names[parent])
            link.exact(f"its parent is the tenant {names[parent]}")
            if not scheduler.is_given:
                link.approximated(
                    "it is followed, but Volcano does so only if its scheduler is set to",
                    on(OF_LIMITS | OF_STARTS, [names[parent]], fix=ADD_IT),
                )
        elif parent == _ROOT:
            link.exact("the root queue is the whole cluster")
        else:
            why = f"the input lacks the queue {parent}, so the tenant has no parent"
            link.approximated(why, on(EVERY_CLAIM, fix="add that queue to the files"))


def _amounts(field: Field) -> Iterator[tuple[str, int, Field]]:
    for resource, entry in field.entries().items():
        if "deviceclass/" in resource:
            entry.unsupported("dynamic resource allocation is not evaluated", on(OF_ADMISSION))
        elif entry.names_resource(resource):
            yield resource, entry.amount(resource), entry


def _limit(capability: Field) -> dict[str, int]:
    limit = {}
    for resource, amount, entry in _amounts(capability):
        if amount == 0 and resource in (CPU, "memory"):
            entry.exact("Volcano reads 0 of this resource as no limit")
        else:
            limit[resource] = amount
            entry.exact("it becomes `limit`")
    return limit


def _read_amounts(
    spec: Field, tenant: str, tenants: Tenants, scheduler: Scheduler, *, is_leaf: bool
) -> None:
    if scheduler.plugin is None:
        for key in ("capability", "deserved", "guarantee"):
            spec[key].exact("Volcano reads it only with the capacity or the proportion plugin")
        return
    limit, guarantee, lending = _limit(spec["capability"]), {}, {}
    for resource, amount, entry in _amounts(spec["deserved"]):
        if scheduler.plugin == "proportion":
            entry.exact("the proportion plugin ignores it")
            continue
        guarantee[resource] = min(amount, limit.get(resource, amount))
        entry.exact("it becomes `guarantee`")
        if not is_leaf and scheduler.reclaims:
            entry.approximated(
                "it becomes `guarantee`, which shields all the work below it; Volcano judges a"
                " victim by its own queue's `deserved`",
                on(OF_VICTIMS),
            )
    for resource, amount, entry in _amounts(spec["guarantee"]["resource"]):
        if amount:
            guarantee[resource] = max(amount, guarantee.get(resource, 0))
            lending[resource] = guarantee[resource] - amount
        entry.exact("it is the part of `guarantee` that `lending_limit` keeps private")
    tenants.set(tenant, limit=limit, guarantee=guarantee or None, lending_limit=lending)


def _report_loans(
    spec: Field, own: TenantPolicy, others: list[TenantPolicy], scheduler: Scheduler
) -> None:
    """Even `guarantee` is kept from each other queue alone, and not from all of them together."""

    def may_borrow(terms: TenantPolicy, resource: str) -> bool:
        most = terms.limit.get(resource)
        return most is None or most > (terms.guarantee or {}).get(resource, 0)

    owed = [resource for resource, amount in (own.guarantee or {}).items() if amount]
    if not any(may_borrow(terms, resource) for terms in others for resource in owed):
        return
    field = spec["deserved"] if spec["deserved"].value else spec["guarantee"]
    field.approximated(
        "other queues can take this room, and Volcano does not take it back from a pod that is"
        ' marked `volcano.sh/preemptable: "false"`'
        + ("" if scheduler.is_given else ", nor at all without its reclaim action"),
        on(OF_STARTS, fix="give every other queue a `capability` of at most its `deserved`"),
    )


def _read_rights(
    spec: Field, tenant: str, tenants: Tenants, scheduler: Scheduler, *, is_leaf: bool
) -> None:
    reclaimable = spec["reclaimable"]
    is_spared = not reclaimable.read(bool, True)
    if not is_leaf:
        reclaimable.exact("Volcano reads it only on a victim's own queue, and no job runs here")
        return
    tenants.set(
        tenant,
        reclaims="any" if scheduler.reclaims else "never",
        preempts_own="lower" if scheduler.preempts else "never",
        preempts_while_borrowing=False,
    )
    if not scheduler.is_given:
        spec.approximated(
            "its jobs may reclaim, and preempt each other, as under the capacity plugin; whether"
            " Volcano does so is up to its scheduler's configuration, and by default it does not",
            on(OF_VICTIMS | OF_WAITS, fix=ADD_IT),
        )
    if not (is_spared and scheduler.reclaims):
        reclaimable.exact("what it borrows can be taken back, if the scheduler reclaims")
        return
    tenants.set(tenant, eviction_budget=NO_EVICTIONS)
    reclaimable.exact("its `eviction_budget` is 0")
    if scheduler.preempts:
        why = "its `eviction_budget` is 0, which also stops preemption within the queue"
        reclaimable.approximated(why, on(OF_VICTIMS))


def _read_conduct(queue: Field, tenant: str, tenants: Tenants, scheduler: Scheduler) -> None:
    spec = queue["spec"]
    weight = spec["weight"]
    if scheduler.is_given and scheduler.plugin != "proportion":
        weight.exact("only the proportion plugin reads it")
    else:
        tenants.set(tenant, weight=Fraction(weight.read(Count, 1) or 1))
        weight.exact("it becomes `weight`")
    if scheduler.plugin == "proportion":
        weight.approximated(
            "a fair share here is the guarantee and a weighted part of the rest; the proportion"
            " plugin divides the whole cluster by weight, and starts nothing beyond a share",
            on(OF_STARTS | OF_VICTIMS if scheduler.reclaims else OF_STARTS),
        )
    strategy = spec["dequeueStrategy"]
    if strategy.choice("traverse", "fifo") == "fifo":
        strategy.approximated(f"{PASSING}; in Volcano they wait for it", on(OF_STARTS))
    else:
        strategy.exact(PASSING)
    for key, (why, bearing) in _UNSUPPORTED.items():
        if key == "priority" and spec[key].read(Count, 0) == 0:
            spec[key].exact("it is the default")
        elif spec[key].value:
            spec[key].unsupported(why, bearing)
    for entry in queue["status"].entries().values():
        entry.exact(NO_BEARING)
    if (state := queue["status"]["state"]).read(str, "") in ("Closed", "Closing"):
        tenants.close(tenant)
        state.exact("the queue is not open, so its tenant has a limit of 0 pods")
