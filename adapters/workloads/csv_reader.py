"""apportion's own CSV, a job to a row."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from apportion.adapters.fields import FieldError, printable, show
from apportion.adapters.workloads import cells
from apportion.adapters.workloads.collector import DEFAULT_TENANT, Collector
from apportion.adapters.workloads.columns import (
    FIELDS,
    FOREVER,
    OF_A_ROLE,
    PLACEMENT,
    ROLE_OF,
    refuse_near_miss,
    resource_of,
)
from apportion.adapters.workloads.limits import MOST_FAILURES, MOST_TASKS_IN_JOB
from apportion.adapters.workloads.placement import parse_constraints
from apportion.adapters.workloads.table import Row, Table
from apportion.spec.model.workload import Role, Submission, Workload
from apportion.spec.output.units import show_names

HEADER_FIX = "begin with a header such as name,tenant,class,submit,duration,tasks,cpu,memory"

# An empty cell here is more likely a merged cell or a row of totals than a wish for the default.
_NEVER_EMPTY = ("name", "tenant", "submit", "duration")


def is_csv_header(keys: set[str]) -> bool:
    return len(keys & {*FIELDS, "cpu", "memory"}) >= 2


def read_csv(table: Table) -> Workload:
    collector = Collector(table)
    reader = _RowReader(table, _resource_columns(table, collector), collector)
    table.require(("name", "duration"), HEADER_FIX)
    for row in table.rows():
        try:
            if row.cells.get(ROLE_OF):
                collector.add_role(*reader.role(row))
            else:
                collector.add(reader.job(row), row.line)
        except FieldError as error:
            subject = f"job {show(row.cells['name'])}" if row.cells["name"] else ""
            raise error.in_file(table.source, subject, row.line) from None
    return collector.workload()


def _resource_columns(table: Table, collector: Collector) -> dict[str, str]:
    """The resource of each column that names one, by the column's key."""
    known = {"", *FIELDS, ROLE_OF, *PLACEMENT}
    others = {k: title for k, title in zip(table.keys, table.titles, strict=True) if k not in known}
    resources = {key: name for key, title in others.items() if (name := resource_of(title))}
    ignored = [title for key, title in others.items() if key not in resources]
    for title in ignored:
        try:
            refuse_near_miss(title, {*table.keys, *resources.values()})
        except FieldError as error:
            raise error.in_file(table.source, line=table.line) from None
    if ignored:
        names = show_names([printable(title[:80]) for title in ignored], most=10)
        collector.notes.append(f"ignored the column{'s' * (len(ignored) > 1)} {names}")
    return resources


def _parsers(point_is_decimal: bool) -> dict[str, Callable[[str], object]]:
    def name(text: str) -> str:
        return cells.parse_name(cells.unguard_formula(text))

    def seconds(text: str) -> int:
        return cells.parse_seconds(text, point_is_decimal)

    def period(text: str) -> int | None:
        return None if text.lower() == FOREVER else seconds(text)

    def positive_period(text: str) -> int | None:
        if (length := period(text)) == 0:
            raise FieldError("", f"{show(text)} is no time at all", "leave the cell empty for none")
        return length

    return {
        "name": name,
        "tenant": cache(name),
        "class": cache(name),
        "submit": seconds,
        "duration": cache(period),
        "tasks": cache(cells.whole_between(1, MOST_TASKS_IN_JOB)),
        "priority": cache(cells.whole_between(-(2**31), 2**31 - 1)),
        "grace": cache(seconds),
        "max_runtime": cache(positive_period),
        "checkpoint": cache(positive_period),
        "failures": cache(cells.whole_between(0, MOST_FAILURES)),
        "preemptible": cells.parse_flag,
        "repeatable": cells.parse_flag,
        "disruption_budget": cache(cells.whole_between(0, MOST_TASKS_IN_JOB)),
    }


class _RowReader:
    def __init__(self, table: Table, resources: dict[str, str], collector: Collector) -> None:
        self._point_is_decimal = table.separator == ","
        self._resources, self._collector = resources, collector
        parsers, keys = _parsers(self._point_is_decimal), table.keys
        self._columns = [(key, FIELDS[key], parsers[key]) for key in FIELDS if key in keys]
        self._is_placed = any(key in keys for key in PLACEMENT)
        self._constraints = cache(parse_constraints)
        self._requests: dict[tuple[str, ...], dict[str, int]] = {}

    def job(self, row: Row) -> Submission:
        fields: dict[str, Any] = {"tenant": DEFAULT_TENANT, "class_name": "", "submit": 0}
        for key, field, parse in self._columns:
            if row.cells[key]:
                fields[field] = row.read(key, parse)
            elif key in _NEVER_EMPTY:
                raise FieldError(key, "is empty", "fill it in, or remove the row if it is no job")
        if self._is_placed:
            placement = [row.cells.get(key, "") for key in PLACEMENT]
            owner = fields["tenant"], fields["class_name"]
            fields["constraints"] = self._constraints(*placement, *owner)
        return Submission(request=self._request(row), **fields)

    def role(self, row: Row) -> tuple[str, Role]:
        """With the name of its job. Its own name is only for the reader."""
        name = cells.unguard_formula(row.cells[ROLE_OF])
        if (job := self._collector.job(name)) is None:
            cause = f"no job above this row is named {show(name)}"
            raise FieldError(ROLE_OF, cause, "put a role below its job")
        fields: dict[str, Any] = {}
        fix = "leave the cell empty"
        for key, field, parse in self._columns:
            if not row.cells[key] or key == "name":
                continue
            if key in OF_A_ROLE:
                fields[field] = row.read(key, parse)
            elif row.read(key, parse) != getattr(job, field):
                raise FieldError(key, f"a role shares that of its job, {show(name)}", fix)
        placement = [row.cells.get(key, "") for key in PLACEMENT]
        owner = job.tenant, job.class_name
        if any(placement) and self._constraints(*placement, *owner) != job.constraints:
            cause = f"a role shares the placement of its job, {show(name)}"
            raise FieldError("", cause, f"leave {show_names(PLACEMENT, most=4)} empty")
        return name, Role(request=self._request(row), **fields)

    def _request(self, row: Row) -> dict[str, int]:
        texts = tuple(row.cells[key] for key in self._resources)
        if (request := self._requests.get(texts)) is None:
            parse = partial(cells.parse_request, point_is_decimal=self._point_is_decimal)
            amounts = {
                resource: row.read(key, partial(parse, resource))
                for key, resource in self._resources.items()
                if row.cells[key]
            }
            request = self._requests[texts] = self._collector.request(amounts)
        return request
