"""Errors, limits and names."""

import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

DEFAULT_LISTEN = "127.0.0.1:7700"
TOKEN_VARIABLE = "APPORTION_TOKEN"

MAX_BODY = 2**20
MAX_PLAN_BODY = 32 * 2**20
MAX_LOG_CHUNK = 2**19
MAX_WAIT = 30  # Seconds for which any request may be held open.
MAX_PAGE = 1000
MAX_TASKS = 1024
MAX_SECONDS = 10 * 365 * 86_400

Name = Annotated[str, Meta(min_length=1, max_length=128)]
"""Of a job, tenant, node or class: printable, with no slash, and neither `.` nor `..`."""
Seconds = Annotated[int, Meta(ge=0, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Ordinal = Annotated[int, Meta(ge=1, le=2**31)]

Reason = Literal[
    "invalid",  # 400
    "unauthenticated",  # 401
    "forbidden",  # 403
    "not_found",  # 404
    "method_not_allowed",  # 405
    "conflict",  # 409
    "node_taken",  # 409: another agent speaks for that node. It passes if that one falls silent.
    "too_large",  # 413
    "unfit",  # 422: the job could never start.
    "max_pending",  # 429, as are the next three.
    "submit_rate",
    "request_rate",
    "busy",
    "internal",  # 500
    "standby",  # 503, as is the next.
    "unavailable",
]


class Problem(Struct, frozen=True, kw_only=True):
    """Every error. `retry_after` is also the header Retry-After."""

    reason: Reason
    message: str
    retry_after: int | None = None


class Health(Struct, frozen=True, kw_only=True):
    """The status is 200 for a leader. Any other server answers 503 with a Problem."""

    role: Literal["leader"] = "leader"


def token_file(port: int) -> Path:
    """Where a server on this machine leaves the administrator's token that it made."""
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(home) / "apportion" / f"token-{port}"
