"""What every reader does with the jobs that it finds."""

from collections import Counter
from collections.abc import Mapping
from operator import attrgetter

from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.workloads.limits import MOST_TASKS, MOST_TASKS_IN_JOB
from apportion.adapters.workloads.table import Table
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import PriorityClass
from apportion.spec.model.workload import Role, Submission, Workload
from apportion.spec.output.units import show_count

DEFAULT_TENANT = "default"


class Collector:
    def __init__(self, table: Table) -> None:
        self._source = table.source
        self._jobs: dict[str, Submission] = {}
        self._lines: dict[str, int] = {}
        self._roles: dict[str, list[Role]] = {}
        self._sizes: dict[str, int] = {}  # Of the jobs that have roles.
        self._tasks = 0
        self._requests: dict[frozenset[tuple[str, int]], dict[str, int]] = {}
        self._tallies: Counter[tuple[str, str]] = Counter()
        self.notes = list(table.notes)

    def request(self, amounts: Mapping[str, int]) -> dict[str, int]:
        """The positive amounts, in a dict that equal requests share."""
        positive = {resource: amount for resource, amount in amounts.items() if amount}
        return self._requests.setdefault(frozenset(positive.items()), positive)

    def tally(self, noun: str, remark: str) -> None:
        """Count one more towards a note such as `3 pods: remark`."""
        self._tallies[noun, remark] += 1

    def add(self, job: Submission, line: int) -> None:
        if (first := self._lines.get(job.name)) is not None:
            raise FieldError("name", f"is also used on line {first}", "give each job its own")
        self._lines[job.name] = line
        self._count(job.size)
        self._jobs[job.name] = job

    def job(self, name: str) -> Submission | None:
        """Without the roles that were added to it."""
        return self._jobs.get(name)

    def add_role(self, name: str, role: Role) -> None:
        self._sizes[name] = self._sizes.get(name, self._jobs[name].size) + role.tasks
        if self._sizes[name] > MOST_TASKS_IN_JOB:
            cause = f"the job has more tasks than the limit of {MOST_TASKS_IN_JOB:,}"
            raise FieldError("tasks", cause)
        self._count(role.tasks)
        self._roles.setdefault(name, []).append(role)

    def _count(self, tasks: int) -> None:
        self._tasks += tasks
        if self._tasks > MOST_TASKS:
            raise FieldError("", f"the workload has more tasks than the limit of {MOST_TASKS:,}")

    def workload(self, priorities: Mapping[str, int] | None = None) -> Workload:
        """`priorities` are those that the format implies for its classes."""
        notes = self.notes + [
            f"{show_count(count, noun)}: {remark}"
            for (noun, remark), count in self._tallies.items()
        ]
        if not self._jobs:
            raise InputError(self._source, "; ".join(("holds no job", *notes)))
        jobs = self._jobs | {
            name: replace(self._jobs[name], roles=tuple(roles))
            for name, roles in self._roles.items()
        }
        names = {job.class_name for job in jobs.values()}
        return Workload(
            jobs=tuple(sorted(jobs.values(), key=attrgetter("submit"))),
            source=self._source,
            classes={
                name: PriorityClass(n) for name, n in (priorities or {}).items() if name in names
            },
            notes=tuple(notes),
        )
