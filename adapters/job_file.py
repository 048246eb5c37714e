"""A job as a YAML or JSON file."""

from collections.abc import Mapping
from typing import Any

from apportion.adapters.fields import FieldError, show
from apportion.adapters.policy import values as values
from apportion.adapters.quantity import check_resource_name, parse_typed_amount
from apportion.adapters.source import Source, read_chunks, source_name
from apportion.adapters.yaml_tree import only_mapping

MOST_BYTES = 2**20
_MOST = 2**31


def _command(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        fix = "write [python, train.py], or for a shell [sh, -c, '...']"
        raise FieldError("", f"expected a list, not {show(value)}", fix)
    return values.items(values.text)(value)


def _texts(value: object) -> dict[str, str]:
    return values.entries(value, lambda _, entry: values.text(entry))


def _directory(value: object) -> str:
    if (path := values.text(value)).startswith(("~", "$")):
        raise FieldError("", f"{show(path)} needs a shell to expand it", "write the path in full")
    return path


def _quantity(resource: str, value: object) -> str:
    check_resource_name(resource)
    parse_typed_amount(resource, text := values.numeral(value))
    return text


KEYS: Mapping[str, values.Reader[object]] = {
    "tenant": values.text,
    "name": values.text,
    "command": _command,
    "environment": _texts,
    "directory": _directory,
    "class": values.text,
    "resources": lambda value: values.entries(value, _quantity),
    "tasks": values.integer(1, _MOST),
    "max_runtime": values.positive_duration,
    "grace": values.duration,
    "node_selector": values.labels,
    "repeatable": values.boolean,
    "budget": values.text,
    "max_unavailable": values.integer(0, _MOST),
}


def load_job(source: Source) -> dict[str, Any]:
    name = source_name(source)
    text = b"".join(read_chunks(source, MOST_BYTES))
    tree = only_mapping(text, name, "job", "give it a `name` and a `command`")
    try:
        if "apiVersion" in tree:
            raise FieldError("", "this is a Kubernetes object, not a job of apportion's")
        return values.record(tree, KEYS)
    except FieldError as error:
        raise error.in_file(name) from None
