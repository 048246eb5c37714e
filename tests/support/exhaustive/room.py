"""Rule 1 for the exhaustive search: whether pods fit on the nodes that they were given.

Only what a pod asks for is checked, so an account that is over blocks no one else.
"""

from dataclasses import dataclass
from functools import lru_cache

from support.exhaustive.loans import frozen
from support.exhaustive.order import waiting_jobs
from support.scenario import Scenario


@dataclass(frozen=True)
class Account:
    """One resource of one node, or one limit of one tenant."""

    scenario: Scenario
    resource: str
    ceiling: int
    node: str | None = None
    tenant: str | None = None
    alone: bool = False  # Whether it leaves out the tenants below.

    def charge(self, pods):
        return sum(
            self.scenario.asks(pod, self.resource)
            for pod in pods
            if (pod.node == self.node if self.node else self._is_below(pod))
        )

    def _is_below(self, pod):
        return self.tenant in ([pod.tenant] if self.alone else self.scenario.lineage(pod.tenant))


def accounts(scenario, pods):
    """Those that the pods draw on."""
    return [account for account in _every_account(scenario) if account.charge(pods)]


@lru_cache(maxsize=8)
def _every_account(scenario):
    nodes = [
        Account(scenario, resource, ceiling, node=node.name)
        for node in scenario.nodes
        for resource, ceiling in node.capacity.items()
    ]
    limits = [
        Account(scenario, resource, ceiling, tenant=tenant.name)
        for tenant in scenario.tenants
        for resource, ceiling in tenant.limit.items()
    ]
    waiting = [
        job for job in waiting_jobs(scenario) if _lacks_only_room(scenario, limits, job.pods)
    ]
    freezes = [
        Account(scenario, resource, ceiling, tenant=tenant, alone=True)
        for (tenant, resource), ceiling in frozen(scenario, waiting).items()
    ]
    return nodes + limits + freezes


def _lacks_only_room(scenario, limits, pods):
    """Its limits allow it, the cluster could hold it, and some node could hold each pod."""

    def could_hold(node, pod):
        return pod.tier in (None, node.tier) and pod.gpus <= node.gpus and pod.cpus <= node.cpus

    return (
        all(
            limit.charge([*scenario.running, *pods]) <= limit.ceiling
            for limit in limits
            if limit.charge(pods)
        )
        and scenario.use(pods) <= scenario.total
        and all(any(could_hold(node, pod) for node in scenario.nodes) for pod in pods)
    )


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
