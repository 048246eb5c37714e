"""Jobs over time, for the simulator. Times are seconds from the start."""

from collections.abc import Mapping

from msgspec import Struct

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import PriorityClass
from apportion.spec.model.constraints import Constraints


class Submission(Struct, frozen=True, kw_only=True):
    """A job: a gang of equal tasks."""

    name: str  # Unique in its workload.
    tenant: str  # A tenant of the policy, or else a namespace.
    class_name: str = ""
    submit: int
    duration: int | None  # How long it really runs; None for ever.
    tasks: int = 1
    request: Amounts  # Of each task. Positive amounts only, without the `pods` slot.
    constraints: Constraints = Constraints()
    priority: int | None = None  # None leaves it to the class.
    grace: int = 30
    max_runtime: int | None = None  # What the scheduler is told.
    checkpoint: int | None = None  # How often it saves its work and reports that.
    failures: int = 0  # How many of its attempts fail, each halfway through what is left.
    preemptible: bool = True
    repeatable: bool = True


class Workload(Struct, frozen=True, kw_only=True):
    jobs: tuple[Submission, ...]
    source: str = ""
    classes: Mapping[str, PriorityClass] = {}  # Implied by the format. A cluster's own win.
    notes: tuple[str, ...] = ()  # What was skipped or approximated.
