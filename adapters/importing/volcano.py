"""Volcano's Queues as tenants, as its `capacity` and `proportion` plugins read them."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from apportion.adapters.importing.catalogue import NO_BEARING
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.tenants import NO_EVICTIONS, PASSING, Tenants, in_cycles
from apportion.adapters.kubernetes.decoding.objects import Count
from apportion.spec.model.amounts import CPU

_ROOT = "root"  # Volcano makes this queue itself, as the parent of all that name none.
_UNSUPPORTED = {
    "affinity": "a tenant is not tied to node groups; a `limit` of 0 on a pool keeps it off one",
    "extendClusters": "a policy is for one cluster",
    "type": "queues have no types",
    "priority": "tenants have no priority; classes do",
}


def read_volcano(queues: Mapping[str, Field], tenants: Tenants) -> None:
    names = {name: tenants.add(name, "volcano") for name in queues}
    parents = {
        name: queue["spec"]["parent"].name("") or _ROOT
        for name, queue in queues.items()
        if name != _ROOT
    }
    cyclic = in_cycles(parents)
    # Any namespace may use a queue, but one that Kueue's `default` queue owns must be listed.
    owned = {namespace for terms in tenants.terms.values() for namespace in terms.namespaces or ()}
    taken = {queue for terms in tenants.terms.values() for queue in terms.queues}
    for name, queue in queues.items():
        tenant, spec = names[name], queue["spec"]
        tenants.set(tenant, queues=(name, *sorted({f"{each}/{name}" for each in owned} - taken)))
        _read_amounts(spec, tenant, tenants)
        _read_conduct(queue, tenant, tenants)
        link, parent = spec["parent"], parents.get(name, _ROOT)
        if name in cyclic:
            link.unsupported("parents form a cycle, which Volcano refuses; the tenant has none")
        elif parent in names and parent != name:
            tenants.set(tenant, parent=names[parent])
            link.exact(f"its parent is the tenant {names[parent]}")
        elif parent == _ROOT:
            link.exact("the root queue is the whole cluster")
        else:
            link.approximated(f"the input lacks the queue {parent}, so the tenant has no parent")


def _amounts(field: Field) -> Iterator[tuple[str, int, Field]]:
    for resource, entry in field.entries().items():
        if "deviceclass/" in resource:
            entry.unsupported("dynamic resource allocation is not evaluated")
        elif entry.names_resource(resource):
            yield resource, entry.amount(resource), entry


def _read_amounts(spec: Field, tenant: str, tenants: Tenants) -> None:
    limit, guarantee, lending = {}, {}, {}
    for resource, amount, entry in _amounts(spec["capability"]):
        if amount == 0 and resource in (CPU, "memory"):
            entry.exact("Volcano reads 0 of this resource as no limit")
        else:
            limit[resource] = amount
            entry.exact("it becomes `limit`")
    for resource, amount, entry in _amounts(spec["deserved"]):
        guarantee[resource] = min(amount, limit.get(resource, amount))
        entry.exact("it becomes `guarantee`, as under the capacity plugin")
    for resource, amount, entry in _amounts(spec["guarantee"]["resource"]):
        if amount:
            guarantee[resource] = max(amount, guarantee.get(resource, 0))
            lending[resource] = guarantee[resource] - amount
        entry.exact("it is the part of `guarantee` that `lending_limit` keeps private")
    tenants.set(tenant, limit=limit, guarantee=guarantee or None, lending_limit=lending)


def _read_conduct(queue: Field, tenant: str, tenants: Tenants) -> None:
    spec = queue["spec"]
    weight = spec["weight"]
    tenants.set(tenant, weight=Fraction(weight.read(Count, 1) or 1))
    if not spec["deserved"].value:
        weight.approximated(
            "the weight orders who starts next; Volcano's proportion plugin also evicts to reach"
            " the weighted share, which here takes a `guarantee`"
        )
    elif weight.read(Count, 1) > 1:
        weight.approximated("the weight orders borrowers; the capacity plugin ignores it")
    else:
        weight.exact("it is the tenant's weight")
    if spec["reclaimable"].read(bool, True):
        spec["reclaimable"].exact("what it borrows can be taken back")
    else:
        tenants.set(tenant, eviction_budget=NO_EVICTIONS)
        spec["reclaimable"].approximated(
            "its `eviction_budget` is 0, which also stops preemption within the queue"
        )
    strategy = spec["dequeueStrategy"]
    if strategy.choice("traverse", "fifo") == "fifo":
        strategy.approximated(PASSING)
    else:
        strategy.exact(PASSING)
    for key, why in _UNSUPPORTED.items():
        if key == "priority" and spec[key].read(Count, 0) == 0:
            spec[key].exact("it is the default")
        elif spec[key].value:
            spec[key].unsupported(why)
    for entry in queue["status"].entries().values():
        entry.exact(NO_BEARING)
    if (state := queue["status"]["state"]).read(str, "") in ("Closed", "Closing"):
        tenants.close(tenant)
        state.exact("the queue is not open, so its tenant has a limit of 0 pods")
