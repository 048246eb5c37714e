"""The OpenAPI document, from the table of routes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from apportion.service.server.errors import STATUS
from apportion.service.server.http.routing import JSON, Route
from apportion.service.wire.common import Problem, Reason

_ANY_ROUTE: tuple[Reason, ...] = ("invalid", "internal", "standby", "unavailable")
_WITH_A_TOKEN: tuple[Reason, ...] = ("unauthenticated", "forbidden", "request_rate", "busy")
_REFERENCE = "#/components/schemas/{name}"


def document(routes: Sequence[Route]) -> dict[str, Any]:
    kinds = list(dict.fromkeys(k for r in routes for k in (Problem, r.answer, r.body) if k))
    found, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schemas = dict(zip(kinds, found, strict=True))
    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    for route in routes:
        paths[route.path][route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "apportion", "version": version("apportion")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "browser": {"type": "http", "scheme": "basic"},
            },
        },
    }


def _operation(route: Route, schemas: dict[type, Any]) -> dict[str, Any]:
    in_path = re.findall(r"{(\w+)}", route.path)
    content = (
        {"content": {route.media_type: {"schema": schemas[route.answer]}}} if route.answer else {}
    )
    responses = {str(status): {"description": "Done.", **content} for status in route.statuses}
    refusals = [*_ANY_ROUTE, *(_WITH_A_TOKEN if route.roles else ()), *route.refusals]
    if in_path:
        refusals.append("not_found")
    if route.body:
        refusals.append("too_large")
    for status in sorted({STATUS[reason] for reason in refusals}):
        responses[str(status)] = _refusal(status, schemas[Problem])
    schemes = ["token"] * bool(route.roles) + ["browser"] * route.browser
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "description": f"For: {', '.join(route.roles) or 'anyone'}.",
        "security": [{scheme: []} for scheme in schemes],
        "parameters": [
            *(
                {"name": n, "in": "path", "required": True, "schema": {"type": "string"}}
                for n in in_path
            ),
            *map(_parameter, msgspec.structs.fields(route.query)),
        ],
        "responses": responses,
    }
    if route.body:
        required = any(field.required for field in msgspec.structs.fields(route.body))
        body = {JSON: {"schema": schemas[route.body]}}
        operation["requestBody"] = {"required": required, "content": body}
    return operation


def _parameter(field: msgspec.structs.FieldInfo) -> dict[str, Any]:
    """A query has no null: it leaves the parameter out."""
    schema = msgspec.json.schema(field.type)
    schema = next(each for each in schema.get("anyOf", [schema]) if each != {"type": "null"})
    default = {} if field.default in (None, ()) else {"default": field.default}
    return {"name": field.encode_name, "in": "query", "schema": {**schema, **default}}


def _refusal(status: int, schema: Any) -> dict[str, Any]:
    reasons = ", ".join(reason for reason, its in STATUS.items() if its == status)
    refusal = {"description": f"Refused: {reasons}.", "content": {JSON: {"schema": schema}}}
    if status in (429, 503):
        refusal["headers"] = {"Retry-After": {"required": True, "schema": {"type": "integer"}}}
    return refusal
