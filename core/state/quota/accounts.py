"""Accounts: one resource of one node or one limit. A task posts to many, all or none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE, Nodes
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, Amounts, add_to, split_pool, total
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.rules import capacity

NODE, TENANT, QUOTA, CLASS, HEADROOM = "node", "tenant", "ResourceQuota", "class", "headroom"
LOAN, PRIVATE, SHARED = "loan", "private", "shared"  # These last for one cycle.

Account = tuple[str, str, str]
"""(one of those kinds; whose; which resource)."""

Postings = Mapping[Account, int]


class Slice(NamedTuple):
    """Of what a task asks under an account's key, at most `most` beyond the first `skip`."""

    account: Account
    skip: int
    most: int


def asked(request: Amounts, key: str, pools: tuple[str, ...]) -> int:
    """What a request counts for under a policy's key, on a node that is in these pools."""
    resource, pool = split_pool(key)
    return request.get(resource, 0) if pool is None or pool in pools else 0


def _class_at(class_name: str, vertex: Tenant) -> str:
    return f"{class_name} in {vertex.name}"


def _headrooms(nodes: Nodes, policy: Policy) -> dict[tuple[str, ...], Amounts]:
    """For each set of classes with headroom, the most that all other classes may hold."""
    wanted = {name: terms.headroom for name, terms in policy.classes.items() if terms.headroom}
    ceilings: dict[tuple[str, ...], Amounts] = {}
    for classes in (each for size in range(len(wanted)) for each in combinations(wanted, size + 1)):
        ceilings[classes] = {
            key: max(0, nodes.capacity(key) - amount)
            for key, amount in total(wanted[name] for name in classes).items()
        }
    return ceilings


class Accounts:
    """The ceiling of each account, and what a task posts to them."""

    def __init__(
        self,
        nodes: Nodes,
        ceilings: Mapping[Account, int],
        headrooms: Mapping[tuple[str, ...], Amounts],
        slices: Mapping[Work, Sequence[Slice]] | None = None,
    ) -> None:
        self.nodes, self.ceilings, self.headrooms = nodes, ceilings, headrooms
        self.slices = slices or {}

    def with_further(
        self, ceilings: Postings, slices: Mapping[Work, Sequence[Slice]]
    ) -> "Accounts":
        """With accounts that last for one cycle, to which only these slices go."""
        joined = {
            w: (*self.slices.get(w, ()), *slices.get(w, ())) for w in {**self.slices, **slices}
        }
        return Accounts(self.nodes, {**self.ceilings, **ceilings}, self.headrooms, joined)

    @staticmethod
    def of(
        nodes: Nodes, tenants: TenantTree, quotas: Mapping[str, Amounts], policy: Policy
    ) -> "Accounts":
        vertices, headrooms = list(tenants.root.descendants()), _headrooms(nodes, policy)
        owners = [
            *((NODE, node.name, node.allocatable) for node in nodes.all),
            *((TENANT, vertex.name, vertex.limit) for vertex in vertices),
            *(
                (CLASS, _class_at(c, v), limit)
                for v in vertices
                for c, limit in v.terms.class_limits.items()
            ),
            *((HEADROOM, " and ".join(classes), most) for classes, most in headrooms.items()),
            *((QUOTA, name, ceilings) for name, ceilings in quotas.items()),
        ]
        ceilings = {(kind, owner, key): n for kind, owner, own in owners for key, n in own.items()}
        return Accounts(nodes, ceilings, headrooms)

    def ceiling(self, account: Account) -> int:
        return self.ceilings.get(account, 0)

    def _limits(self, work: Work) -> Iterator[tuple[str, str, Amounts]]:
        for vertex in work.tenant.path:
            if vertex.limit:
                yield TENANT, vertex.name, vertex.limit
            if limit := vertex.terms.class_limits.get(work.class_name):
                yield CLASS, _class_at(work.class_name, vertex), limit
        for classes, most in self.headrooms.items():
            if work.class_name not in classes and not work.system:
                yield HEADROOM, " and ".join(classes), most

    def limit_postings(self, work: Work, pools: tuple[str, ...]) -> dict[Account, int]:
        postings = {}
        for kind, owner, limit in self._limits(work):
            for key in limit:
                if amount := asked(work.request, key, pools):
                    postings[kind, owner, key] = amount
        for account, skip, most in self.slices.get(work, ()) if self.slices else ():
            if amount := min(most, capacity.spill(asked(work.request, account[2], pools), skip)):
                postings[account] = amount
        for quota, charge in work.task.quotas.items():
            for key, amount in charge.items():
                if amount and (QUOTA, quota, key) in self.ceilings:
                    postings[QUOTA, quota, key] = amount
        return postings

    def job_limits(self, job: Job, pools: tuple[str, ...]) -> dict[Account, int]:
        """What a whole job posts to limits, on nodes that are in these pools."""
        postings: dict[Account, int] = {}
        for role in zip(job.tasks) if self.slices else job.roles:  # Slices are cut task by task.
            add_to(postings, self.limit_postings(role[0], pools), len(role))
        return postings

    def postings(self, work: Work, node: int) -> Postings:
        if work.held is not None and node == work.node and not self.slices:
            return work.held
        postings = self.limit_postings(work, self.nodes.pools(node))
        if node != NOWHERE:
            host = self.nodes.all[node]
            for resource, amount in work.request.items():
                if resource != SLOTS or SLOTS in host.allocatable:
                    postings[NODE, host.name, resource] = amount
        return postings

    def posted_by(self, tasks: Iterable[tuple[Work, int]]) -> dict[Account, int]:
        """What tasks post together, each on its node."""
        return total(self.postings(work, node) for work, node in tasks)

    def held_by(self, works: Iterable[Work]) -> dict[Account, int]:
        """What bound tasks hold where they are."""
        return total([self.holdings(work) for work in works])

    def holdings(self, work: Work) -> Postings:
        """What a bound task posts where it is."""
        return self.postings(work, work.node) if work.held is None or self.slices else work.held

    def exceeded(self, used: Postings, postings: Postings) -> Iterator[Account]:
        """The accounts that cannot take `postings` on top of `used`."""
        for account, amount in postings.items():
            if not capacity.may_post(used.get(account, 0), amount, self.ceiling(account)):
                yield account
