"""The tenants that have jobs, as the leaves of a policy's tree."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from apportion.sim.record import Record
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant, TenantTree


@dataclass(eq=False)
class Branch:
    vertex: Tenant
    children: list["Branch"] = field(default_factory=list)
    tenant: str | None = None  # Whose jobs it holds. Only a leaf holds any.

    def walk(self) -> Iterator["Branch"]:
        """Each parent before its children."""
        yield self
        for child in self.children:
            yield from child.walk()


def reigns(record: Record, tenants: Collection[str]) -> Iterator[tuple[int, int, Branch]]:
    """For each policy that was in force: from when, until when, and the root of its tree."""
    changes = sorted(record.policies, key=lambda change: change.at)
    ends = [min(change.at, record.end) for change in changes[1:]]
    for change, until in zip(changes, [*ends, record.end], strict=True):
        if tenants and change.at < until:
            yield change.at, until, grow(change.policy, tenants)


def grow(policy: Policy, tenants: Collection[str]) -> Branch:
    tree = TenantTree(policy, ())
    root = Branch(tree.root)
    branches: dict[Tenant | None, Branch] = {tree.root: root}
    for name in tenants:
        vertex = tree.find((name, name, None))
        for step in vertex.path:
            if step not in branches:
                branches[step] = Branch(step)
                branches[step.parent].children.append(branches[step])
        # Beside its children, a tenant's own jobs count as one more child of weight 1.
        branches[vertex].children.append(Branch(Tenant(name), tenant=name))
    for branch in branches.values():
        if len(branch.children) == 1 and branch.children[0].vertex.parent is None:
            branch.tenant = branch.children.pop().tenant  # Its own jobs are all that it has.
    return root
