"""Warns of what is wrong with `--policy`. It runs all the same: there may be no other."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from apportion.service.server.backend import Backend
from apportion.service.server.errors import RequestError
from apportion.service.server.leader.policies import BY_FLAG
from apportion.service.server.leader.server_state import ServerState
from apportion.service.verifier import LONGEST, Findings, findings
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_count
from apportion.spec.output.verification import CLAIMS_NOTHING
from apportion.spec.output.vocabulary import SERVE

_STEADY_SECONDS = 5  # Agents join one by one, and a verdict on the first alone would mislead.
_CALLER = "the first policy"
_log = logging.getLogger(__name__)


async def watch(backend: Backend) -> None:
    """Verifies it again whenever the nodes have changed, until it is proved or replaced."""
    seen = judged = None
    while True:
        await asyncio.sleep(_STEADY_SECONDS)
        with suppress(RequestError):  # It stands by, or the workers are taken.
            if not (facts := await backend.ask(_CALLER, _facts)):
                return
            cluster, policy = facts
            before, seen = seen, cluster.nodes
            if seen and seen == before != judged:
                found, judged = await _verify(backend, cluster, policy), seen
                _tell(found, show_count(len(seen), "node"))
                if found.is_proved:
                    return


def _facts(server: ServerState) -> tuple[Cluster, Policy] | None:
    """The policy is judged for the machines as they are built, whatever they do now."""
    if server.version.by != BY_FLAG:
        return None
    cluster = server.books.cluster_of({})
    nodes = {name: replace(node, taints=()) for name, node in cluster.nodes.items()}
    return replace(cluster, nodes=nodes, promises={}, observed=server.now), server.books.policy


async def _verify(backend: Backend, cluster: Cluster, policy: Policy) -> Findings:
    try:
        return await backend.workers.run(LONGEST, findings, cluster, None, policy, SERVE)
    except RequestError as error:
        if error.problem.reason == "busy":
            raise
        return Findings(unknown=(f"everything, as {error.problem.message}",))


def _tell(found: Findings, nodes: str) -> None:
    for verdict, results in (("refuted", found.refuted), ("undecided", found.unknown)):
        if results:
            said = " ".join(results)
            _log.warning("--policy runs, though on %s this is %s: %s", nodes, verdict, said)
    for warning in found.warnings:
        _log.warning("--policy: %s", warning)
    if found.claims_nothing:
        _log.info("--policy has nothing to prove: %s", CLAIMS_NOTHING)
    elif found.is_proved:
        _log.info("--policy is verified on %s", nodes)
