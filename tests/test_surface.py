"""The public names that the user docs give, line by line.

After documenting a new one: APPORTION_PIN=1 pytest tests/test_surface.py. That only adds lines.
Taking one out of surface.txt breaks somebody's program.
"""

import dataclasses
import inspect
import json
import os
import re
from functools import cache
from itertools import chain, count

import msgspec
import typer.main

from apportion import api
from apportion.adapters.importing.findings import Finding
from apportion.adapters.ledger import schema as ledger
from apportion.adapters.policy.load import policy_schema
from apportion.api import testing
from apportion.cli.app import app
from apportion.proofs.results.mutants import MutantReport
from apportion.proofs.results.report import TheoremResult
from apportion.service.audit.report import Audit
from apportion.service.server.application import ROUTES
from apportion.service.server.display.gauges import ServerMetrics
from apportion.service.server.http.openapi import document
from support.paths import ROOT

PINNED = ROOT / "tests" / "surface.txt"
OPAQUE = (api.Cluster, api.Policy)
# The pages that document each part of the surface. The rest may be named on any page.
PAGES = {
    "json plan": ("plan",),
    "json verify": ("verify",),
    "json simulate": ("simulate",),
    "json size": ("size",),
    "json audit": ("ledger",),
    "json import": ("import",),
    "json prove": ("guarantees",),
    "body": ("http", "jobs"),
    "route": ("http",),
    "policy": ("policy",),
    "python apportion.api.testing": ("testing",),
    "python": ("python", "plan", "verify", "simulate", "size", "jobs"),
}


def commands(command, words):
    yield f"command {words}"
    places = count()
    for each in command.params:
        if each.param_type_name == "argument":
            yield f"command {words} argument {next(places)}"
        elif not each.hidden:
            yield from (f"command {words} {flag}" for flag in (*each.opts, *each.secondary_opts))
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{words} {name}")


def fields(schema, root, path, seen=()):
    """Each field and choice of a JSON Schema, by its path."""
    if not isinstance(schema, dict):
        return
    if (reference := schema.get("$ref")) and reference not in seen:
        target = root
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from fields(target, root, path, (*seen, reference))
    yield from (f"{path} = {choice}" for choice in schema.get("enum", ()))
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from fields(inner, root, f"{path}.{name}", seen)
    for key, mark in (("items", "[]"), ("additionalProperties", ".*")):
        yield from fields(schema.get(key), root, path + mark, seen)
    for inner in (each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())):
        yield from fields(inner, root, path, seen)


def documents():
    kinds = {"plan": api.Plan, "plan --explain": api.Story, "verify": api.Verification}
    kinds |= {"simulate": api.Simulation, "audit": Audit, "import .findings[]": Finding}
    kinds |= {
        "prove .theorems[]": TheoremResult,
        "prove .mutants": MutantReport,
        "size": api.Sizing,
    }
    for name, kind in kinds.items():
        schema = msgspec.json.schema(kind)
        yield from fields(schema, schema, f"json {name} ")
    schema = json.loads(policy_schema())
    yield from fields(schema, schema, "policy ")
    yield from (f"ledger version {number + 1}" for number in range(ledger.VERSION))


def routes():
    """A body's fields are listed once, under the name of its schema."""
    whole = document(ROUTES)
    names = [f"#/components/schemas/{name}" for name in whole["components"]["schemas"]]
    for name, schema in whole["components"]["schemas"].items():
        yield from fields(schema, whole, f"body {name}", names)
    for path, methods in whole["paths"].items():
        for method, operation in methods.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} {p['in']} {p['name']}" for p in operation.get("parameters", ()))


def parameters(function, name):
    yield name
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        line = f"{name}({each.name})"
        yield line if each.kind is each.KEYWORD_ONLY else f"{line} at {at}"
        if each.default is not each.empty:
            yield f"{line} is optional"


def python_names(module):
    for word in module.__all__:
        thing, name = getattr(module, word), f"python {module.__name__}.{word}"
        yield name
        if inspect.isfunction(thing):
            yield from parameters(thing, name)
        elif inspect.isclass(thing) and thing not in OPAQUE:
            members = [*getattr(thing, "__struct_fields__", ()), *dir(thing)]
            members += thing.__dataclass_fields__ if dataclasses.is_dataclass(thing) else ()
            for member in set(members) - {*dir(Exception), *dir(tuple)} | {"__init__"}:
                value = getattr(thing, member, None)
                if member == "__init__" and inspect.isfunction(value):
                    yield from parameters(value, name)
                elif not member.startswith("_"):
                    is_method = inspect.isfunction(value)
                    path = f"{name}.{member}"
                    yield from parameters(value, path) if is_method else [path]


def shared_names():
    """The variables and annotations that both the code and the docs have, and the metrics."""
    pages = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    layers = ("adapters", "service", "cli")
    source = "".join(p.read_text() for layer in layers for p in (ROOT / layer).rglob("*.py"))
    names = re.findall(r'"(APPORTION_[A-Z_]+|apportion/[a-z-]+)"', source)
    yield from (f"name {name}" for name in names if name in pages)
    families = ServerMetrics().registry.collect()
    yield from (f"metric {each.name}" for each in families if each.name.startswith("apportion"))


def surface():
    parts = [commands(typer.main.get_command(app), "apportion"), documents(), routes()]
    parts += python_names(api), python_names(testing), shared_names()
    return {line for part in parts for line in part}


@cache
def words_in_code(pages):
    """What these pages set in code, or all but the developers' page if none is given."""
    paths = [ROOT / "docs" / f"{page}.md" for page in pages]
    paths = paths or {ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs/architecture.md"}
    spans = (re.findall(r"```.*?```|`[^`]+`", path.read_text(), re.DOTALL) for path in paths)
    return set(re.findall(r"[\w-]+", " ".join(chain.from_iterable(spans))))


def is_documented(line):
    """Whether the docs name each word of it, but for those that only say what the line is."""
    if line.startswith(("ledger", "name", "metric")):
        return True
    part = next((part for part in PAGES if line.startswith(part)), line.split()[0])
    rest = re.sub(
        r"^ \w+(?=\.)" if part == "body" else r"^ apportion(\.api)?", "", line[len(part) :]
    )
    rest = re.sub(r" (at \d+|is optional|argument \d+)$| (path|query)(?= )|{\w+}", "", rest)
    return set(re.findall(r"[\w-]+", rest)) <= words_in_code(PAGES.get(part, ()))


def test_nothing_public_goes_and_nothing_comes_unnoticed():
    now, pinned = surface(), set(PINNED.read_text().splitlines())
    documented = set(filter(is_documented, now))
    if os.environ.get("APPORTION_PIN"):
        pinned |= documented
        PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned)))
    assert sorted(pinned - now) == [], "these were promised"
    assert sorted(documented - pinned) == [], "the docs name these: pin them"


def test_the_page_names_every_command():
    page = (ROOT / "docs" / "compatibility.md").read_text()
    assert [name for name in typer.main.get_command(app).commands if f"`{name}`" not in page] == []
