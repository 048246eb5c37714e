"""The summary of a cluster, and the stateless plan."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from apportion.service.wire.jobs import Job
from apportion.service.wire.nodes import NodeView


class Share(Struct, frozen=True, kw_only=True):
    """A tenant with all below it. Each parent comes just before its children."""

    tenant: str
    parent: str | None = None
    held: dict[str, int]
    guarantee: dict[str, int]
    limit: dict[str, int]
    running: int  # Jobs.
    waiting: int


class Preempted(Struct, frozen=True, kw_only=True):
    at: str
    tenant: str
    job: str
    nodes: tuple[str, ...]
    reason: str  # reclaim, priority, starvation, fair_share or drain
    for_job: str | None = field(default=None, name="for")  # As tenant/name.


class Status(Struct, frozen=True, kw_only=True):
    """For a tenant's token, `jobs`, `queue` and `preemptions` cover only its own jobs."""

    now: str
    policy_version: int
    jobs: dict[str, int]  # How many are in each state.
    capacity: dict[str, int]
    shares: tuple[Share, ...]
    queue: tuple[Job, ...]  # The first 200 that wait, by priority and then age.
    nodes: tuple[NodeView, ...]
    preemptions: tuple[Preempted, ...]  # The latest 50, newest first.


class PlanRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What `apportion plan` takes. The server's own cluster and policy play no part."""

    cluster: str | dict[str, Any]  # Kubernetes objects: a file's text, or a List.
    policy: str | dict[str, Any] | None = None
    now: Annotated[datetime, Meta(tz=True)] | None = None
    time_limit: Annotated[float, Meta(ge=0, le=30)] = 5
