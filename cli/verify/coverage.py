"""The tasks for which each proved guarantee holds, as the rows of a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.output.units import show_amount, show_amounts, show_count, show_names
from apportion.spec.output.verification import Coverage, Result, name_of


class Row(NamedTuple):
    who: str
    largest_task: str
    beside: str
    classes: str
    conditions: str


def coverage_rows(results: Iterable[Result], most_names: int) -> list[Row]:
    """Equal rows are one. The narrowest come first, since only so many are shown."""
    names: dict[Row, dict[str, None]] = defaultdict(dict)
    order: dict[Row, tuple[bool, bool, int]] = {}
    for result in results:
        who = _who(result)
        for each in result.covers:
            resource, pool = split_pool(each.key)
            is_sized = is_device(resource) or each.task_size > 1
            row = Row(
                "",
                show_amount(resource, each.task_size)
                if is_sized
                else f"what fits the free {resource}",
                show_amounts(each.beside) if each.beside else "",
                ", ".join(name or "(none)" for name in each.classes),
                "; ".join(_conditions(each)),
            )
            names[row][f"{who}@{pool}" if pool else who] = None
            order[row] = not row.conditions, bool(each.beside), each.task_size
    return [
        row._replace(who=show_names(list(names[row]), most_names))
        for row in sorted(names, key=order.__getitem__)
    ]


def provisos(results: Iterable[Result], most_names: int) -> list[str]:
    """What their messages say besides the table, which has their first clause for each amount."""
    covered = [each for each in results if each.covers]
    names = defaultdict(list)
    for result in covered:
        for clause in result.message.split("; ")[len(result.covers) :]:
            names[clause].append(_who(result))
    return [
        f"For {'all' if len(own) == len(covered) > 1 else show_names(own, most_names)}: {clause}."
        for clause, own in names.items()
    ]


def _who(result: Result) -> str:
    return name_of(result) if result.property == "expect" else result.subject


def _conditions(coverage: Coverage) -> Iterator[str]:
    if not coverage.classes:
        yield "several classes together"
    if not coverage.gangs:
        yield "no gangs"
    if coverage.most_tasks is not None:
        yield f"at most {show_count(coverage.most_tasks, 'task')}"
    if coverage.tolerates:
        yield f"tolerates {', '.join(coverage.tolerates)}"
