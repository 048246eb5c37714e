"""The claims about the policy's own numbers, checked by adding them up. Each gives a fault."""

from apportion.core.state.nodes import is_schedulable
from apportion.spec.model.amounts import split_pool


def guarantees_fit(case, result):
    rules = case.new
    vertex = rules.tree.named.get(result.subject, rules.tree.root)
    for key in rules.tree.guaranteed_keys:
        owed = sum(child.promised(key) for child in vertex.children)
        if vertex.depth:
            rooms = [amounts[key] for amounts in (vertex.guarantee, vertex.limit) if key in amounts]
            room = min(rooms, default=owed)
        else:
            nodes = filter(is_schedulable, case.cluster.nodes.values())
            counted = (node for node in nodes if rules.counts(key, node.name))
            room = sum(node.allocatable.get(split_pool(key)[0], 0) for node in counted)
        if owed > room:
            return f"{owed} {key} is guaranteed, and there is room for {room}"
    return None


def running_work(case, result):
    """A fault is old if it had that name, or was of the same pods under another."""
    before = {same: excess for *names, excess in _excesses(case.old) for same in names}
    for what, pods, excess in _excesses(case.new):
        if excess > max(0, before.get(what, 0), before.get(pods, 0)):
            return f"the running pods are {excess} past {what}"
    return None


def _excesses(rules):
    pods = [pod for pod in rules.cluster.tasks.values() if not pod.immovable]
    for pod in pods:
        is_forbidden = not rules.may_use(pod.namespace, pod.class_name)
        yield f"the classes of {pod.name}", pod.name, is_forbidden
    for name, vertex in rules.tree.named.items():
        for class_name, limit in [(None, vertex.limit), *vertex.terms.class_limits.items()]:
            for key, most in limit.items():
                resource = split_pool(key)[0]
                held = {
                    pod.name: pod.request[resource]
                    for pod in pods
                    if rules.is_within(pod.namespace, name) and rules.counts(key, pod.node)
                    if class_name in (None, rules.class_of(pod.namespace, pod.class_name))
                    if resource in pod.request
                }
                what = f"the limit of {name} on {key} for {class_name or 'all'}"
                yield what, (resource, *held), sum(held.values()) - most
