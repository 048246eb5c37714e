"""The policy file: its keys, and how it becomes a Policy."""

import json
import os

from apportion.adapters.fields import FieldError, show
from apportion.adapters.policy import kinds, values
from apportion.adapters.policy.checks import KeyPath, faults
from apportion.adapters.policy.keys import POLICY_KEYS, VERSION
from apportion.adapters.source import Source, read_chunks, source_name, too_large
from apportion.adapters.yaml_tree import LinedMapping, only_mapping
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy

MOST_BYTES = 16 * 2**20

_READERS = kinds.readers(POLICY_KEYS)


def load_policy(source: str | os.PathLike[str]) -> Policy:
    """Reads a policy in YAML or JSON from a file, or from stdin for `-`. Raises InputError."""
    return _read(b"".join(read_chunks(source, MOST_BYTES)), source_name(source))


def read_policy_text(source: Source) -> str:
    """For a server to store. It is parsed here, so that an error names the user's file."""
    try:
        text = b"".join(read_chunks(source, MOST_BYTES)).decode()
    except UnicodeError:
        raise InputError(source_name(source), "is not valid Unicode text") from None
    parse_policy(text, source_name(source))
    return text


def parse_policy(text: str, source: str = "<policy>") -> Policy:
    """Reads a policy from text; `source` names it in errors. Raises InputError."""
    if len(text) > MOST_BYTES:
        raise too_large(source, "the policy", MOST_BYTES)
    return _read(text.encode(errors="surrogatepass"), source)


def policy_schema() -> str:
    """The policy file's JSON Schema, for editors."""
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "apportion policy",
        "description": "Who gets what on a shared cluster: pools, classes and tenants.",
        "type": "object",
        "required": ["version"],
        **kinds.properties(Policy, POLICY_KEYS),
        "definitions": kinds.DEFINITIONS,
    }
    return json.dumps(schema, indent=2) + "\n"


def _read(text: bytes, name: str) -> Policy:
    tree = only_mapping(text, name, "policy", f"start it with `version: {VERSION}`")
    try:
        _check_version(tree)
        keys = values.record(tree, _READERS)
    except FieldError as error:
        raise error.in_file(name, line=tree.line) from None
    del keys["version"]
    policy = Policy(**keys)
    for path, cause, fix in faults(policy):
        field = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
        raise FieldError(field[1:], cause, fix).in_file(name, line=_line_of(tree, path))
    return policy


def _check_version(tree: LinedMapping) -> None:
    """Checked first, as another version may have other keys."""
    if "version" not in tree:
        if "apiVersion" in tree:
            raise FieldError("", "this is a Kubernetes object, not a policy")
        values.record(tree, _READERS)  # It may only be misspelt.
        raise FieldError("version", "is required", f"add `version: {VERSION}`")
    if tree["version"] != str(VERSION):
        cause = f"{show(tree['version'])} is not a supported version"
        raise FieldError("version", cause, f"write {VERSION}", tree.lines["version"])


def _line_of(tree: LinedMapping, path: KeyPath) -> int:
    line = tree.line
    value: object = tree
    for key in path:
        if isinstance(value, LinedMapping) and isinstance(key, str):
            line, value = value.lines[key], value[key]
        elif isinstance(value, list) and isinstance(key, int):
            value = value[key]
            line = value.line if isinstance(value, LinedMapping) else line
    return line
