"""Things that only one party in a domain may have, put as anti-affinity."""

from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from msgspec.structs import replace

from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import AffinityTerm, Requirement, TaskSelector

_INDEXES = 16
_SEVERAL = "*"


class Exclusion(NamedTuple):
    name: str
    topology_key: str
    party: int | None = None  # Tasks of one party may share it. With None, a task shares with none.


def excluding(task: Task, exclusions: Iterable[Exclusion]) -> Task:
    """A task gets a label for each thing, which no pod can have, and shuns others with that label.

    Tasks are looked up by a selector's `In`, whose key costs an index of all tasks. So those keys
    are few, and things are spread over them.
    """
    labels, terms = dict(task.labels), list(task.constraints.anti_affinity)
    for name, key, party in sorted(exclusions, key=lambda each: each.name):
        index, label = f"$volumes/{crc32(name.encode()) % _INDEXES}", f"$volume/{name}"
        labels[index], labels[label] = _SEVERAL if index in labels else name, ""
        holders = (Requirement(index, "In", (name, _SEVERAL)), Requirement(label, "Exists"))
        if party is None:
            terms.append(AffinityTerm(TaskSelector(None, holders), key))
            continue
        # Of two parties, one has a bit that the other lacks, and anti-affinity works both ways.
        for bit in (f"$party/{n}/{name}" for n in range(party.bit_length()) if party >> n & 1):
            labels[bit] = ""
            others = TaskSelector(None, (*holders, Requirement(bit, "DoesNotExist")))
            terms.append(AffinityTerm(others, key))
    constraints = replace(task.constraints, anti_affinity=tuple(terms))
    return replace(task, labels=labels, constraints=constraints)
