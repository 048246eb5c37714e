"""Reads the inventory and notes what was read, so that a change has only its readers read again."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.objects import Object

_Object = TypeVar("_Object", bound=Object)
_Source = TypeVar("_Source")
_Value = TypeVar("_Value")

Key = tuple[type[Object], str]
"""A kind, and the name of one object of it or else EVERY."""

EVERY = ""


class Lookup:
    """It must not outlive a change of the inventory."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._read: set[Key] = set()
        self._derived: dict[tuple[object, int], tuple[object, Any]] = {}

    def get(self, kind: type[_Object], name: str) -> _Object | None:
        self._read.add((kind, name))
        entry = self.inventory.of(kind).get(name)
        return entry.body if entry else None

    def every(self, kind: type[_Object]) -> Mapping[str, Entry[_Object]]:
        self._read.add((kind, EVERY))
        return self.inventory.of(kind)

    def derived(self, function: Callable[[_Source], _Value], source: _Source) -> _Value:
        """Works it out once, for all the pods that need it."""
        if (key := (function, id(source))) not in self._derived:
            self._derived[key] = source, function(source)  # Kept, so that its id stays its own.
        return cast(_Value, self._derived[key][1])

    def take_keys(self) -> frozenset[Key]:
        """What has been read since the last call."""
        keys, self._read = frozenset(self._read), set()
        return keys
