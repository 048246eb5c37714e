"""The values of the service's flags, checked before anything is sent."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec

from apportion.adapters.duration import parse_duration
from apportion.adapters.fields import blaming, show
from apportion.adapters.quantity import check_resource_name, parse_typed_amount
from apportion.spec.errors import InputError

_Body = TypeVar("_Body")


def pairs(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    """From `a=1,b=2`, given once or more."""
    found: dict[str, str] = {}
    for item in (item.strip() for text in texts or () for item in text.split(",")):
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise InputError("", f"{show(item)} is not KEY=VALUE", field=flag)
        if key in found:
            raise InputError("", f"{show(key)} is given twice", field=flag)
        found[key] = value
    return found


def amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    with blaming("--resources"):
        for resource in quantities:
            check_resource_name(resource)
        return {key: parse_typed_amount(key, value) for key, value in quantities.items()}


def variables(texts: Iterable[str] | None, own: Mapping[str, str]) -> dict[str, str]:
    """From `NAME=VALUE`, or a bare `NAME` for this process's value."""
    found = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if name.startswith("APPORTION_"):
            raise InputError("", f"{show(name)} is apportion's own", field="--env")
        if not name or not (equals or name in own):
            fix = "write NAME=VALUE"
            raise InputError("", f"{show(name)} is not set here", field="--env", fix=fix)
        found[name] = value if equals else own[name]
    return found


def duration(flag: str, text: str | None) -> int | None:
    with blaming(flag):
        return None if text is None else parse_duration(text)


def body(kind: type[_Body], fields: Mapping[str, object], source: str = "") -> _Body:
    """A request within the wire's limits. A field that is None keeps its default."""
    try:
        return msgspec.convert({k: v for k, v in fields.items() if v is not None}, kind)
    except msgspec.ValidationError as error:
        cause, _, field = str(error).replace("`", "").partition(" - at $.")
        raise InputError(source, f"{cause[0].lower()}{cause[1:]}", field=field) from None
    except UnicodeError:
        raise InputError(source, "the request holds text that is not valid Unicode") from None
