"""A Policy as tidy YAML, which `parse_policy` reads back as the same Policy.

Each value is written by the type of its field, so a new key needs nothing here.
"""

import sys
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from io import StringIO
from typing import Any, get_args, get_origin

import yaml
from msgspec import NODEFAULT, Struct
from msgspec.structs import FieldInfo, fields

from apportion.adapters.duration import write_duration
from apportion.adapters.policy.keys import (
    CLASS_KEYS,
    EXPECTATION_KEYS,
    POLICY_KEYS,
    TENANT_KEYS,
    VERSION,
    WINDOW_KEYS,
)
from apportion.adapters.policy.kinds import AGING, DURATION, POSITIVE_DURATION, TIME
from apportion.adapters.quantity import LEAST_BARE_BYTES, few_bytes
from apportion.adapters.tolerations import write_toleration
from apportion.spec.model.amounts import CPU, Amounts, is_bytes, split_pool
from apportion.spec.model.constraints import Toleration
from apportion.spec.model.policy import Policy, Rate
from apportion.spec.output.units import show_time

_KEYS = {**POLICY_KEYS, **CLASS_KEYS, **TENANT_KEYS, **EXPECTATION_KEYS, **WINDOW_KEYS}
_DURATIONS = {
    key for key, (kind, _) in _KEYS.items() if kind in (AGING, DURATION, POSITIVE_DURATION)
}
_TIMES = {key for key, (kind, _) in _KEYS.items() if kind is TIME}
_BYTE_UNITS = {
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
}
_LONGEST_PLAIN = 20  # Digits on either side of the point.
_LARGEST_EXPONENT = 99
_WIDEST_INLINE = 72


class _Number(str):
    """Written without quotes, and never through a float."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, _Number):
            tag = self.resolve(yaml.ScalarNode, data, (True, False))  # type: ignore[no-untyped-call]
            return yaml.ScalarNode(tag, str(data))
        if isinstance(data, str) and not data.isprintable():
            return self.represent_scalar(self.DEFAULT_SCALAR_TAG, data, style='"')
        node = super().represent_data(data)
        if isinstance(node, yaml.CollectionNode):
            entries = data.values() if isinstance(data, dict) else data
            is_flat = not any(isinstance(entry, dict | list) for entry in entries)
            node.flow_style = is_flat and len(str(data).replace("'", "")) <= _WIDEST_INLINE
        return node


def write_policy(policy: Policy) -> str:
    """Defaults are left out. Raises ValueError for a weight that no decimal gives, such as 1/3."""
    entries = {"version": VERSION, **_record(policy)}
    node = _Dumper(StringIO(), sort_keys=False).represent_data(entries)
    assert isinstance(node, yaml.MappingNode)
    node.flow_style = False
    text: str = yaml.serialize(node, Dumper=_Dumper, width=sys.maxsize)
    return text


def _record(record: Struct) -> dict[str, object]:
    return {
        field.encode_name: _written(field.encode_name, value, field.type)
        for field in fields(record)
        if (value := getattr(record, field.name)) != _default(field)
    }


def _default(field: FieldInfo) -> object:
    return field.default if field.default_factory is NODEFAULT else field.default_factory()


def _written(key: str, value: object, kind: object) -> object:
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    match value:
        case Rate():
            return f"{value.count}/{write_duration(value.per)}"
        case Toleration():
            return write_toleration(value)
        case Struct():
            return _record(value)
        case Mapping() if kind == Amounts:
            return {name: write_quantity(name, amount) for name, amount in value.items()}
        case Mapping():
            return {name: _written(key, each, get_args(kind)[1]) for name, each in value.items()}
        case tuple() if get_origin(kind) is tuple:
            return [_written(key, each, get_args(kind)[0]) for each in value]
        case Fraction():
            return _decimal(value)
        case int() if key in _DURATIONS:
            return write_duration(value)
        case int() if key in _TIMES:
            return show_time(value)
    return value


def write_quantity(key: str, amount: int) -> _Number:
    """Exact, unlike `show_quantity`."""
    resource = split_pool(key)[0]
    if resource == CPU:
        return _Number(f"{amount}m") if amount % 1000 else _decimal(Fraction(amount, 1000))
    spellings: list[str] = [_decimal(Fraction(amount))]
    if is_bytes(resource) and 0 < amount < LEAST_BARE_BYTES:
        spellings = [few_bytes(amount)]
    if is_bytes(resource) and 0 < amount < 2**63:  # A binary suffix saturates there.
        spellings += (f"{amount // n}{s}" for s, n in _BYTE_UNITS.items() if amount % n == 0)
    return _Number(min(spellings, key=len))


def _decimal(number: Fraction) -> _Number:
    places = number.denominator.bit_length()
    if (scaled := number * 10**places).denominator != 1:
        raise ValueError(f"a policy file cannot hold {number}, which is no decimal")
    digits = str(scaled).rstrip("0") or "0"
    exponent = len(str(scaled)) - len(digits) - places if number else 0
    shift = 0
    if exponent < -_LONGEST_PLAIN or len(digits) + exponent > _LONGEST_PLAIN:
        shift = exponent + max(0, min(len(digits) - _LONGEST_PLAIN, _LONGEST_PLAIN))
        shift = max(-_LARGEST_EXPONENT, min(shift, _LARGEST_EXPONENT))
    mantissa = format(Decimal(f"{digits}e{exponent - shift}"), "f")
    return _Number(f"{mantissa}e{shift}" if shift else mantissa)
