"""What is known of every kind of owner, in the same terms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.kinds import owner_type
from apportion.adapters.kubernetes.decoding.objects import Metadata, Object, OwnerReference, Volume
from apportion.adapters.kubernetes.decoding.workloads import PodOwner, Template
from apportion.spec.model.constraints import Labels

_NO_LABELS: Labels = {}

_Body = TypeVar("_Body", bound=PodOwner)


class PodSet(Struct, frozen=True):
    """Pods of one role.

    Those of a `stage` are made only once others run or have ended, so they are a gang of their own.
    If they then run beside those others, the two become one gang: `joins` names the others' stage.
    """

    role: str
    count: int
    minimum: int
    is_head: bool = False
    stage: str = ""
    joins: str | None = None
    succeeded: int = 0  # As the owner's status has it.
    subgroup_size: int = 0  # Beyond its minimum, it is of use only in subgroups of so many.


class Workload(Struct, frozen=True):
    sets: tuple[PodSet, ...]
    is_gang: bool = True  # Unless an annotation says otherwise.
    is_presumed: bool = False  # It is a gang only if it could ever run whole.
    is_serial: bool = False  # Each pod is made once the last is ready, so it cannot be a gang.
    indivisible: bool = False
    minimum: int | None = None  # Where it states one for all of its sets together.
    copies: int = 1  # Each is a gang of its own.
    is_idle: bool = False  # It is suspended, or has ended.
    class_name: str = ""
    queue: str = ""
    topology_keys: tuple[str, ...] = ()

    @property
    def pods(self) -> int:
        return self.copies * sum(each.count for each in self.sets)


class Position(NamedTuple):
    """A pod's place among those of its owner."""

    role: str = ""
    rank: int | None = None  # In its pod set.
    pod_set: str = ""  # The pods to which a topology request in its template applies.
    slice_size: int | None = None  # Where such a request gives none.
    copy: str = ""
    subgroup: str = ""


class NewPod(NamedTuple):
    name: str
    template: Template
    path: str  # Of the template in its owner.
    labels: Labels = _NO_LABELS  # Those that the controller adds.
    volumes: tuple[Volume, ...] = ()  # Likewise.
    deadline: int | None = None  # Of a Job that stands between it and its owner.
    priority_label: str = ""  # In which a webhook writes its priority.


@dataclass(frozen=True)
class Owner(Generic[_Body]):
    kind: type[_Body]
    name_in: Callable[[Metadata], str | None]  # Of the owner of this kind that a pod has.
    describe: Callable[[_Body], Workload]
    locate: Callable[[_Body, Metadata], Position]
    make: Callable[[_Body], Iterable[NewPod | Object]]  # What its controller would create.
    as_of: Callable[[_Body, Metadata], _Body] = lambda body, _: body  # When it made that pod.


def reference_to(kind: type[Object], pod: Metadata) -> OwnerReference | None:
    for each in pod.owner_references:
        if owner_type(each) is kind:
            return each
    return None


def by_reference(kind: type[Object]) -> Callable[[Metadata], str | None]:
    return lambda pod: found.name if (found := reference_to(kind, pod)) else None


def number(text: str | None) -> int | None:
    """Of a label that a controller writes, and that anybody may have changed."""
    return int(text) if text and len(text) < 10 and text.isascii() and text.isdecimal() else None


def has_ended(body: Object) -> bool:
    ends = ("Complete", "Completed", "Succeeded", "Failed")
    return any(each.type in ends and each.holds for each in body.status.conditions)


def with_spec(template: Template, **fields: object) -> Template:
    return replace(template, spec=replace(template.spec, **fields))


def with_annotations(template: Template, **fields: object) -> Template:
    annotations = replace(template.metadata.annotations, **fields)
    return replace(template, metadata=replace(template.metadata, annotations=annotations))


class Needs(NamedTuple):
    """What must happen before a controller makes the pods of one role."""

    roles: frozenset[str] = frozenset()
    to_end: bool = False  # If not, they need only run.


def stages(needs: Iterable[tuple[str, Needs]]) -> Iterator[tuple[str, str | None]]:
    """The `stage` and `joins` of each role. Those that need the same are made together."""
    named: dict[Needs, str] = {}
    joined: dict[str, str] = {}  # By role, the stage of the gang that it ends up in.
    for role, need in needs:
        stage = named.setdefault(need, role) if need.roles else ""
        joins = joined.get(min(need.roles), "") if need.roles and not need.to_end else None
        joined[role] = stage if joins is None else joins
        yield stage, joins
