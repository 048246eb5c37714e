"""Lets CrossHair build the project's records.

It makes objects by `__new__` and `__init__`, which a msgspec Struct does not allow. So a record is
built by its real constructor with tracing off. That only stores the fields, which stay symbolic.
"""

from collections.abc import Callable
from functools import cache

from crosshair import NoTracing, register_patch
from msgspec import Struct


def admit_records(base: type[Struct] = Struct) -> None:
    """Covers every record that has been imported by now."""
    for record in base.__subclasses__():
        _admit(record)
        admit_records(record)


@cache  # CrossHair refuses a second patch.
def _admit(record: Callable[..., Struct]) -> None:
    def build(*args: object, **fields: object) -> Struct:
        with NoTracing():  # type: ignore[no-untyped-call]
            return record(*args, **fields)

    register_patch(record, build)
