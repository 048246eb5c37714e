"""What `simulate` reports. These types are its JSON."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from apportion.sim.record import Attempt, JobState, PromiseRecord
from apportion.spec.model.amounts import Amounts


class Spread(Struct, frozen=True):
    """Seconds, by nearest rank. None where there is nothing to measure."""

    p50: int | None = None
    p95: int | None = None
    longest: int | None = None


class Figures(Struct, frozen=True, kw_only=True):
    """About some of the jobs: all, a tenant's, a class's, or a tenant's in one class."""

    jobs: int
    succeeded: int
    failed: int
    refused: int
    unfinished: int
    never_started: int = 0  # Of the unfinished.
    wait: Spread  # To the first start; to the end of the run, for a job that never started.
    completion: Spread  # From submission to success.
    recovery: Spread  # From the end of an attempt that was cut short to the next start.
    preemptions: int  # In tasks.
    lost_work: Mapping[str, float]  # Resource-hours; of whole CPUs, and of GiB for bytes.
    billed: Mapping[str, float]  # Resource-hours of progress: a job pays once for each second.
    share: float  # Mean dominant share.


class TenantFigures(Figures, frozen=True, kw_only=True):
    name: str
    entitlement: float  # Mean dominant share that it was due.
    classes: Mapping[str, Figures]


class Promises(Struct, frozen=True, kw_only=True):
    made: int
    kept: int
    moved: int  # Aloud, by an event with a cause, and no later than `start_by`.
    withdrawn: int  # Likewise.
    missed: int  # Its `start_by` passed with neither a start nor a word.
    open: int


class RoleReport(Struct, frozen=True, kw_only=True):
    class_name: str = field(name="class")
    tasks: int
    request: Amounts


class JobReport(Struct, frozen=True, kw_only=True):
    name: str
    tenant: str
    class_name: str = field(name="class")
    submit: int
    tasks: int
    request: Amounts
    state: JobState
    cause: str | None
    start_by: int | None  # Of its first promise.
    attempts: list[Attempt]
    promises: list[PromiseRecord] = []
    roles: list[RoleReport] = []  # Its further tasks.


class Series(Struct, frozen=True, kw_only=True):
    """Means over equal steps from 0."""

    step: int
    shares: Mapping[str, list[float]]  # By tenant.
    waiting: Mapping[str, list[float]]  # Jobs, by tenant.
    utilisation: Mapping[str, list[float]]  # By resource.


class Incident(Struct, frozen=True, kw_only=True):
    at: int
    until: int | None
    nodes: tuple[str, ...]  # Those that are lost; none for a change of policy.


class Run(Struct, frozen=True, kw_only=True):
    policy: str | None  # Its file or name.
    cluster: Literal["old", "new"] | None = None  # Where two are compared.
    scheduler: str
    seconds: int  # Simulated.
    resource: str  # The one that the headline figures speak of.
    utilisation: Mapping[str, float]
    fragmentation: float | None
    fairness_index: float | None
    long_run_fairness_index: float | None = None
    preemptions: int
    promises: Promises
    overall: Figures
    tenants: list[TenantFigures]
    classes: Mapping[str, Figures]
    nodes: Mapping[str, Amounts]
    incidents: list[Incident]
    series: Series
    jobs: list[JobReport]
    cycles: int = 0
    refused_proposals: int = 0


class Check(Struct, frozen=True, kw_only=True):
    metric: str
    subject: str  # `cluster`, a tenant, a class or both.
    before: float | None
    after: float | None
    passed: bool
    message: str


class Gate(Struct, frozen=True, kw_only=True):
    passed: bool
    checks: list[Check]
    judged: int = 0  # An index of the runs.
    against: int | None = None


class Simulation(Struct, frozen=True, kw_only=True):
    workload: str
    seed: int
    gate: Gate | None
    runs: list[Run]
    notes: tuple[str, ...] = ()


def title_of(run: Run) -> str:
    title = run.scheduler if run.policy is None else f"{run.policy} under {run.scheduler}"
    return f"{title} on the {run.cluster} cluster" if run.cluster else title
