"""What differs between two clusters, apart from their pools and classes."""

from collections.abc import Collection, Iterator

from apportion.core.state.nodes import is_schedulable
from apportion.sim.verification.changes.sentences import Fact
from apportion.sim.verification.changes.statements import (
    Statement,
    amounts,
    in_words,
    members,
    trend,
    value,
)
from apportion.spec.model.amounts import CPU, SLOTS, Amounts, is_device, total
from apportion.spec.model.cluster import Cluster, Node
from apportion.spec.output.units import show_count

_OFFER = amounts("offers {}", "no longer offers {}", "none")
_QUOTA = amounts("allows {}", "no longer limits its namespace to {}", "unlimited")
_LABELS = members("gains the labels {}", "loses the labels {}")
_TAINTS = members("gains the taints {}", "loses the taints {}")
_DEFAULT_CLASS = value("the default class is {}", "there is no default class")


def cluster_facts(old: Cluster, new: Cluster) -> Iterator[Fact]:
    if size := size_change(old.nodes.values(), new.nodes.values()):
        yield Fact("", "", Statement(f"the cluster {size}"))
    for name in {**old.nodes, **new.nodes}:
        yield from (Fact("node", name, s) for s in _node(old.nodes.get(name), new.nodes.get(name)))
    for name in {**old.quotas, **new.quotas}:
        statements = _QUOTA(old.quotas.get(name, {}), new.quotas.get(name, {}))
        yield from (Fact("ResourceQuota", name, each) for each in statements)
    if old.default_class != new.default_class:
        statements = _DEFAULT_CLASS(old.default_class or None, new.default_class or None)
        yield from (Fact("", "", each) for each in statements)
    if len(old.tasks) != len(new.tasks):
        pods = in_words(SLOTS, len(new.tasks)) + trend(SLOTS, len(old.tasks), len(new.tasks))
        yield Fact("", "", Statement(f"the cluster has {pods}"))
    elif (old.tasks.keys(), old.budgets) != (new.tasks.keys(), new.budgets):
        yield Fact("", "", Statement("the cluster has other pods or disruption budgets"))


def _node(old: Node | None, new: Node | None) -> Iterator[Statement]:
    if old is None or new is None:
        yield Statement("is removed" if old else "is new")
        return
    yield from _OFFER(old.allocatable, new.allocatable)
    yield from _LABELS(*([f"{k}={v}" for k, v in node.labels.items()] for node in (old, new)))
    yield from _TAINTS(*(_taints(node) for node in (old, new)))


def _taints(node: Node) -> list[str]:
    return [f"{t.key}{t.value and '='}{t.value}:{t.effect}" for t in node.taints]


def size_of(nodes: Collection[Node]) -> str:
    room = _room(nodes)
    devices = ", ".join(in_words(key, room[key]) for key in filter(is_device, room) if room[key])
    return show_count(len(nodes), "node") + f" with {devices}" * bool(devices)


def size_change(old: Collection[Node], new: Collection[Node]) -> str:
    """As in `has 12 nodes, down from 16: 96 GPUs, down from 128`. Empty if there is none."""
    was, now = _room(old), _room(new)
    changed = sorted(key for key in {*was, *now} - {SLOTS} if was.get(key, 0) != now.get(key, 0))
    # CPU and memory mostly come and go with the devices.
    shown = list(filter(is_device, changed)) or [k for k in changed if k in (CPU, "memory")]
    sums = "; ".join(
        in_words(key, now.get(key, 0)) + trend(key, was.get(key, 0), now.get(key, 0))
        for key in shown
    )
    count = show_count(len(new), "node")
    if len(old) != len(new):
        count += trend("", len(old), len(new))
    elif not sums:
        return ""
    return f"has {count}: {sums}" if sums else f"has {count}"


def _room(nodes: Collection[Node]) -> Amounts:
    return total(node.allocatable for node in nodes if is_schedulable(node))
