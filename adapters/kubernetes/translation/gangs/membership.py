"""What one pod's markers and owners say of it, before it is seen beside the other members."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.annotations import KEY_OF
from apportion.spec.model.constraints import Together

_Value = TypeVar("_Value")

_POSITIVE = re.compile(r"[1-9][0-9]{0,8}")
_LONGEST_NAME = 253


class SubgroupRule(NamedTuple):
    name: str
    size: int
    needed: int = 0  # The subgroups without which the gang does not start.


class Shape(Struct, frozen=True, cache_hash=True):
    """What a gang needs, before those of its members that have succeeded are counted."""

    minimum: int
    roles: tuple[tuple[str, int], ...] = ()
    indivisible: bool = False
    subgroups: tuple[SubgroupRule, ...] = ()
    succeeded: tuple[tuple[str, int], ...] = ()  # By role, as the owner's status has it.
    is_presumed: bool = False  # It is a gang only if it could ever run whole.


class Membership(Struct, frozen=True, kw_only=True):
    group: str = ""  # namespace/name. Each of its stages is a gang.
    is_gang: bool = False
    shape: Shape | None = None  # Of its stage, if this pod tells.
    stage: str = ""
    joins: str | None = None  # The stage with which its own becomes one gang, once both run.
    follows: bool = False  # Its stage is of no use until the first one runs.
    role: str = ""
    role_minimum: int = 0  # Where its shape does not list its role.
    subgroup: tuple[str, str] | None = None  # The name of a SubgroupRule, and its own if known.
    together: tuple[Together, ...] = ()
    class_name: str = ""
    queue: str = ""
    opts_out: bool | None = None
    unsupported: tuple[str, ...] = ()


def faulted(member: Membership, error: FieldError) -> Membership:
    fault = f"{error}; {error.fix}" if error.fix else str(error)
    return replace(member, unsupported=(*member.unsupported, fault))


def with_topology(member: Membership, entries: Iterable[Together]) -> Membership:
    """A fault in them keeps a pod from starting. One that runs keeps its gang and its class."""
    try:
        more = tuple(entries)
    except FieldError as error:
        return faulted(member, error)
    return replace(member, together=_distinct(member.together + more)) if more else member


def _distinct(entries: Iterable[Together]) -> tuple[Together, ...]:
    """Given from the widest group down: a narrower one need not repeat what that requires."""
    kept, required = [], defaultdict[str, list[str]](list)
    for each in dict.fromkeys(entries):
        if not any(f"{each.group}/".startswith(f"{group}/") for group in required[each.key]):
            kept.append(each)
            required[each.key] += [each.group] * each.required
    return tuple(kept)


def annotation_field(attribute: str) -> str:
    return f"metadata.annotations.{KEY_OF[attribute]}"


def positive(text: str, field: str) -> int:
    if not _POSITIVE.fullmatch(text):
        raise FieldError(field, f"{show(text)} is not a positive whole number")
    return int(text)


def checked_name(text: str, field: str) -> str:
    """An annotation can be long enough to fill the scheduler's stored state."""
    if len(text) > _LONGEST_NAME or not text.isprintable():
        raise FieldError(field, f"{show(text)} is not a name")
    return text


def parsed(text: str, wanted: type[_Value], field: str) -> _Value:
    try:
        return msgspec.json.decode(text, type=wanted, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FieldError(field, f"{show(text)} cannot be read: {str(error)[:200]}") from None
