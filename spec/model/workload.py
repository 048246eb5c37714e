"""Jobs over time, for the simulator. Times are seconds from the start."""

from collections.abc import Mapping

from msgspec import Struct

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import PriorityClass
from apportion.spec.model.constraints import Constraints


class Role(Struct, frozen=True):
    """Equal members of a job's gang. They share its constraints, and start and end with it."""

    class_name: str = ""
    tasks: int = 1
    request: Amounts = {}
    preemptible: bool = True
    max_runtime: int | None = None
    priority: int | None = None


class Submission(Struct, frozen=True, kw_only=True):
    """A job: a gang of equal tasks, and of those of its `roles`."""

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
    roles: tuple[Role, ...] = ()
    disruption_budget: int | None = None  # How many of its tasks may be evicted at a time.

    @property
    def all_roles(self) -> tuple[Role, ...]:
        """Its own tasks first."""
        own = Role(
            self.class_name,
            self.tasks,
            self.request,
            self.preemptible,
            self.max_runtime,
            self.priority,
        )
        return own, *self.roles

    @property
    def size(self) -> int:
        """How many tasks it has in all."""
        return self.tasks + sum(role.tasks for role in self.roles)

    @property
    def requests(self) -> list[Amounts]:
        """Of each task, in the order of `all_roles`."""
        return [role.request for role in self.all_roles for _ in range(role.tasks)]


class Workload(Struct, frozen=True, kw_only=True):
    jobs: tuple[Submission, ...]
    source: str = ""
    classes: Mapping[str, PriorityClass] = {}  # Implied by the format. A cluster's own win.
    notes: tuple[str, ...] = ()  # What was skipped or approximated.
