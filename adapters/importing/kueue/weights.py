"""`fairSharing.weight`, which Kueue reads only if its Configuration turns fair sharing on."""

from apportion.adapters.importing.bearing import Reach, on
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.kueue.configuration import Settings
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.adapters.importing.tenants import Tenants, weight_of
from apportion.spec.output.claims import OF_VICTIMS, OF_WAITS


def read_weights(roots: list[Vertex], tenants: Tenants, settings: Settings) -> None:
    """Comes after the rights of eviction: without any, a weight only orders."""
    for root in roots:
        evicts = any(tenants.terms[each.tenant].reclaims != "never" for each, _ in root.queues())
        for vertex in root.subtree():
            if vertex.spec is None:
                continue
            weight = vertex.spec["fairSharing"]["weight"]
            if weight.given and (settings.fair_sharing or not settings.is_given):
                tenants.set(vertex.tenant, weight=weight_of(weight))
            if vertex.parent is None or len(vertex.parent.children) == 1:
                weight.exact("it has no sibling to share with")
            else:
                _report(weight, settings, evicts=evicts)


def _report(weight: Field, settings: Settings, *, evicts: bool) -> None:
    at_stake = OF_WAITS | OF_VICTIMS if evicts else OF_WAITS
    if settings.fair_sharing and weight.given and not weight.thousandths():
        why = "it becomes 0.001, the least weight; Kueue takes any borrowing by it as infinite"
        weight.approximated(why, on(at_stake, Reach.TREE))
    elif settings.fair_sharing:
        weight.exact("it becomes `weight`")
    elif weight.given and not settings.is_given:
        weight.approximated(
            "it only orders who borrows next; if Kueue's Configuration turns fair sharing on, Kueue"
            " also evicts by it",
            on(at_stake, Reach.TREE, fix="add Kueue's Configuration to the files"),
        )
    else:
        weight.approximated(
            "siblings borrow in the order of their shares of the cluster; without fair sharing,"
            " Kueue goes by priority and then age",
            on(OF_WAITS),
        )
