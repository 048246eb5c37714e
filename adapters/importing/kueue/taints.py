"""A flavor's `tolerations` as those of the queues that list it, and its taints and topology."""

from collections.abc import Iterator, Mapping

from apportion.adapters.importing.bearing import (
    EVERY_CLAIM,
    OF_ACCESS,
    OF_ADMISSION,
    NodeTest,
    on,
)
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.flavors import Flavors
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.adapters.importing.tenants import Tenants
from apportion.adapters.policy import values
from apportion.adapters.tolerations import write_toleration
from apportion.spec.model.constraints import Taint, Toleration, granted, why_not_grantable
from apportion.spec.output.claims import Claim

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def read_taints(
    objects: Mapping[str, Field], roots: list[Vertex], flavors: Flavors, tenants: Tenants
) -> tuple[str, ...]:
    """The keys of the taints that jobs must tolerate by themselves."""
    queues = [each for root in roots for each in root.queues()]
    users: dict[str, list[str]] = {}
    for queue, _ in queues:
        for name in (name for group in queue.flavors() for name in group):
            users.setdefault(name, []).append(queue.tenant)
    given: dict[str, tuple[Toleration, ...]] = {}
    assumed: set[str] = set()
    for name, flavor in objects.items():
        flavor.belongs_to(users.get(name, ()))
        spec = flavor["spec"]
        given[name] = tuple(_tolerations(spec["tolerations"], flavors.place(name)))
        assumed.update(_taint_keys(spec["nodeTaints"], given[name]))
        if topology := spec["topologyName"].read(str, ""):
            why = f"jobs are placed without the topology {topology}; a class can name one level"
            spec["topologyName"].unsupported(why, on(OF_ADMISSION))
    for queue, spec in queues:
        groups = queue.flavors()
        listed = (each for group in groups for name in group for each in given.get(name, ()))
        if union := tuple(dict.fromkeys(listed)):
            tenants.set(queue.tenant, tolerations=union)
            for group in spec["resourceGroups"].each():
                _report_union(group["flavors"], union, given, flavors)
    return tuple(sorted(assumed))


def _tolerations(field: Field, place: frozenset[tuple[str, str]]) -> Iterator[Toleration]:
    for each in field.each():
        operator = each["operator"].choice("Equal", "Exists", "Gt", "Lt")
        effect = each["effect"].choice(*_EFFECTS) if each["effect"].value else ""
        value = each["value"].read(str, "") if operator == "Equal" else None
        written = Toleration(each["key"].read(str, ""), value, effect)
        for key in ("key", "operator", "value", "effect", "tolerationSeconds"):
            each[key].exact("it is part of the toleration")
        text = write_toleration(written)
        why = "it compares numbers" if operator in ("Gt", "Lt") else why_not_grantable(written)
        if why:
            lost = on(EVERY_CLAIM, where=NodeTest(place, (written,)))
            each.unsupported(f"a policy cannot grant {text}: {why}", lost)
            continue
        with each.faults():
            values.toleration(text)
        if effect:
            each.exact("it goes into the `tolerations` of each queue that lists the flavor")
        else:
            lost = on(EVERY_CLAIM, where=NodeTest(place, (written,), granted((written,))))
            each.approximated(f"{text} is granted, but not for the effect NoExecute", lost)
        yield written


def _taint_keys(field: Field, given: tuple[Toleration, ...]) -> Iterator[str]:
    for each in field.each():
        with each["key"].faults():
            key = values.taint_key(each["key"].read(str))
        taint = Taint(key, each["value"].read(str, ""), each["effect"].choice(*_EFFECTS))
        for part in ("key", "value", "effect", "timeAdded"):
            each[part].exact("it is part of the taint")
        if taint.effect == "PreferNoSchedule":
            each.exact("Kueue ignores a taint of this effect")
        elif any(toleration.tolerates(taint) for toleration in granted(given)):
            each.exact("the flavor's own `tolerations` cover it")
        else:
            each.approximated(
                f"jobs are assumed to tolerate {key}={taint.value}; one that does not is kept off"
                " only the nodes that have the taint, where Kueue keeps it off the flavor",
                on(OF_ACCESS),
            )
            yield key


def _report_union(
    listed: Field,
    union: tuple[Toleration, ...],
    given: Mapping[str, tuple[Toleration, ...]],
    flavors: Flavors,
) -> None:
    """That matters on a node of one flavor with a taint that only another flavor tolerates."""
    for each in listed.each():
        own = given.get(name := each["name"].name(), ())
        if extra := granted(tuple(toleration for toleration in union if toleration not in own)):
            each.approximated(
                f"its pods have the tolerations of all its flavors, also in {name}, where Kueue"
                " adds only those of the flavors that it picks",
                on(OF_ADMISSION | {Claim.FIT}, where=NodeTest(flavors.place(name), extra, own)),
            )
