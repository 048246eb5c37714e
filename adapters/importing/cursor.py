"""A place in an object. It remembers what was said of it, so that the rest can be reported."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

from apportion.adapters.fields import FieldError, printable, show
from apportion.adapters.importing.bearing import EVERY_CLAIM, Bearing, nothing, on
from apportion.adapters.importing.findings import Fidelity, Finding, without_indexes
from apportion.adapters.kubernetes.decoding.conform import conform
from apportion.adapters.kubernetes.decoding.documents import refuse
from apportion.adapters.kubernetes.decoding.objects import Numeral
from apportion.adapters.policy.values import name as policy_name
from apportion.adapters.quantity import check_resource_name, parse_thousandths, to_units
from apportion.adapters.yaml_tree import LinedMapping
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import CPU, SLOTS
from apportion.spec.output.claims import Claim

_Value = TypeVar("_Value")

_MOST_AMOUNT = 2**63 - 1  # Kueue's and Kubernetes' arithmetic saturates there.

NEVER_REQUESTED = nothing("no pod can request it")
_UNKNOWN = on(EVERY_CLAIM, fix="correct the field, or remove it")


class Origin(NamedTuple):
    file: str
    subject: str


class Doubt(NamedTuple):
    """Something inexact that was said of a field."""

    cause: str  # It has no place in a file, so it is the same after an edit elsewhere.
    bearing: Bearing
    own: frozenset[str] | None  # The tenants of the field's object. None stands for all.


class Field:
    """It may be absent: then `value` is None, and so are those of the fields below it."""

    def __init__(
        self, origin: Origin, path: str, value: object, line: int | None, written: bool = True
    ) -> None:
        self.origin, self.path, self.value = origin, path, value
        self.line, self._written = line, written
        self._below: dict[str | int, Field] = {}
        self._root = self
        self._tenants: frozenset[str] | None = None
        self._said: list[tuple[Fidelity, str, Bearing | None]] = []

    def belongs_to(self, tenants: Iterable[str]) -> None:
        """Names the tenants of its whole object. Until then, it is taken to be of all."""
        self._root._tenants = frozenset(tenants)

    @property
    def given(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Field":
        if key not in self._below:
            mapping = self._mapping()
            line = mapping.lines.get(key) if isinstance(mapping, LinedMapping) else None
            path = f"{self.path}.{key}" if self.path else key
            self._below[key] = Field(
                self.origin, path, mapping.get(key), line or self.line, key in mapping
            )
            self._below[key]._root = self._root
        return self._below[key]

    def entries(self) -> dict[str, "Field"]:
        return {key: self[key] for key in self._mapping()}

    def each(self) -> list["Field"]:
        if not isinstance(self.value, list | None):
            raise self.fault(f"expected a list, not {show(self.value)}")
        for index, item in enumerate(self.value or ()):
            line = item.line if isinstance(item, LinedMapping) else self.line
            self._below.setdefault(index, Field(self.origin, f"{self.path}[{index}]", item, line))
            self._below[index]._root = self._root
        return [self._below[index] for index in range(len(self.value or ()))]

    def read(self, kind: type[_Value], default: _Value | None = None) -> _Value:
        """Without a default, the field is required."""
        if self.value is not None:
            with self.faults():
                return conform(self.value, kind, refuse)
        if default is None:
            raise self.fault("is required, but missing")
        return default

    def choice(self, *choices: str) -> str:
        """The first is the default."""
        if (word := self.read(str, "") or choices[0]) not in choices:
            raise self.fault(f"{show(word)} is not a choice here", f"use {' or '.join(choices)}")
        return word

    def name(self, default: str | None = None) -> str:
        if (word := self.read(str, default)) == default:
            return word
        with self.faults():
            if "/" in policy_name(word):
                raise FieldError("", f"{show(word)} is not a Kubernetes name")
        return word

    def thousandths(self) -> int:
        numeral = self.read(Numeral)
        with self.faults():
            return parse_thousandths(CPU, numeral)

    def amount(self, resource: str) -> int:
        """A part of a device is rounded up, as Kueue does."""
        return min(to_units(resource, self.thousandths()), _MOST_AMOUNT)

    def names_resource(self, resource: str) -> bool:
        """If a policy cannot name it, this field is reported as unsupported."""
        try:
            check_resource_name(resource, also=(SLOTS,))
        except FieldError:
            self.unsupported("a resource of this name is left out", NEVER_REQUESTED)
            return False
        return True

    def exact(self, note: str) -> None:
        """An absent field whose default is kept needs no word."""
        if self._written:
            self.exact_default(note)

    def exact_default(self, note: str) -> None:
        """It replaces what was said before."""
        self._said = [(Fidelity.EXACT, note, None)]

    def approximated(self, note: str, bearing: Bearing) -> None:
        self._add(Fidelity.APPROXIMATED, note, bearing)

    def unsupported(self, note: str, bearing: Bearing) -> None:
        self._add(Fidelity.UNSUPPORTED, note, bearing)

    def _add(self, fidelity: Fidelity, note: str, bearing: Bearing) -> None:
        """One doubt does not lift another."""
        self._said = [*(each for each in self._said if each[2]), (fidelity, note, bearing)]

    def fault(self, cause: str, fix: str = "") -> InputError:
        return FieldError(self.path, cause, fix).in_file(*self.origin, self.line)

    def findings(self) -> Iterator[Finding]:
        return (field._finding() for field in self._reported())

    def doubts(self) -> Iterator[Doubt]:
        for field in self._reported():
            place = ": ".join(filter(None, (self.origin.subject, without_indexes(field.path))))
            for fidelity, note, bearing in field._said:
                if bearing is not None:
                    cause = printable(f"{place} is {fidelity}: {note}")
                    yield Doubt(cause, bearing, self._root._tenants)

    def _reported(self) -> Iterator["Field"]:
        """What was said of a field covers all below it, unless something there was looked at."""
        if not self._said and self._written and not (self._below and self.value):
            if self.value in (None, "", [], {}):
                self.exact("it is empty, which means the default")
            else:
                self.unsupported("it is ignored", _UNKNOWN)
        if self._said:
            yield self
        if self._below and isinstance(self.value, Mapping):
            known = [key for key in self._below if isinstance(key, str) and key not in self.value]
            for key in [key for key in self.value if key not in self._below]:
                near = get_close_matches(key[:80], known, n=1)
                hint = f"; perhaps {near[0]} was meant" if near else ""
                self[key].unsupported(f"it is unknown, and ignored{hint}", _UNKNOWN)
        for field in self._below.values():
            yield from field._reported()

    def _finding(self) -> Finding:
        fidelities, notes, _ = zip(*self._said, strict=True)
        bearings = [bearing for _, _, bearing in self._said if bearing]
        claims = {claim for each in bearings for claim in each.claims}
        return Finding(
            file=self.origin.file,
            line=self.line,
            object=printable(self.origin.subject),
            field=printable(self.path),
            fidelity=max(fidelities, key=list(Fidelity).index),
            note=printable("; ".join(dict.fromkeys(notes))),
            written=self._written,
            bears_on=tuple(claim for claim in Claim if claim in claims),
            harmless_because=bearings[0].reason if bearings and not claims else None,
        )

    def _mapping(self) -> Mapping[str, object]:
        if not isinstance(self.value, Mapping | None):
            raise self.fault(f"expected a mapping, not {show(self.value)}")
        return self.value or {}

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Puts a FieldError in its place."""
        try:
            yield
        except FieldError as error:
            raise error.under(self.path).in_file(*self.origin, self.line) from None
