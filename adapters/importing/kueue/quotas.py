"""Reads `resourceGroups`, and says how well each number carries over."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from apportion.adapters.fields import show
from apportion.adapters.importing.bearing import (
    EVERY_CLAIM,
    OF_ACCESS,
    OF_STARTS,
    Bearing,
    Reach,
    on,
)
from apportion.adapters.importing.cursor import NEVER_REQUESTED, Field
from apportion.adapters.importing.flavors import Flavors
from apportion.adapters.importing.kueue.configuration import Settings
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.spec.model.amounts import CPU, SLOTS, is_device
from apportion.spec.output.claims import OF_LIMITS, OF_VICTIMS, Claim


@dataclass(frozen=True)
class Quota:
    resource: str
    flavor: str
    nominal: int
    borrowing: int | None
    lending: int | None
    entry: Field


Quotas = dict[Vertex, list[Quota]]


def read_quotas(roots: list[Vertex], flavors: Flavors, settings: Settings) -> Quotas:
    vertices = (each for root in roots for each in root.subtree())
    quotas = {each: list(_quotas(each, flavors, settings)) for each in vertices}
    rivals = flavors_by_resource(quotas, list(quotas))
    for names in rivals.values():
        flavors.report_overlaps(names)
    for root in roots:
        in_tree = flavors_by_resource(quotas, root.subtree())
        ignores_pods = any(all(q.resource != SLOTS for q in quotas[v]) for v, _ in root.queues())
        for vertex in root.subtree():
            for quota in quotas[vertex]:
                doubt = _doubt(quota, in_tree[quota.resource], flavors, ignores_pods)
                _report(quota, vertex, flavors, doubt)
        for queue, spec in root.queues():
            if settings.ignores_undeclared:
                _report_uncounted(spec["resourceGroups"], queue, quotas)
            else:
                _report_uncovered(spec["resourceGroups"], set(rivals), settings)
    return quotas


def flavors_by_resource(quotas: Quotas, vertices: list[Vertex]) -> dict[str, set[str]]:
    found: defaultdict[str, set[str]] = defaultdict(set)
    for vertex in vertices:
        for quota in quotas[vertex]:
            found[quota.resource].add(quota.flavor)
    return found


def _quotas(vertex: Vertex, flavors: Flavors, settings: Settings) -> Iterator[Quota]:
    seen: set[tuple[str, str]] = set()
    for group in vertex.spec["resourceGroups"].each() if vertex.spec else ():
        covered = group["coveredResources"].read(tuple[str, ...], ())
        group["coveredResources"].exact("each has a quota in each flavor")
        for listed in group["flavors"].each():
            flavor = listed["name"].name()
            flavors.check_reference(listed["name"], is_stored=vertex.is_stored)
            for entry in listed["resources"].each():
                resource = entry["name"].read(str)
                if (resource, flavor) in seen:
                    raise entry.fault(f"{show(resource)} has two quotas in {flavor}", "keep one")
                seen.add((resource, flavor))
                if resource not in covered:
                    cause = f"{show(resource)} is not among the coveredResources"
                    raise entry["name"].fault(cause, "add it there")
                numbers = [entry[key] for key in ("nominalQuota", "borrowingLimit", "lendingLimit")]
                nominal, borrowing, lending = (
                    each.amount(resource) if each.given else None for each in numbers
                )
                if settings.excludes(resource):
                    for each in (entry["name"], *numbers):
                        each.exact("Kueue's Configuration excludes this resource")
                    continue
                if entry["name"].names_resource(resource):
                    yield Quota(resource, flavor, nominal or 0, borrowing, lending, entry)
                    continue
                for each in (each for each in numbers if each.given):
                    each.unsupported("its resource is left out", NEVER_REQUESTED)


def _doubt(
    quota: Quota, rivals: set[str], flavors: Flavors, ignores_pods: bool
) -> tuple[str, Bearing] | None:
    """Why the quota is not exact, if it is not."""
    place = flavors.place(quota.flavor)
    for rival in sorted(rivals - {quota.flavor}):
        if place <= flavors.place(rival) or flavors.place(rival) <= place:
            return (
                f"{quota.flavor} and {rival} share nodes: the wider one's amounts are the sum of"
                " both, and work counts under each that has its node",
                on(EVERY_CLAIM - {Claim.FIT}, fix="give the flavors labels that no node shares"),
            )
    if quota.resource == SLOTS and ignores_pods:
        why = "the cohort's total also counts the pods of queues that have no quota of pods"
        return why, on(OF_LIMITS, Reach.TREE)
    return None


def _report(
    quota: Quota, vertex: Vertex, flavors: Flavors, doubt: tuple[str, Bearing] | None
) -> None:
    entry, key = quota.entry, flavors.key(quota.resource, flavors.place(quota.flavor))
    entry["name"].exact(f"it is written {key}")
    targets = {
        "nominalQuota": "`guarantee`" if vertex.is_queue else "`guarantee`, with its children's",
        "borrowingLimit": "`borrowing_limit`",
        "lendingLimit": "`lending_limit`",
    }
    for name, target in targets.items():
        if not entry[name].given:
            continue
        if name != "nominalQuota" and vertex.parent is None:
            why = "it needs a cohort above it, and Kueue refuses it without one"
            entry[name].unsupported(why, on(EVERY_CLAIM, fix="remove it"))
        elif doubt:
            entry[name].approximated(*doubt)
        else:
            entry[name].exact(f"it becomes {target}")


def _report_uncounted(groups: Field, queue: Vertex, quotas: Quotas) -> None:
    own = {SLOTS, *(quota.resource for quota in quotas[queue])}
    lacked = {v: {q.resource for q in listed} - own for v, listed in quotas.items()}
    if names := sorted({name for each in lacked.values() for name in each}):
        groups.approximated(
            f"its use of {' and '.join(names)} is borrowing here, but Kueue neither counts that nor"
            " takes it back",
            on(OF_STARTS | OF_LIMITS | OF_VICTIMS, (v.tenant for v in lacked if lacked[v])),
        )
        groups.approximated("no limit above it counts that use", on(OF_LIMITS, Reach.TREE))
    else:
        groups.exact_default("a resource that no queue covers has no limit")


def _report_uncovered(groups: Field, covered_anywhere: set[str], settings: Settings) -> None:
    free = [r for r in (CPU, "memory") if r not in covered_anywhere and not settings.excludes(r)]
    if not any(map(is_device, covered_anywhere)):
        free.append("devices")
    if free:
        groups.approximated(
            f"no queue covers {' or '.join(free)}, and the policy does not limit that; Kueue admits"
            " no workload that asks for it, unless its configuration excludes the resource",
            on(OF_ACCESS),
        )
    else:
        groups.exact_default("a resource that only other queues cover gets a limit of 0")
