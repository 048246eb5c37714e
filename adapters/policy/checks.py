"""What must hold between the parts of a policy, once each part has been read."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from apportion.adapters.fields import show, suggest
from apportion.spec.model.amounts import Amounts, split_pool
from apportion.spec.model.policy import Expectation, Policy
from apportion.spec.model.tenants import TenantTree

MOST_TENANT_DEPTH = 100
MOST_CLASSES_WITH_HEADROOM = 4  # Each set of them is an account.
MOST_WINDOWS = 1000

KeyPath = tuple[str | int, ...]


class Fault(NamedTuple):
    path: KeyPath
    cause: str
    fix: str = ""


def faults(policy: Policy) -> Iterator[Fault]:
    """Only the first is meant to be taken: each check relies on those before it."""
    yield from _unknown_names(policy)
    yield from _broken_tree(policy)
    yield from _shared_namespaces(policy)
    yield from _shared_queues(policy)
    yield from _unusable_terms(policy)
    yield from _excess_headroom(policy)
    yield from _bad_windows(policy)
    yield from _bad_expectations(policy)


def _unknown(path: KeyPath, noun: str, name: str, known: Collection[str]) -> Fault:
    fix = suggest(name, known) or f"define it under {noun}s"
    return Fault(path, f"there is no {noun} {show(name)}", fix)


def _unknown_names(policy: Policy) -> Iterator[Fault]:
    if policy.bounded_pool is not None and policy.bounded_pool not in policy.pools:
        yield _unknown(("bounded_pool",), "pool", policy.bounded_pool, policy.pools)
    for name, tenant in policy.tenants.items():
        if tenant.parent is not None and tenant.parent not in policy.tenants:
            others = policy.tenants.keys() - {name}
            yield _unknown(("tenants", name, "parent"), "tenant", tenant.parent, others)
        for listed in tenant.pools or ():
            if listed not in policy.pools:
                yield _unknown(("tenants", name, "pools"), "pool", listed, policy.pools)
    for path, amounts in _amounts(policy):
        for key in amounts:
            if (pool := split_pool(key)[1]) is not None and pool not in policy.pools:
                yield _unknown((*path, key), "pool", pool, policy.pools)


def _amounts(policy: Policy) -> Iterator[tuple[KeyPath, Amounts]]:
    for name, tenant in policy.tenants.items():
        yield ("tenants", name, "guarantee"), tenant.guarantee or {}
        yield ("tenants", name, "limit"), tenant.limit
        yield ("tenants", name, "borrowing_limit"), tenant.borrowing_limit
        yield ("tenants", name, "lending_limit"), tenant.lending_limit
        for class_name, limit in tenant.class_limits.items():
            yield ("tenants", name, "class_limits", class_name), limit
    for name, terms in policy.classes.items():
        yield ("classes", name, "headroom"), terms.headroom
    for index, expectation in enumerate(policy.expect):
        yield ("expect", index, "request"), expectation.request
        yield ("expect", index, "at_most"), expectation.at_most
        yield ("expect", index, "always_gets"), expectation.always_gets


def _excess_headroom(policy: Policy) -> Iterator[Fault]:
    keeping = [name for name, terms in policy.classes.items() if terms.headroom]
    for name in keeping[MOST_CLASSES_WITH_HEADROOM:]:
        cause = f"at most {MOST_CLASSES_WITH_HEADROOM} classes may have headroom"
        yield Fault(("classes", name, "headroom"), cause)


def _bad_windows(policy: Policy) -> Iterator[Fault]:
    if len(policy.maintenance) > MOST_WINDOWS:
        fix = "remove those that are past"
        yield Fault(("maintenance",), f"there may be at most {MOST_WINDOWS:,} windows", fix)
    for index, window in enumerate(policy.maintenance):
        if window.pool is not None and window.pool not in policy.pools:
            yield _unknown(("maintenance", index, "pool"), "pool", window.pool, policy.pools)


def _broken_tree(policy: Policy) -> Iterator[Fault]:
    for name in policy.tenants:
        chain = [name]
        while (parent := policy.tenants[chain[-1]].parent) is not None:
            if parent in chain:
                cycle = " -> ".join([*chain[chain.index(parent) :], parent])
                cause = f"parents form a cycle: {cycle}"
                yield Fault(("tenants", parent, "parent"), cause, "remove one of these parents")
                return
            chain.append(parent)
            if len(chain) > MOST_TENANT_DEPTH:
                cause = f"the tree is deeper than {MOST_TENANT_DEPTH} levels"
                yield Fault(("tenants", name, "parent"), cause)
                return


def _shared_namespaces(policy: Policy) -> Iterator[Fault]:
    owners = {name: name for name, tenant in policy.tenants.items() if tenant.namespaces is None}
    for name, tenant in policy.tenants.items():
        for namespace in tenant.namespaces or ():
            if (other := owners.setdefault(namespace, name)) != name:
                cause = f"the namespace {show(namespace)} belongs to both {other} and {name}"
                fix = "keep it under one"
                if policy.tenants[other].namespaces is None:
                    fix = f"{other} owns it by its name, so give {other} `namespaces: []`"
                yield Fault(("tenants", name, "namespaces"), cause, fix)


def _shared_queues(policy: Policy) -> Iterator[Fault]:
    owners: dict[str, str] = {}
    for name, tenant in policy.tenants.items():
        for queue in tenant.queues:
            if (other := owners.setdefault(queue, name)) != name:
                cause = f"the queue {show(queue)} belongs to both {other} and {name}"
                yield Fault(("tenants", name, "queues"), cause, "keep it under one")


def _unusable_terms(policy: Policy) -> Iterator[Fault]:
    """These may be inherited, so they are judged in the tree."""
    if not any(each.default_class or each.one_pool_per_role for each in policy.tenants.values()):
        return
    for name, vertex in TenantTree(policy, ()).named.items():
        if vertex.terms.one_pool_per_role and not vertex.pools and not vertex.children:
            fix = "list its `pools`, or give it `one_pool_per_role: false`"
            yield Fault(("tenants", name), "`one_pool_per_role` has no pools to choose from", fix)
        default = vertex.terms.default_class
        for above in vertex.path if default else ():
            if above.terms.classes and default not in above.terms.classes:
                is_own = policy.tenants[name].default_class is not None
                yield Fault(
                    ("tenants", name, "default_class" if is_own else "classes"),
                    f"the `classes` of {above.name} lack {default}, which is "
                    + (
                        f"the default class of {name}"
                        if is_own
                        else f"the default that {name} inherits"
                    ),
                    f"add it there, or give {name} a `default_class` that it may use",
                )


def _bad_expectations(policy: Policy) -> Iterator[Fault]:
    """A class may be the cluster's, so only `verify` can tell that one is unknown."""
    names: set[str] = set()
    for index, expectation in enumerate(policy.expect):
        path = ("expect", index)
        if (tenant := expectation.tenant) is not None and tenant not in policy.tenants:
            yield _unknown((*path, "tenant"), "tenant", tenant, policy.tenants)
        yield from _ill_formed(path, expectation)
        if (name := expectation.name) in names:
            cause = f"another expectation is named {show(name)}"
            yield Fault((*path, "name"), cause, "give each its own name")
        if name is not None:
            names.add(name)


def _ill_formed(path: KeyPath, expectation: Expectation) -> Iterator[Fault]:
    assertions = {
        "never_evicted": expectation.never_evicted,
        "at_most": bool(expectation.at_most),
        "always_gets": bool(expectation.always_gets),
        "starts_within": expectation.starts_within is not None,
    }
    made = [key for key, is_made in assertions.items() if is_made]
    if not made:
        fix = "give it `never_evicted: true`, `at_most`, `always_gets` or `starts_within`"
        yield Fault(path, "asserts nothing", fix)
    elif len(made) > 1:
        yield Fault(path, f"has both {made[0]} and {made[1]}", "make each an item of its own")
    elif expectation.never_evicted:
        if expectation.tenant is None and expectation.class_name is None:
            yield Fault(path, "never_evicted does not say of whom", "add a tenant, a class or both")
    elif expectation.tenant is None:
        yield Fault(path, f"{made[0]} does not say of whom", "add a tenant")
    if assertions["starts_within"]:
        if not any(expectation.request.values()):
            fix = "add what each task asks for, as in `request: {nvidia.com/gpu: 8}`"
            yield Fault(path, "starts_within needs a request", fix)
    elif expectation.request or expectation.tasks != 1:
        key = "request" if expectation.request else "tasks"
        yield Fault((*path, key), "goes only with starts_within", "remove it")
