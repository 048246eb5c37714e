"""A workload as apportion's own CSV."""

import csv
import io
from functools import cache

from apportion.adapters.fields import FieldError, show
from apportion.adapters.quantity import LEAST_BARE_BYTES, MOST_CHARACTERS, MOST_EXPONENT, few_bytes
from apportion.adapters.workloads.cells import guard_formula, parse_name
from apportion.adapters.workloads.collector import DEFAULT_TENANT
from apportion.adapters.workloads.columns import (
    FIELDS,
    FOREVER,
    OF_A_ROLE,
    PLACEMENT,
    ROLE_OF,
    USUAL_RESOURCES,
    resource_of,
)
from apportion.adapters.workloads.placement import show_constraints
from apportion.spec.model.amounts import CPU, is_bytes
from apportion.spec.model.workload import Role, Submission, Workload

_PLAIN = Submission(name="", tenant=DEFAULT_TENANT, submit=0, duration=None, request={})
_BYTE_UNITS = (
    *(("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)),
    *(("T", 10**12), ("G", 10**9), ("M", 10**6), ("Ki", 2**10)),
)


def write_workload(workload: Workload) -> str:
    """Only the columns that some job needs. Raises InputError for what a CSV cannot say."""
    jobs = workload.jobs
    roles = [role for job in jobs for role in job.roles]
    fields = {
        column: field
        for column, field in FIELDS.items()
        if column in ("name", "duration")
        or any(getattr(job, field) != getattr(_PLAIN, field) for job in jobs)
        or (column in OF_A_ROLE and any(getattr(r, field) != getattr(_PLAIN, field) for r in roles))
    }
    of_a_role = {column: field for column, field in fields.items() if column in OF_A_ROLE}
    placement = cache(show_constraints)
    rows = []
    for job in jobs:
        try:
            row = _row(job, fields)
            rows.append(row | placement(job.constraints, job.tenant, job.class_name))
            rows += (_row(role, of_a_role) | {ROLE_OF: row["name"]} for role in job.roles)
        except FieldError as error:
            raise error.in_file(workload.source or "<workload>", f"job {show(job.name)}") from None
    asked = {resource for job in jobs for role in job.all_roles for resource in role.request}
    resources = [each for each in USUAL_RESOURCES if each in asked]
    resources += sorted(asked.difference(resources))
    placed = [column for column in PLACEMENT if any(row.get(column) for row in rows)]
    text = io.StringIO()
    columns = [*fields, *[ROLE_OF] * bool(roles), *resources, *placed]
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _row(tasks: Submission | Role, fields: dict[str, str]) -> dict[str, str]:
    row = {column: _cell(column, getattr(tasks, field)) for column, field in fields.items()}
    return row | {name: _quantity(name, amount) for name, amount in tasks.request.items()}


def _cell(column: str, value: str | int | None) -> str:
    if value is None:
        return FOREVER if column == "duration" else ""
    if not isinstance(value, str):
        return str(value).lower()
    if value != value.strip():
        raise FieldError(column, f"{show(value)} begins or ends with a space")
    try:
        return "" if column == "class" and not value else guard_formula(parse_name(value))
    except FieldError as error:
        raise error.under(column) from None


@cache
def _is_column(resource: str) -> bool:
    return resource_of(resource) == resource


def _quantity(resource: str, amount: int) -> str:
    """Exact, where spec.units rounds for the eye, and with no decimal mark that reads two ways."""
    if not _is_column(resource):
        raise FieldError("request", f"{show(resource)} cannot be the title of a column")
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else _digits(amount // 1000)
    if is_bytes(resource):
        for suffix, unit in _BYTE_UNITS:
            if amount % unit == 0 and amount < 2**63:  # Binary suffixes stop there.
                return f"{amount // unit}{suffix}"
        if amount < LEAST_BARE_BYTES:
            return few_bytes(amount)
    return _digits(amount)


def _digits(number: int) -> str:
    """Only an exponent can have given a number that is too long to be read."""
    if len(text := str(number)) <= MOST_CHARACTERS:
        return text
    zeros = min(len(text) - len(text.rstrip("0")), MOST_EXPONENT)
    return f"{text[: len(text) - zeros]}e{zeros}"
