"""What happened in one run. Every metric is worked out from this alone."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from apportion.sim.scenarios.scenario import Outage, PolicyChange
from apportion.spec.model.amounts import Amounts, add_to
from apportion.spec.model.cluster import Node
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.workload import Submission

AttemptOutcome = Literal["succeeded", "evicted", "lost", "failed", "timed_out", "running"]
JobState = Literal["succeeded", "failed", "refused", "pending", "running"]
PromiseOutcome = Literal["kept", "moved", "withdrawn", "missed", "open"]


class Attempt(Struct, kw_only=True):
    """It holds its room over [start, end), which includes its grace."""

    start: int
    end: int  # The end of the run, if it is still running.
    nodes: tuple[str, ...]  # One for each task: the job's own, then those of its roles.
    outcome: AttemptOutcome = "running"
    reason: EvictionReason | None = None
    evicted_for: str | None = None  # A job's name.
    lost: int = 0  # Its seconds that no checkpoint saved. The rest are progress.


class PromiseRecord(Struct, kw_only=True):
    """One that is moved gives way to a new one. One that outlives its `start_by` is missed."""

    made: int
    start_by: int
    outcome: PromiseOutcome = "open"
    cause: str | None = None


class JobRecord(Struct, kw_only=True):
    """It waits from its submission to its first attempt, and between attempts."""

    submission: Submission
    tenant: str  # Under the policy at its submission.
    state: JobState = "pending"
    cause: str | None = None  # Why it was refused, was given up or still waits.
    attempts: list[Attempt] = []
    promises: list[PromiseRecord] = []


class Record(Struct, kw_only=True):
    end: int
    nodes: Mapping[str, Node]  # Less what the system's own pods take.
    outages: tuple[Outage, ...]
    policies: tuple[PolicyChange, ...]  # The first is at 0. As given, also under a baseline.
    jobs: list[JobRecord]  # In order of submission; none that comes after `end`.
    cycles: int = 0
    refused_proposals: int = 0
    notes: tuple[str, ...] = ()


def held_by(job: Submission) -> Amounts:
    held = {resource: amount * job.tasks for resource, amount in job.request.items()}
    for role in job.roles:
        add_to(held, role.request, role.tasks)
    return held
