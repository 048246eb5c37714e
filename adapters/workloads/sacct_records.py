"""The lines of `sacct --parsable2` or `--parsable`, as one record for each run of a job."""

import re
from collections.abc import Iterator
from functools import cache

from msgspec import Struct

from apportion.adapters.fields import FieldError, show
from apportion.adapters.workloads import sacct_fields as fields
from apportion.adapters.workloads.cells import parse_name, parse_seconds
from apportion.adapters.workloads.collector import DEFAULT_TENANT
from apportion.adapters.workloads.table import Row, Table
from apportion.spec.errors import InputError
from apportion.spec.output.units import show_count

EXPORT_FIX = f"export with `{fields.COMMAND}`"

_NEEDED = (
    ("JobID", "JobIDRaw"),
    ("Submit",),
    ("ElapsedRaw", "Elapsed", "Start"),
    ("ElapsedRaw", "Elapsed", "End"),
    ("AllocTRES", "ReqTRES"),
)
_READ = {title.lower() for titles in _NEEDED for title in titles} | {
    *("account", "qos", "partition", "cluster", "state", "nnodes", "timelimit", "timelimitraw")
}
# sacct quotes nothing, and users write these.
_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "extra", "licenses"),
    *("submitline", "workdir", "stdin", "stdout", "stderr", "wckey"),
}
_JOB_ID = re.compile(r"[0-9]{1,10}(?:_[0-9]{1,10}|\+[0-9]{1,10}|_\[[-0-9,:%.]*\]?)?")


class Record(Struct, kw_only=True):
    line: int
    job_id: str
    cluster: str
    tenant: str
    class_name: str
    state: str
    submit: int
    start: int | None
    end: int | None
    elapsed: int | None
    limit: int | None
    nodes: int
    tres: fields.Tres
    was_allocated: bool


def read_records(table: Table) -> Iterator[Record]:
    """Steps are left out: they run inside their job's allocation."""
    keys = table.keys
    missing = [each[0] for each in _NEEDED if not any(title.lower() in keys for title in each)]
    if missing:
        cause = f"sacct's output has no column {' and no '.join(dict.fromkeys(missing))}"
        raise table.fault(cause, EXPORT_FIX)
    id_key = "jobid" if "jobid" in keys else "jobidraw"
    reader = _RecordReader(id_key)
    # Other separators come from --delimiter, or from a spreadsheet, which quotes.
    for row in _unquoted_rows(table) if table.separator == "|" else table.rows():
        job_id = row.cells[id_key]
        if "." in job_id.partition("[")[0]:
            continue
        try:
            yield reader.record(row)
        except FieldError as error:
            raise error.in_file(table.source, f"job {show(job_id)}", row.line) from None


def _unquoted_rows(table: Table) -> Iterator[Row]:
    keys = table.keys
    free = [index for index, key in enumerate(keys) if key in _FREE_TEXT]
    # Cells before the first free text count from the left, and those after the last from the right.
    can_realign = bool(free) and _READ.isdisjoint(keys[free[0] : free[-1]])
    for line, text in enumerate(table.body.split("\n"), table.line + 1):
        cells = [cell.strip() for cell in text.split("|")]
        if not any(cells) or cells == table.titles:
            continue
        if len(cells) > len(keys) and can_realign:
            del cells[free[0] : free[0] + len(cells) - len(keys)]
        if len(cells) != len(keys):
            cause = f"the line has {show_count(len(cells), 'field')}, but the header {len(keys)}"
            raise InputError(table.source, cause, line=line, fix=EXPORT_FIX)
        yield Row(line, dict(zip(keys, cells, strict=True)))


class _RecordReader:
    def __init__(self, id_key: str) -> None:
        self._id_key = id_key
        self._name, self._tres = cache(parse_name), cache(fields.parse_tres)
        self._size, self._elapsed = cache(fields.parse_size), cache(fields.parse_elapsed)
        self._limit, self._raw_limit = cache(fields.parse_limit), cache(fields.parse_raw_limit)

    def record(self, row: Row) -> Record:
        cell = row.cells.get
        if not _JOB_ID.fullmatch(job_id := row.cells[self._id_key]):
            raise FieldError(self._id_key, "is not a job ID such as 12, 12_3 or 12+0", EXPORT_FIX)
        if (submit := row.read("submit", fields.parse_time)) is None:
            raise FieldError("submit", f"{show(cell('submit'))} is not a time")
        tres = row.read("alloctres" if cell("alloctres") else "reqtres", self._tres)
        class_key = "qos" if cell("qos") else "partition"
        return Record(
            line=row.line,
            job_id=job_id,
            cluster=cell("cluster", ""),
            tenant=row.read("account", self._name) if cell("account") else DEFAULT_TENANT,
            class_name=row.read(class_key, self._name) if cell(class_key) else "",
            state=cell("state", "").partition(" ")[0],  # As in `CANCELLED by 1000`.
            submit=submit,
            start=row.read("start", fields.parse_time),
            end=row.read("end", fields.parse_time),
            elapsed=row.read("elapsedraw", parse_seconds)
            if cell("elapsedraw")
            else row.read("elapsed", self._elapsed),
            limit=row.read("timelimit", self._limit) or row.read("timelimitraw", self._raw_limit),
            nodes=tres.nodes or (row.read("nnodes", self._size) if cell("nnodes") else 0) or 1,
            tres=tres,
            was_allocated=bool(cell("alloctres")),
        )
