"""What a report says besides its results: what the change does, and how to accept it."""

from msgspec.structs import replace

from apportion.sim.verification.acceptance import names_to_accept
from apportion.sim.verification.changes.describe import describe
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.verification import Verification


def summarised(
    found: Verification,
    cluster: Cluster,
    policy: Policy,
    new_policy: Policy | None = None,
    new_cluster: Cluster | None = None,
) -> Verification:
    is_change = new_policy is not None or new_cluster is not None
    changes = describe(cluster, policy, new_policy or policy, new_cluster) if is_change else None
    to_accept = names_to_accept(found.results, policy.accept if is_change else ())
    return replace(found, changes=changes, to_accept=to_accept)
