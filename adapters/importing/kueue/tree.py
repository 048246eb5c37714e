"""Kueue's ClusterQueues and Cohorts as a forest, and as tenants."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from apportion.adapters.importing.bearing import EVERY_CLAIM, Reach, nothing, on
from apportion.adapters.importing.catalogue import Catalogue
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.tenants import Tenants, in_cycles
from apportion.adapters.policy.checks import MOST_TENANT_DEPTH

_LINKS = {
    "ClusterQueue": {"v1alpha1": "cohort", "v1beta1": "cohort", "v1beta2": "cohortName"},
    "Cohort": {"v1alpha1": "parent", "v1beta1": "parentName", "v1beta2": "parentName"},
}


@dataclass(eq=False)
class Vertex:
    name: str  # In Kueue.
    tenant: str
    is_queue: bool
    spec: Field | None  # A cohort needs no object.
    is_stored: bool = False  # An API server has given it a uid.
    parent: "Vertex | None" = None
    children: list["Vertex"] = field(default_factory=list)
    halted: bool = False  # A cohort in a cycle.

    def subtree(self) -> list["Vertex"]:
        """Parents before their children."""
        vertices = [self]
        for vertex in vertices:
            vertices += vertex.children
        return vertices

    def covered(self) -> set[str]:
        lists = (group["coveredResources"].read(tuple[str, ...], ()) for group in self._groups())
        return {name for names in lists for name in names}

    def flavors(self) -> list[list[str]]:
        """For each resource group, in order."""
        return [[each["name"].name() for each in g["flavors"].each()] for g in self._groups()]

    def _groups(self) -> list[Field]:
        return self.spec["resourceGroups"].each() if self.spec else []

    def queues(self) -> Iterator[tuple["Vertex", Field]]:
        return ((each, each.spec) for each in self.subtree() if each.is_queue and each.spec)


def read_forest(catalogue: Catalogue, tenants: Tenants) -> list[Vertex]:
    """The roots."""
    queues = [
        Vertex(name, tenants.add(name, "queue"), True, each["spec"], each["metadata"]["uid"].given)
        for name, each in catalogue.of("ClusterQueue").items()
    ]
    cohorts = {
        name: Vertex(
            name, tenants.add(name, "cohort"), False, each["spec"], each["metadata"]["uid"].given
        )
        for name, each in catalogue.of("Cohort").items()
    }
    links = {
        each: _link(each.spec, each.is_queue) for each in (*queues, *cohorts.values()) if each.spec
    }
    parents = {each: name for each, link in links.items() if (name := link.name(""))}
    cyclic = in_cycles({each.name: name for each, name in parents.items() if not each.is_queue})
    for vertex, name in parents.items():
        if not vertex.is_queue and vertex.name in cyclic:
            vertex.halted = True
            links[vertex].approximated(
                "parents form a cycle, under which Kueue admits nothing; the tenant has no parent,"
                " and a limit of 0 pods",
                nothing("neither starts any work there"),
            )
            continue
        if name not in cohorts:
            cohorts[name] = Vertex(name, tenants.add(name, "cohort"), False, None)
        vertex.parent = cohorts[name]
        vertex.parent.children.append(vertex)
        tenants.set(vertex.tenant, parent=vertex.parent.tenant)
        links[vertex].exact(f"its parent is the tenant {vertex.parent.tenant}")
    for vertex, link in links.items():
        link.belongs_to([vertex.tenant])
        _check_depth(vertex, link)
        if vertex.is_queue and vertex not in parents:
            link.exact_default("without a cohort it cannot borrow, so its quota is also its limit")
    _report_misnamed_links(catalogue)
    return [each for each in (*queues, *cohorts.values()) if each.parent is None]


def _link(spec: Field, is_queue: bool) -> Field:
    """The field that names the parent, which has changed its own name between versions."""
    new, old = (
        spec[key] for key in (("cohortName", "cohort") if is_queue else ("parentName", "parent"))
    )
    if new.value and old.value:
        raise old.fault(f"{new.path} is given too", "keep one")
    return old if old.value else new


def _report_misnamed_links(catalogue: Catalogue) -> None:
    """It is a common slip to change `apiVersion` and keep the old name of the field."""
    for kind, names in _LINKS.items():
        for each in catalogue.of(kind).values():
            version = each["apiVersion"].read(str, "").rpartition("/")[2]
            link = _link(each["spec"], kind == "ClusterQueue")
            if link.value and version in names and link.path != f"spec.{names[version]}":
                link.approximated(
                    f"it is followed here, but {version} calls it {names[version]}, so Kubernetes"
                    " would refuse it or drop it",
                    on(EVERY_CLAIM, Reach.TREE, fix=f"write {names[version]}"),
                )


def _check_depth(vertex: Vertex, link: Field) -> None:
    """One level is kept for a LocalQueue that needs a tenant."""
    for _ in range(MOST_TENANT_DEPTH - 1):
        if vertex.parent is None:
            return
        vertex = vertex.parent
    raise link.fault(f"cohorts and queues nest deeper than {MOST_TENANT_DEPTH - 1} levels")
