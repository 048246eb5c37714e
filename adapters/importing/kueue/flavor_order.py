"""The order of a ClusterQueue's flavors as its tenant's `pools`, with each role in one."""

from itertools import combinations

from apportion.adapters.importing.bearing import OF_ANY_EVICTION, OF_STARTS, Reach, nothing, on
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.flavors import Flavors, may_overlap
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.adapters.importing.tenants import Tenants
from apportion.spec.output.claims import OF_LIMITS, OF_VICTIMS


def read_flavor_order(roots: list[Vertex], flavors: Flavors, tenants: Tenants) -> None:
    """Comes after the rights of eviction, on which `flavorFungibility` depends."""
    for queue, spec in (each for root in roots for each in root.queues()):
        groups = [
            (group["flavors"], [each["name"].name() for each in group["flavors"].each()])
            for group in spec["resourceGroups"].each()
        ]
        choices = [names for _, names in groups if len(names) > 1]
        for field, names in groups:
            _report_flavors(field, names, flavors, has_rival=len(choices) > 1)
        if choices:
            # A role that asks for nothing of those groups needs a pool too.
            rest = [names for _, names in groups if len(names) == 1]
            pools = (flavors.pool(name) for names in (*choices, *rest) for name in names)
            tenants.set(queue.tenant, pools=tuple(dict.fromkeys(pools)), one_pool_per_role=True)
        terms = tenants.terms[queue.tenant]
        _report_fungibility(
            spec["flavorFungibility"],
            may_borrow=bool(choices) and queue.parent is not None,
            may_evict=bool(choices) and {terms.reclaims, terms.preempts_own} != {"never"},
        )


def _report_flavors(field: Field, names: list[str], flavors: Flavors, *, has_rival: bool) -> None:
    places = [flavors.place(name) for name in names]
    if len(places) > 1:
        field.exact("their order becomes `pools`")
    if places and all(places):
        field.approximated(
            "other queues' flavors get a limit of 0, but a node in no pool is not ruled out:"
            " there only the sum of what this queue may hold binds",
            nothing("its guarantees and its cohort's limits count only the nodes of its flavors"),
        )
    if len(places) > 1 and has_rival:
        field.approximated(
            "the flavors of all resource groups become one order of `pools`, where Kueue picks one"
            " of each group, even if no node has the labels of both",
            on(OF_STARTS | OF_LIMITS),
        )
    elif any(may_overlap(*pair) for pair in combinations(places, 2)):
        field.approximated(
            "in the order of `pools`, a node counts only for the first flavor that has it",
            nothing("flavors that share nodes have findings of their own"),
        )


def _report_fungibility(spec: Field, *, may_borrow: bool, may_evict: bool) -> None:
    """A job goes where it is guaranteed before it borrows, and borrows before it evicts."""
    borrow, evict, preference = spec["whenCanBorrow"], spec["whenCanPreempt"], spec["preference"]
    if may_borrow and borrow.read(str, "") != "TryNextFlavor":
        borrow.approximated(
            "a job takes a later flavor in which it is guaranteed before it borrows an earlier one",
            on(OF_ANY_EVICTION, fix="set it to TryNextFlavor"),
        )
    else:
        borrow.exact("a job borrows only if it has room in no flavor without that")
    if may_evict and evict.read(str, "TryNextFlavor") != "TryNextFlavor":
        why = "a job takes free room in a later flavor before it evicts"
        evict.unsupported(why, on(OF_VICTIMS, Reach.TREE))
    else:
        evict.exact("a job evicts only if it has room in no flavor without that")
    if may_borrow and may_evict and preference.read(str, "") == "PreemptionOverBorrowing":
        preference.unsupported("a job borrows rather than evict", on(OF_VICTIMS, Reach.TREE))
    else:
        preference.exact("a job borrows rather than evict")
