"""The policy file: its keys, and how it becomes a Policy."""

import os
from collections.abc import Mapping
from pathlib import Path

from apportion.adapters.fields import FieldError, show
from apportion.adapters.policy import values as values
from apportion.adapters.policy.checks import KeyPath, faults
from apportion.adapters.source import Source, read_chunks, source_name, too_large
from apportion.adapters.yaml_tree import LinedMapping, only_mapping
from apportion.spec.errors import InputError
from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, TenantPolicy

VERSION = 1
MOST_BYTES = 16 * 2**20

_MOST = 2**31 - 1
_MOST_TASKS = 100_000
_Keys = Mapping[str, values.Reader[object]]

CLASS_KEYS: _Keys = {
    "priority": values.integer(-_MOST - 1, _MOST),
    "preempts": values.boolean,
    "preemptible": values.boolean,
    "opt_out": values.boolean,
    "min_runtime": values.duration,
    "max_runtime": values.positive_duration,
    "grace": values.duration,
    "yields": values.boolean,
    "term": values.positive_duration,
    "claims": values.boolean,
    "headroom": values.amounts,
    "checkpoint": values.positive_duration,
    "required_topology": values.name,
    "preferred_topology": values.name,
    "cooldown": values.duration,
    "retries": values.integer(0, _MOST),
    "retry_delay": values.duration,
    "max_retry_delay": values.duration,
    "repeatable": values.boolean,
    "reserved_pending": values.integer(0, _MOST),
}

TENANT_KEYS: _Keys = {
    "parent": values.name,
    "namespaces": values.list_of(values.namespace),
    "queues": values.list_of(values.name),
    "weight": values.weight,
    "guarantee": values.amounts,
    "limit": values.amounts,
    "borrowing_limit": values.amounts,
    "lending_limit": values.amounts,
    "classes": values.list_of(values.name),
    "class_limits": values.named(values.amounts),
    "max_pending": values.integer(0, _MOST),
    "submit_rate": values.rate(1),
    "eviction_budget": values.rate(0),
    "retry_budget": values.rate(1),
    "borrow_for": values.duration,
}

EXPECTATION_KEYS: _Keys = {
    "name": values.phrase,
    "tenant": values.name,
    "class": values.name,
    "request": values.amounts,
    "tasks": values.integer(1, _MOST_TASKS),
    "never_evicted": values.boolean,
    "at_most": values.amounts,
    "always_gets": values.amounts,
    "starts_within": values.duration,
}


def _expectation(value: object) -> Expectation:
    keys = values.record(value, EXPECTATION_KEYS)
    return Expectation(class_name=keys.pop("class", None), **keys)


POLICY_KEYS: _Keys = {
    "version": values.text,
    "aging": values.duration,
    "tick": values.positive_duration,
    "priority_scope": values.one_of("global", "tenant"),
    "victim_cost": values.one_of("tasks", "work"),
    "own_victim_weight": values.integer(1, 1000),
    "half_life": values.positive_duration,
    "borrow_for": values.duration,
    "restart_rate": values.rate(1),
    "jitter_seed": values.integer(0, _MOST),
    "refuse_unfit": values.boolean,
    "versioned": values.boolean,
    "bounded_pool": values.name,
    "pools": values.named(values.labels),
    "classes": values.named(lambda value: ClassPolicy(**values.record(value, CLASS_KEYS))),
    "tenants": values.named(lambda value: TenantPolicy(**values.record(value, TENANT_KEYS))),
    "expect": values.items(_expectation),
    "accept": values.list_of(values.phrase),
}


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
    return Path(__file__).with_name("policy.schema.json").read_text(encoding="utf-8")


def _read(text: bytes, name: str) -> Policy:
    tree = only_mapping(text, name, "policy", f"start it with `version: {VERSION}`")
    try:
        _check_version(tree)
        keys = values.record(tree, POLICY_KEYS)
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
        values.record(tree, POLICY_KEYS)  # It may only be misspelt.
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
