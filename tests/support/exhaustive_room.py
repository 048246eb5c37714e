"""Rule 1 for the exhaustive search: whether pods fit on the nodes that they were given.

Only what a pod asks for is checked, so an account that is over blocks no one else.
"""

from dataclasses import dataclass

from support.scenario import Scenario


@dataclass(frozen=True)
class Account:
    """One resource of one node, or one limit of one tenant."""

    scenario: Scenario
    resource: str
    ceiling: int
    node: str | None = None
    tenant: str | None = None

    def charge(self, pods):
        return sum(
            self.scenario.asks(pod, self.resource)
            for pod in pods
            if (pod.node == self.node if self.node else self._is_below(pod))
        )

    def _is_below(self, pod):
        return self.tenant in self.scenario.lineage(pod.tenant)


def accounts(scenario, pods):
    """Those that the pods draw on."""
    every = [
        Account(scenario, resource, ceiling, node=node.name)
        for node in scenario.nodes
        for resource, ceiling in node.capacity.items()
    ] + [
        Account(scenario, resource, ceiling, tenant=tenant.name)
        for tenant in scenario.tenants
        for resource, ceiling in tenant.limit.items()
    ]
    return [account for account in every if account.charge(pods)]


def still_bound(scenario, gone):
    return [pod for pod in scenario.pods if pod.node and pod not in gone]


def fits(scenario, placed, gone):
    """Whether the placed pods fit beside each other and the bound pods that are not gone."""
    present = [*still_bound(scenario, gone), *placed]
    return not any(clash(pod, other) for pod in placed for other in present) and all(
        account.charge(present) <= account.ceiling for account in accounts(scenario, placed)
    )


def clash(pod, other):
    if pod is other or pod.node != other.node:
        return False
    return (
        (pod.port and other.port)
        or (pod.shuns_noise and other.noisy)
        or (pod.noisy and other.shuns_noise)
    )
