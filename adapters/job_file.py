"""A job as a YAML or JSON file."""

from collections.abc import Mapping
from typing import Any

from apportion.adapters import policy_values as values
from apportion.adapters.fields import FieldError, show
from apportion.adapters.quantity import check_resource_name, parse_amount
from apportion.adapters.source import Source, read_chunks, source_name
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError

_MOST_BYTES = 2**20
_MOST = 2**31


def _command(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        fix = "write [python, train.py], or for a shell [sh, -c, '...']"
        raise FieldError("", f"expected a list, not {show(value)}", fix)
    return values.items(values.text)(value)


def _texts(value: object) -> dict[str, str]:
    return values.entries(value, lambda _, entry: values.text(entry))


def _quantity(resource: str, value: object) -> str:
    check_resource_name(resource)
    parse_amount(resource, text := values.text(value))
    return text


KEYS: Mapping[str, values.Reader[object]] = {
    "tenant": values.text,
    "name": values.text,
    "command": _command,
    "environment": _texts,
    "directory": values.text,
    "class": values.text,
    "resources": lambda value: values.entries(value, _quantity),
    "tasks": values.integer(1, _MOST),
    "max_runtime": values.positive_duration,
    "grace": values.duration,
    "node_selector": _texts,
    "repeatable": values.boolean,
    "budget": values.text,
    "max_unavailable": values.integer(0, _MOST),
}


def load_job(source: Source) -> dict[str, Any]:
    name = source_name(source)
    documents = list(read_yaml(read_chunks(source, _MOST_BYTES), name))
    if len(documents) != 1:
        raise InputError(name, f"holds {len(documents)} documents", fix="describe one job")
    try:
        return values.record(documents[0].value, KEYS)
    except FieldError as error:
        raise error.in_file(name) from None
