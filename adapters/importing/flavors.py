"""Kueue's ResourceFlavors as pools.

Kueue charges a workload to the flavor that it picks; a policy, to the pools of the node where it
runs. The two agree where no node has two flavors of one resource.
"""

from collections.abc import Iterable, Mapping
from itertools import combinations

from apportion.adapters.fields import suggest
from apportion.adapters.importing.bearing import EVERY_CLAIM, NodeTest, nothing, on
from apportion.adapters.importing.cursor import Field
from apportion.spec.model.constraints import Labels

Place = frozenset[tuple[str, str]]
"""The labels that a node must have. So `a <= b` says that the nodes of `a` include those of `b`."""

EVERYWHERE: Place = frozenset()

NO_SUCH_FLAVOR = "no ResourceFlavor is named"


def may_overlap(one: Place, other: Place) -> bool:
    """Whether a node could have the labels of both."""
    return len(dict(one | other)) == len(one | other)


class Flavors:
    def __init__(self, objects: Mapping[str, Field]) -> None:
        self._objects = objects
        self._places: dict[str, Place] = {}
        self._pools: dict[Place, str] = {}
        for name, flavor in objects.items():
            labels = flavor["spec"]["nodeLabels"]
            place = self._places[name] = frozenset(labels.read(dict[str, str], {}).items())
            if not place:
                labels.exact_default("without labels it is every node, so its amounts name no pool")
            elif (pool := self._pools.setdefault(place, name)) == name:
                labels.exact(f"they define the pool {name}")
            else:
                labels.approximated(
                    f"the flavor {pool} has the same, so both are the pool {pool}",
                    nothing("quotas that this adds up have findings of their own"),
                )

    @property
    def pools(self) -> dict[str, Labels]:
        return {name: dict(sorted(place)) for place, name in self._pools.items()}

    def check_reference(self, name: Field, *, is_stored: bool) -> None:
        """A queue that a server stored, or that comes without any flavor, is still imported."""
        if (flavor := name.name()) in self._objects:
            return name.exact("it names a ResourceFlavor of the input")
        cause = f"{NO_SUCH_FLAVOR} {flavor}"
        fix = ", or ".join(filter(None, (suggest(flavor, self._objects), "add it to the input")))
        if self._objects and not is_stored:
            raise name.fault(cause, fix)
        return name.approximated(
            f"{cause}, so its quota is taken to be of every node, though Kueue admits nothing"
            f" to a queue whose flavor does not exist; {fix}",
            on(EVERY_CLAIM, fix=fix),
        )

    def place(self, flavor: str) -> Place:
        return self._places.get(flavor, EVERYWHERE)

    def pool(self, flavor: str) -> str:
        """A flavor of every node becomes a pool only here, once an order has to name it."""
        return self._pools.setdefault(self.place(flavor), flavor)

    def key(self, resource: str, place: Place) -> str:
        return f"{resource}@{self._pools[place]}" if place else resource

    def report_overlaps(self, rivals: Iterable[str]) -> None:
        """`rivals` are the flavors of one resource."""
        for one, other in combinations(sorted(rivals), 2):
            first, second = self.place(one), self.place(other)
            if first and second and first != second and may_overlap(first, second):
                for name, rival in ((one, other), (other, one)):
                    self._objects[name]["spec"]["nodeLabels"].approximated(
                        f"a node could also have the labels of {rival}; work there would count"
                        " under both pools, where Kueue charges one flavor",
                        on(EVERY_CLAIM, where=NodeTest(first | second)),
                    )
