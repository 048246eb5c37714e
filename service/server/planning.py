"""The stateless plan. It runs in a worker's process, from the bytes of the request on."""

from collections.abc import Callable
from typing import Any

import msgspec

from apportion.adapters.kubernetes.load import cluster_from_text
from apportion.adapters.policy.load import parse_policy
from apportion.service.server.http.bodies import decode
from apportion.service.wire.status import PlanRequest
from apportion.spec.output.plan import Plan


def answer(plan: Callable[..., Plan], body: bytes) -> bytes:
    request = decode(body, PlanRequest)
    cluster = cluster_from_text(_text(request.cluster), "cluster")
    policy = None if request.policy is None else parse_policy(_text(request.policy), "policy")
    return msgspec.json.encode(
        plan(cluster, policy, now=request.now, time_limit=request.time_limit)
    )


def _text(given: str | dict[str, Any]) -> str:
    return given if isinstance(given, str) else msgspec.json.encode(given).decode()
