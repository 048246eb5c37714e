"""Requests drawn from the server's own OpenAPI document get answers that the document describes.

Names come from a few that exist, so that requests reach past the first check.
"""

import json
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from support.examples import IS_LONG, repeatable
from support.service.server import Puppet, Server

POLICY = "version: 1\ntenants: {lab: {guarantee: {cpu: 1}}, ops: {}}\nclasses: {batch: {}}\n"
NODE = '{"kind": "Node", "metadata": {"name": "n"}, "status": {"allocatable": {"cpu": "1e40"}}}'
LIKELY = {
    "tenant": ["lab", "ops"],
    "name": ["a", "b", "n1"],
    "node": ["n1"],
    "subject": ["lab"],
    "instance": ["first"],
    "task": ["lab/a"],
    "class": ["batch"],
    "resources": ["cpu", "memory", "nvidia.com/gpu"],
    "cpu": ["1", "1e15"],
    "memory": ["1Gi", "7Ei"],
    "nvidia.com/gpu": ["0"],
    "data": ["aGk="],
    "text": [POLICY, POLICY.replace("cpu: 1", "cpu: 1e99")],
    "policy": [POLICY],
    "cluster": [NODE],
    "now": ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2026-03-02T12:00:00Z"],
}
AWKWARD = st.sampled_from(
    ["", "null", "..", "a/b", "\0", "\x1b[2J", "\ud800", "é" * 200, "%", "-1"]
)
JUNK = st.sampled_from([None, True, -1, 2**63, 10**30, 0.5, [], {}, [[]]]) | AWKWARD
BRIEF = {"wait": 0, "time_limit": 0.05}


def mostly(usual, rare):
    return st.integers(0, 15).flatmap(lambda n: rare if n == 7 else usual)


def texts(name):
    return mostly(st.sampled_from(LIKELY.get(name, ["x"])), AWKWARD)


def values(schema, name, components):
    if "$ref" in schema:
        schema = components[schema["$ref"].rpartition("/")[2]]
    if name in BRIEF:
        return st.just(BRIEF[name])

    def below(part, key=name):
        return mostly(values(part, key, components), JUNK)

    match schema:
        case {"enum": choices}:
            return st.sampled_from(choices)
        case {"anyOf": options}:
            return st.one_of([values(each, name, components) for each in options])
        case {"properties": parts}:
            required = {*schema.get("required", ()), *BRIEF, "tenant"}
            each = {key: below(part, key) for key, part in parts.items()}
            return st.fixed_dictionaries(
                {key: each[key] for key in each if key in required},
                optional={key: each[key] for key in each if key not in required},
            )
        case {"additionalProperties": dict(part)}:
            pairs = texts(name).flatmap(lambda key: st.tuples(st.just(key), below(part, key)))
            return st.lists(pairs, max_size=2).map(dict)
        case {"items": part}:
            return st.lists(below(part), min_size=schema.get("minItems", 0), max_size=2)
        case {"type": "integer" | "number"}:
            return st.sampled_from([schema.get("minimum", 0), 1, 2, schema.get("maximum", 2**63)])
        case {"type": "boolean"}:
            return st.booleans()
        case {"type": "null"}:
            return st.none()
    return texts(name)


@st.composite
def requests(draw, path, operation, components):
    query, body = {}, None
    for each in operation["parameters"]:
        value = draw(values(each["schema"], each["name"], components))
        if each["in"] == "path":
            path = path.replace(f"{{{each['name']}}}", quote(value, "", errors="surrogatepass"))
        elif draw(st.booleans()):
            query[each["name"]] = value
    if "requestBody" in operation:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        body = json.dumps(draw(mostly(values(schema, "", components), JUNK)))
    return f"{path}?{urlencode(query, doseq=True, errors='surrogatepass')}", body


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("fuzz"), policy=POLICY) as server:
        server.submit("a")
        Puppet(server).take("lab/a")
        yield server


@pytest.mark.search
def test_every_answer_is_one_that_the_document_describes(server):
    document = server.ok("GET", "/openapi.json")
    operations = [
        (method.upper(), path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    served = set()
    for method, path, operation in sorted(operations, key=lambda each: each[0] == "DELETE"):
        served |= fuzz(server, document, method, path, operation)
    assert {"/v1/jobs", "/v1/agent/sync", "/v1/plan", "/v1/jobs/{tenant}/{name}/explain"} <= served
    assert server.leads()
    assert "Traceback" not in server.log()
    assert server.log().replace("\n", "").isprintable()


def fuzz(server, document, method, path, operation):
    """Returns the path, if any request to it succeeded."""
    served, components = set(), document["components"]

    @repeatable(15 if IS_LONG else 5)
    @given(requests(path, operation, components["schemas"]))
    def check(request):
        answer = server.request(method, *request)
        assert answer.status < 500, (answer.body, server.log())
        if answer.status == 404 and "no such route" in answer.body["message"]:
            return  # A name was empty, or held a slash.
        if answer.status == 405 and "%2F" in request[0]:
            return
        described = operation["responses"][str(answer.status)]
        if content := described.get("content", {}).get("application/json"):
            schema = {**content["schema"], "components": components}
            Draft202012Validator(schema).validate(answer.body)
        if answer.status < 300:
            served.add(path)

    check()
    return served


@pytest.mark.parametrize(
    "route", ["GET /v1/policy?version=null", "POST /v1/jobs/x/y/cancel?run=null"]
)
def test_null_in_a_query_is_not_taken_for_the_default(server, route):
    answer = server.request(*route.split())
    assert (answer.status, answer.body["reason"]) == (400, "invalid")


def test_a_tenant_may_be_called_null(server):
    assert server.ok("GET", "/v1/jobs?tenant=null")["jobs"] == []
