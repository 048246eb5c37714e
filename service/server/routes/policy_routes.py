"""The routes of the policy."""

from msgspec.structs import replace

from apportion.adapters.policy.load import parse_policy
from apportion.service.server.http.routing import ADMIN, Call, Query, Routes
from apportion.service.server.leader import policies
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.common import Ordinal
from apportion.service.wire.policy import (
    PolicyChange,
    PolicyHistory,
    PolicyVersion,
    Rollback,
    Rollout,
)
from apportion.sim.verification.fingerprints import fingerprints
from apportion.sim.verification.rollout import newly_broken
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.vocabulary import SERVE

_SPARE_SECONDS = 60  # Beyond the time limit, before the work is stopped.

routes = Routes()


class _WhichVersion(Query, frozen=True, kw_only=True):
    version: Ordinal | None = None


@routes.add("GET /v1/policy", ADMIN, PolicyVersion, query=_WhichVersion, refusals=("not_found",))
async def get_policy(call: Call) -> PolicyVersion:
    """Get a version of the policy: by default, the current one."""
    return await call.ask(lambda server: policies.find(server, call.query.version))


@routes.add("GET /v1/policy/versions", ADMIN, PolicyHistory)
async def list_policies(call: Call) -> PolicyHistory:
    """List the versions of the policy, oldest first."""
    versions = await call.ask(lambda server: list(server.versions.values()))
    return PolicyHistory(versions=tuple(sorted(versions, key=lambda each: each.version)))


@routes.add("POST /v1/policy", ADMIN, Rollout, body=PolicyChange, refusals=("conflict",))
async def apply_policy(call: Call) -> Rollout:
    """Verify a policy against the cluster as it is, and apply it unless it breaks something."""
    change: PolicyChange = call.body
    backend = call.backend
    # A large policy takes seconds to read.
    new = await backend.workers.run(_SPARE_SECONDS, parse_policy, change.text, "policy")

    def facts(server: ServerState) -> tuple[PolicyVersion, Cluster, Policy, tuple[str, ...]]:
        policies.expect_version(server, change.replaces)
        policies.check_classes(server, new)
        return (
            server.version,
            replace(server.books.cluster, observed=server.now),
            server.books.policy,
            policies.earlier_texts(server),
        )

    current, cluster, old, texts = await call.ask(facts)
    if (change.text, None) == (current.text, change.guard):
        return Rollout(applied=False, current=current)
    accepting = replace(new, accept=(*new.accept, *change.accept))
    # What the old policy accepted is spent, unless this request names it again.
    old = replace(old, accept=tuple(name for name in old.accept if name not in change.accept))
    limit = change.time_limit
    earlier = await backend.workers.run(_SPARE_SECONDS, fingerprints, texts)
    found = await backend.workers.run(
        limit + _SPARE_SECONDS, newly_broken, cluster, old, accepting, limit, SERVE, earlier
    )
    if change.dry_run or (found.verdict != "proved" and not change.force):
        return Rollout(applied=False, current=current, verification=found)

    def apply(server: ServerState) -> PolicyVersion:
        policies.expect_version(server, current.version)  # The proof is about a change from that.
        by, note = call.caller.id, change.note
        return policies.apply(server, change.text, new, by=by, note=note, guard=change.guard)

    return Rollout(applied=True, current=await call.ask(apply), verification=found)


@routes.add(
    "POST /v1/policy/rollback", ADMIN, Rollout, body=Rollback, refusals=("conflict", "not_found")
)
async def roll_back_policy(call: Call) -> Rollout:
    """Return to an earlier version at once, without verifying it."""

    def roll_back(server: ServerState) -> PolicyVersion:
        return policies.roll_back(server, call.body.to, by=call.caller.id, note=call.body.note)

    return Rollout(applied=True, current=await call.ask(roll_back))
