"""Accounts: one resource of one node, tenant or quota. A task posts to many, all or none."""

from collections.abc import Iterable, Iterator, Mapping

from apportion.core.jobs import Work
from apportion.core.nodes import NOWHERE, Nodes
from apportion.core.tenants import TenantTree
from apportion.spec import rules
from apportion.spec.amounts import SLOTS, Amounts, split_pool, total

NODE, TENANT, QUOTA = "node", "tenant", "ResourceQuota"

Account = tuple[str, str, str]
"""(NODE, TENANT or QUOTA; whose; which resource)."""

Postings = Mapping[Account, int]


def asked(request: Amounts, key: str, pools: tuple[str, ...]) -> int:
    """What a request counts for under a policy's key, on a node that is in these pools."""
    resource, pool = split_pool(key)
    return request.get(resource, 0) if pool is None or pool in pools else 0


class Accounts:
    """The ceiling of each account, and what a task posts to them."""

    def __init__(self, nodes: Nodes, ceilings: Mapping[Account, int]) -> None:
        self.nodes, self.ceilings = nodes, ceilings

    @staticmethod
    def of(nodes: Nodes, tenants: TenantTree, quotas: Mapping[str, Amounts]) -> "Accounts":
        owners = [
            *((NODE, node.name, node.allocatable) for node in nodes.all),
            *((TENANT, vertex.name, vertex.limit) for vertex in tenants.root.descendants()),
            *((QUOTA, name, ceilings) for name, ceilings in quotas.items()),
        ]
        return Accounts(
            nodes, {(kind, owner, key): n for kind, owner, own in owners for key, n in own.items()}
        )

    def ceiling(self, account: Account) -> int:
        return self.ceilings.get(account, 0)

    def limit_postings(self, work: Work, pools: tuple[str, ...]) -> dict[Account, int]:
        postings = {}
        for vertex in work.tenant.path:
            for key in vertex.limit:
                if amount := asked(work.request, key, pools):
                    postings[TENANT, vertex.name, key] = amount
        for quota, charge in work.task.quotas.items():
            for key, amount in charge.items():
                if amount and (QUOTA, quota, key) in self.ceilings:
                    postings[QUOTA, quota, key] = amount
        return postings

    def postings(self, work: Work, node: int) -> dict[Account, int]:
        postings = self.limit_postings(work, self.nodes.pools(node))
        if node != NOWHERE:
            host = self.nodes.all[node]
            for resource, amount in work.request.items():
                if resource != SLOTS or SLOTS in host.allocatable:
                    postings[NODE, host.name, resource] = amount
        return postings

    def held_by(self, works: Iterable[Work]) -> dict[Account, int]:
        """What bound tasks hold where they are."""
        return total(self.postings(work, work.node) for work in works)

    def exceeded(self, used: Postings, postings: Postings) -> Iterator[Account]:
        """The accounts that cannot take `postings` on top of `used`."""
        for account, amount in postings.items():
            if not rules.may_post(used.get(account, 0), amount, self.ceiling(account)):
                yield account
