"""Constraints as cells: `node_selector`, `tolerations`, `spread` and `host_port`."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from apportion.adapters.fields import FieldError, show
from apportion.adapters.tolerations import parse_toleration, write_toleration
from apportion.spec.model.constraints import (
    Constraints,
    HostPort,
    NodeFilter,
    Requirement,
    Spread,
    TaskSelector,
    Toleration,
)

TENANT_LABEL = "apportion/tenant"
CLASS_LABEL = "apportion/class"

_KEY = r"[\w$][-\w./]*"
_VALUE = r"[-\w./]*"
_COMPARISON = re.compile(rf"({_KEY}) *(==?|!=) *({_VALUE}(?:\|{_VALUE})*)")
_PRESENCE = re.compile(rf"(!?)({_KEY})")
_HOST_PORT = re.compile(r"([0-9]{1,5})(?:\.0|/(TCP|UDP|SCTP))?")


def is_label_value(text: str) -> bool:
    return re.fullmatch(_VALUE, text) is not None


def spread_over(label: str, tenant: str, class_name: str) -> Spread:
    """Keeps a tenant's tasks of one class even over the values of a node label."""
    peers = (
        Requirement(TENANT_LABEL, "In", (tenant,)),
        Requirement(CLASS_LABEL, "In", (class_name,)),
    )
    return Spread(TaskSelector(None, peers), label)


def with_tenant(constraints: Constraints, old: str, new: str) -> Constraints:
    """The constraints of a job that moves from one tenant to another."""
    before, after = (Requirement(TENANT_LABEL, "In", (tenant,)) for tenant in (old, new))

    def moved(spread: Spread) -> Spread:
        labels = tuple(after if each == before else each for each in spread.tasks.labels)
        return replace(spread, tasks=replace(spread.tasks, labels=labels))

    return replace(constraints, spread=tuple(map(moved, constraints.spread)))


def parse_constraints(
    node_selector: str, tolerations: str, spread: str, host_port: str, tenant: str, class_name: str
) -> Constraints:
    selector = tuple(map(_requirement, _items(node_selector)))
    wanted = [each.key for each in selector if each.operator == "In"]
    if len(set(wanted)) < len(wanted):
        cause = f"{show(node_selector)} asks for two values of one label"
        raise FieldError("node_selector", cause, "write a choice as zone=a|b")
    for label in _items(spread):
        if not re.fullmatch(_KEY, label):
            fix = "name one, as in topology.kubernetes.io/zone"
            raise FieldError("spread", f"{show(label)} is not a node label", fix)
    return Constraints(
        node_filters=(NodeFilter("nodeSelector", (selector,)),) if selector else (),
        tolerations=tuple(map(_toleration, _items(tolerations))),
        host_ports=tuple(dict.fromkeys(map(_host_port, _items(host_port)))),
        spread=tuple(spread_over(label, tenant, class_name) for label in _items(spread)),
    )


def show_constraints(constraints: Constraints, tenant: str, class_name: str) -> dict[str, str]:
    """Cells by column. Refuses what they cannot say, rather than drop it."""
    filters = constraints.node_filters
    selector = tuple(each for one in filters for term in one.any_of for each in term)
    cells = {
        "node_selector": ",".join(map(_show_requirement, selector)),
        "tolerations": ",".join(map(write_toleration, constraints.tolerations)),
        "spread": ",".join(each.topology_key for each in constraints.spread),
        "host_port": ",".join(map(_show_host_port, constraints.host_ports)),
    }
    said = parse_constraints(**cells, tenant=tenant, class_name=class_name)
    if all(len(one.any_of) == 1 for one in filters):  # Together they are one selector.
        merged = (NodeFilter("nodeSelector", (selector,)),) if selector else ()
        constraints = replace(constraints, node_filters=merged)
    for field in Constraints.__struct_fields__:
        if getattr(said, field) != getattr(constraints, field):
            raise FieldError(field, "cannot be written in a workload file")
    return cells


def _items(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, text.split(",")))


def _requirement(text: str) -> Requirement:
    if match := _COMPARISON.fullmatch(text):
        values = tuple(match[3].split("|"))
        return Requirement(match[1], "NotIn" if match[2] == "!=" else "In", values)
    if match := _PRESENCE.fullmatch(text):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    fix = "write label=value, label=a|b, label!=value, label or !label, with commas between"
    raise FieldError("node_selector", f"{show(text)} is not a test of a label", fix)


def _show_requirement(requirement: Requirement) -> str:
    key, operator = requirement.key, requirement.operator
    if operator in ("Exists", "DoesNotExist"):
        return key if operator == "Exists" else f"!{key}"
    return f"{key}{'!=' if operator == 'NotIn' else '='}{'|'.join(requirement.values)}"


def _toleration(text: str) -> Toleration:
    fix = "write key, key=value, key=value:NoSchedule or *, with commas between"
    return parse_toleration(text, "tolerations", fix)


def _host_port(text: str) -> HostPort:
    match = _HOST_PORT.fullmatch(text.upper())
    if match is None or not 0 < int(match[1]) < 2**16 or text.startswith("0"):
        fix = "write 1 to 65535, as in 8080 or 53/UDP, with commas between"
        raise FieldError("host_port", f"{show(text)} is not a port", fix)
    return HostPort(int(match[1]), match[2] or "TCP")


def _show_host_port(port: HostPort) -> str:
    return f"{port.port}/{port.protocol}".removesuffix("/TCP")
