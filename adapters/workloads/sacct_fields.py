"""Times, limits and trackable resources, as Slurm's sacct prints them."""

import re
from datetime import UTC, datetime
from fractions import Fraction
from math import ceil

from msgspec import Struct

from apportion.adapters.fields import FieldError, show
from apportion.adapters.workloads.cells import parse_seconds, whole_between
from apportion.adapters.workloads.columns import GPU
from apportion.adapters.workloads.limits import MOST_SECONDS
from apportion.spec.model.amounts import CPU

COMMAND = (
    "TZ=UTC SLURM_TIME_FORMAT=standard sacct --allusers --allocations --duplicates --parsable2"
    " --starttime now-7days"
    " --format JobID,Account,QOS,Partition,Submit,Start,End,ElapsedRaw,Timelimit,State,NNodes,"
    "ReqTRES,AllocTRES"
)

_NO_TIME = ("", "unknown", "none")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_TIMESTAMP = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}")
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)([KMGTP]?)")
# These measure or price a job. They are not room that it takes.
_NOT_ROOM = ("billing", "energy", "vmem", "pages", "fs/disk", "gres/gpumem", "gres/gpuutil")

_parse_minutes = whole_between(0, MOST_SECONDS // 60)


class Tres(Struct, frozen=True):
    """What a whole job holds."""

    amounts: dict[str, int]
    nodes: int
    names_gpu_type: bool
    ignored: tuple[str, ...]


def parse_time(text: str) -> int | None:
    """Unix seconds. sacct prints no time zone, so none is applied."""
    if _TIMESTAMP.fullmatch(text):
        try:
            return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())
        except ValueError:
            raise FieldError("", f"{show(text)} is no date of the calendar") from None
    if text.lower() in _NO_TIME:
        return None
    if re.fullmatch("[0-9]{9,10}", text):  # SLURM_TIME_FORMAT=%s
        return int(text)
    cause = f"{show(text)} is not a time such as 2025-03-03T09:30:00"
    raise FieldError("", cause, "run sacct with SLURM_TIME_FORMAT=standard")


def parse_elapsed(text: str) -> int | None:
    """`[DD-[HH:]]MM:SS`. Slurm prints INVALID for a span that is negative."""
    if text in ("", "INVALID"):
        return None
    if not re.fullmatch(r"([0-9]+-)?([0-9]+:){1,2}[0-9]+", text):
        raise FieldError("", f"{show(text)} is not a time span such as 1-02:30:00")
    days, dash, clock = text.rpartition("-")
    return parse_seconds(f"{days}{dash}{'0:' * (clock.count(':') == 1)}{clock}")


def parse_limit(text: str) -> int | None:
    return None if text.lower() in _NO_LIMIT else parse_elapsed(text) or None


def parse_raw_limit(text: str) -> int | None:
    return None if text.lower() in _NO_LIMIT else _parse_minutes(text) * 60 or None


def parse_size(text: str, bare: int = 1) -> int:
    """Suffixes are powers of 1,024, for counts as for bytes. `bare` is the unit without one."""
    if (match := _SIZE.fullmatch(text)) is None:
        raise FieldError("", f"{show(text)} is not an amount such as 4 or 62.50G")
    unit: int = 1024 ** ("KMGTP".index(match[2]) + 1) if match[2] else bare
    return ceil(Fraction(match[1]) * unit)


def parse_tres(text: str) -> Tres:
    counts: dict[str, str] = {}
    for item in filter(None, text.split(",")):
        name, equals, count = item.partition("=")
        if not equals:
            raise FieldError("", f"{show(text)} is not a list such as cpu=4,mem=16G,node=1")
        counts[name] = count
    types = [name for name in counts if name.startswith("gres/gpu:")]
    by_type = sum(parse_size(counts.pop(name)) for name in types)
    amounts = {
        CPU: parse_size(counts.pop("cpu", "0")) * 1000,
        "memory": parse_size(counts.pop("mem", "0"), bare=2**20),
        # The untyped count, where a site tracks it, includes the typed ones.
        GPU: max(parse_size(counts.pop("gres/gpu", "0")), by_type),
    }
    nodes = parse_size(counts.pop("node", "0"))
    return Tres(amounts, nodes, bool(types), tuple(n for n in counts if n not in _NOT_ROOM))
