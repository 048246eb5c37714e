"""Jobs, as their owners see them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from apportion.service.wire.common import MAX_TASKS, Name, Ordinal
from apportion.spec.output.plan import PendingReason, Story

JobState = Literal["pending", "running", "stopping", "succeeded", "failed", "cancelled"]
ENDED: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")
AttemptOutcome = Literal["succeeded", "failed", "evicted", "timed_out", "lost", "cancelled"]


class Submission(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The same tenant, name and content is the same job, even after it has ended.

    Other content under that name is a conflict until the job ends, and then the name's next run.
    To run the same content again, give `run`: one more than the last.
    """

    tenant: Name | None = None  # A tenant's token implies it.
    name: Name
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    environment: dict[str, str] = {}
    directory: str | None = None  # Where it runs, on the node. By default the agent chooses.
    class_name: Name | None = field(default=None, name="class")
    resources: dict[str, str | int] = {}  # Of each task, as quantities: "500m", "8Gi", 2.
    tasks: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 1
    max_runtime: Annotated[int, Meta(ge=1, le=10 * 365 * 86_400)] | None = None
    grace: Annotated[int, Meta(ge=0, le=3600)] = 30
    node_selector: dict[str, str] = {}
    repeatable: bool = True
    budget: Name | None = None  # A disruption budget of its tenant. For administrators only.
    max_unavailable: Annotated[int, Meta(ge=0, le=2**31)] = 1  # Tasks, of that budget's jobs.
    run: Ordinal | None = None


class TaskAttempt(Struct, frozen=True, kw_only=True):
    rank: int
    node: str
    exit_code: int | None = None  # Negative for a signal. None while it runs, or if it was lost.
    message: str = ""


class Attempt(Struct, frozen=True, kw_only=True):
    number: int
    fence: int
    started: str
    ended: str | None = None
    outcome: AttemptOutcome | None = None
    message: str = ""  # Why it was stopped.
    tasks: tuple[TaskAttempt, ...] = ()


class Job(Struct, frozen=True, kw_only=True):
    """`generation` rises with each change that its owner asks for: 1 submitted, 2 cancelled.

    `observed_generation` catches up once a cycle has seen it, and once its last process is gone.
    """

    name: str
    tenant: str
    run: int
    state: JobState
    attempt: int  # How many have started.
    generation: int
    observed_generation: int
    class_name: str | None = field(default=None, name="class")
    tasks: int = 1
    request: dict[str, int] = {}  # Of each task.
    submitted: str
    ended: str | None = None
    nodes: tuple[str, ...] = ()  # Of the attempt that runs, by rank.
    exit_code: int | None = None  # Once it has ended: that of the task that decided it.
    reason: PendingReason | None = None  # Why it waits, as of the last cycle that looked.
    message: str = ""  # Why it waits, stops or has failed, or that its node is silent.
    start_by: str | None = None
    attempts: tuple[Attempt, ...] = ()  # Empty in a list.
    submission: Submission | None = None  # None in a list.
    warning: str | None = None  # Only in the answer to a submission.


class JobPage(Struct, frozen=True, kw_only=True):
    """The latest run of each name, oldest first. Pass `next` as `after` for the next page."""

    jobs: tuple[Job, ...]
    next: str | None = None


class Explanation(Struct, frozen=True, kw_only=True):
    job: Job
    story: Story | None  # Of its first task, as `plan --explain` tells it. None once it has ended.


class LogChunk(Struct, frozen=True, kw_only=True):
    """A task's stdout and stderr, as one stream. `attempt` is 0 if none has started."""

    task: int
    attempt: int
    data: bytes  # Base64 in JSON.
    next_offset: int
    ended: bool  # This attempt will write no more, and `data` reaches its end.
    job_ended: bool  # No later attempt exists, or ever will.
