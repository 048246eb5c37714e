"""A caller's mistake in a type is reported at the call, and not from deep inside."""

from types import UnionType


def expect(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
