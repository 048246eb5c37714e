"""Things that only one task in a domain may have, put as anti-affinity."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import AffinityTerm, Requirement, TaskSelector

_LABEL = "$volume/{}"  # No pod's label can be spelt so.


class Exclusion(NamedTuple):
    name: str
    topology_key: str


def excluding(task: Task, exclusions: Iterable[Exclusion]) -> Task:
    """Labels are numbered, and not named for the thing, since each key costs an index of all tasks.

    Anti-affinity works both ways, so it is enough that the task with the higher number looks.
    """
    labels, terms = dict(task.labels), list(task.constraints.anti_affinity)
    for index, (name, key) in enumerate(sorted(exclusions)):
        labels[_LABEL.format(index)] = name
        for other in range(index + 1):
            rivals = TaskSelector(None, (Requirement(_LABEL.format(other), "In", (name,)),))
            terms.append(AffinityTerm(rivals, key))
    constraints = replace(task.constraints, anti_affinity=tuple(terms))
    return replace(task, labels=labels, constraints=constraints)
