"""Tokens, limits, bad input and the OpenAPI document."""

import base64
import json
import os
import re
import ssl
import subprocess
import sys
from http.client import HTTPSConnection

import jsonschema
import msgspec
import pytest

from apportion import api
from apportion.service.server.application import ROUTES
from apportion.service.server.errors import STATUS
from apportion.service.wire.common import MAX_BODY
from support.paths import ROOT
from support.service.server import TOKEN, Puppet, Server, submission
from support.waiting import PATIENCE, until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running
        assert "Traceback" not in running.log()


def filled(route):
    return re.sub(r"{\w+}", "x", route.path)


def test_each_route_takes_only_its_roles(server):
    tokens = {role: server.new_token(role, "x") for role in ("tenant", "agent")}
    for route in ROUTES:
        statuses = {server.request(route.method, filled(route), token=t).status for t in ("", "no")}
        assert statuses <= {401, 429} if route.roles else route.path == "/healthz"
        for role, token in tokens.items():
            status = server.request(route.method, filled(route), token=token).status
            assert (status == 403) == bool(route.roles and role not in route.roles), route.path
    for_tenants = {
        route.path.split("/")[2]
        for route in ROUTES
        if "tenant" in route.roles and route.method != "GET"
    }
    assert for_tenants == {"jobs", "plan"}


def test_a_tenant_and_an_agent_keep_to_their_own(server):
    made = server.ok("POST", "/v1/tokens", {"role": "tenant", "subject": "mine"})
    token = made["secret"]
    server.submit("theirs", "other")
    assert server.ok("POST", "/v1/jobs", submission("a", None), token=token)["tenant"] == "mine"
    assert [job["name"] for job in server.ok("GET", "/v1/jobs", token=token)["jobs"]] == ["a"]
    assert [job["name"] for job in server.ok("GET", "/v1/status", token=token)["queue"]] == ["a"]
    refused = [
        ("POST", "/v1/jobs", submission("b", "other")),
        ("POST", "/v1/jobs", submission("b", "mine", budget="shield")),
        ("GET", "/v1/jobs?tenant=other"),
        ("POST", "/v1/jobs/other/theirs/cancel"),
        *(
            ("GET", f"/v1/jobs/other/{end}")
            for end in ("theirs", "none", "theirs/logs", "theirs/explain")
        ),
    ]
    assert {server.request(*each, token=token).status for each in refused} == {403}

    agent = server.new_token("agent", "n7")
    upload = {"node": "n8", "task": "mine/a", "fence": 1, "offset": 0, "data": ""}
    assert server.request("POST", "/v1/agent/logs", upload, token=agent).status == 403
    sync = Puppet(server, "n8").message()
    assert server.request("POST", "/v1/agent/sync", sync, token=agent).status == 403

    assert token not in json.dumps(server.ok("GET", "/v1/tokens"))
    server.ok("DELETE", f"/v1/tokens/{made['id']}")
    until(lambda: server.request("GET", "/v1/jobs", token=token).status == 401, "a refusal")


def test_only_the_page_takes_a_browsers_password(server):
    basic = {"Authorization": "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()}
    assert "<html" in server.ok("GET", "/", token="", headers=basic)

    def challenge(path, headers):
        return server.request("GET", path, token="", headers=headers).headers["WWW-Authenticate"]

    assert until(lambda: challenge("/", {})).startswith("Basic")
    assert until(lambda: challenge("/v1/status", basic)).startswith("Bearer")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"{", "truncated"),
        (b'{"name": "\xff"}', "not valid"),
        (b'{"name": "\\ud800"}', "not valid"),
        (b'{"environment": ' + b"[" * 100_000, "nested more than 64"),
        (submission("a", colour="red"), "unknown field `colour`"),
        (submission("a", None), "must name one"),
        (submission("a/b"), "not a name"),
        (submission("a\x1b"), "not a name"),
        (submission("a", ".."), "not a name"),
        (submission("a", command=["a\0"]), "NUL"),
        (submission("a", environment={"A=B": ""}), "variable's name"),
        (submission("a", class_name="none"), "no class 'none'"),
        (submission("a", resources={"memory": "16GB"}), "16Gi"),
        (submission("a", resources={"memory": "512m"}), "write 512Mi"),
        (submission("a", resources={"memory": 512}), "add its unit"),
        (submission("a", resources={"cpu": "2Gi"}), "write cores"),
        (submission("a", resources={"gpu": 1}), "nvidia.com/gpu"),
        (submission("a", resources={"cpu": -1}), "negative"),
        (submission("a", resources={"cpu": "1e90"}), "more than any node"),
        (submission("a", tasks=10**6), "<= 1024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_job_is_refused_in_words(server, body, said):
    answer = server.request("POST", "/v1/jobs", body)
    assert (answer.status, answer.body["reason"]) == (400, "invalid")
    assert said in answer.body["message"]


def test_other_bad_requests_have_the_same_shape(server):
    assert server.submit("brackets", command=['\\"[{' * 100])["state"] == "pending"
    chunks = iter([b" " * MAX_BODY, b" "])
    answers = [
        server.request("POST", "/v1/jobs", headers={"Content-Length": MAX_BODY + 1}),
        server.request("POST", "/v1/jobs", chunks),
        server.request("PUT", "/v1/jobs"),
        server.request("GET", "/v2"),
        *(server.request("GET", f"/v1/jobs?{q}") for q in ("limit=0", "typo=1", "node=a&node=b")),
        server.request("GET", "/v1/jobs/lab/brackets?wait=nan"),
    ]
    assert [answer.status for answer in answers] == [413, 413, 405, 404, 400, 400, 400, 400]
    assert all(STATUS[answer.body["reason"]] == answer.status for answer in answers)


def test_plan_answers_as_the_command_does(server):
    folder = ROOT / "examples" / "inference-preempts-training"
    cluster, policy = folder / "cluster.yaml", folder / "policy.yaml"
    body = {"cluster": cluster.read_text(), "policy": policy.read_text()}
    served = server.ok("POST", "/v1/plan", body)
    local = api.plan(api.load_cluster([cluster]), api.load_policy(policy))
    for part in ("placements", "preemptions", "pending"):
        assert served[part] == json.loads(msgspec.json.encode(getattr(local, part)))
    assert served["preemptions"]

    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}
    listed = {"cluster": {"kind": "List", "items": [node]}, "policy": {"version": 1}}
    assert server.ok("POST", "/v1/plan", listed)["summary"]["nodes"] == 1
    refused = server.request("POST", "/v1/plan", {**body, "policy": "version: 1\nagin: 1m"})
    assert refused.status == 400
    assert "policy:2: agin" in refused.body["message"]


def test_every_answer_is_as_the_openapi_document_says(serve):
    server = serve()
    document, called = server.ok("GET", "/openapi.json"), set()
    plain = server.request

    def check(value, content):
        (schema,) = (each["schema"] for each in content.values())
        jsonschema.validate(value, {**schema, "components": document["components"]})

    def request(method, path, body=None, **more):
        answer = plain(method, path, body, **more)
        bare = path.partition("?")[0]
        (template,) = (
            t for t in document["paths"] if re.fullmatch(re.sub(r"{\w+}", "[^/]+", t), bare)
        )
        operation = document["paths"][template][method.lower()]
        if content := operation["responses"][str(answer.status)].get("content"):
            assert list(content) == [answer.headers["Content-Type"]]
            check(answer.body, content)
        if body and answer.status < 300:
            check(body, operation["requestBody"]["content"])
        called.add((method, template))
        return answer

    server.request = request
    agent = Puppet(server)
    server.submit("a")
    fence = agent.take("lab/a")["fence"]
    upload = {"node": "n1", "task": "lab/a", "fence": fence, "offset": 0, "data": "eA=="}
    server.ok("POST", "/v1/agent/logs", upload)
    server.ok(
        "POST", "/v1/plan", {"cluster": (ROOT / "examples/gpu-rush/cluster.yaml").read_text()}
    )
    server.ok("POST", "/v1/policy", {"text": "version: 1\ntick: 5s"})
    token = server.ok("POST", "/v1/tokens", {"role": "admin"})["id"]
    for route in ROUTES:
        path = route.path.replace("nodes/{name}", "nodes/n1").format(
            tenant="lab", name="a", id=token
        )
        request(route.method, path)
        request(route.method, filled(route), token="")
    assert called == {
        (method.upper(), t) for t, each in document["paths"].items() for method in each
    }


def test_the_manual_names_every_route_and_reason():
    manual = (ROOT / "docs" / "http.md").read_text()
    words = [*(f"`{route.method} {route.path}`" for route in ROUTES), *(f"`{r}`" for r in STATUS)]
    assert [word for word in words if word not in manual] == []


def test_a_token_that_asks_too_fast_slows_no_other(serve):
    server = serve("--rate", "1")
    other = server.new_token("tenant", "lab")
    answer = until(lambda: (a := server.request("GET", "/v1/jobs")).status == 429 and a)
    assert (answer.body["reason"], answer.headers["Retry-After"]) == ("request_rate", "1")
    assert server.request("GET", "/v1/jobs", token=other).status == 200


def test_a_token_is_made_in_a_private_file_and_tls_is_served(serve, tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    making = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject]
    subprocess.run([*making, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = serve("--tls-cert", certificate, "--tls-key", key, token="")
    file = tmp_path / "apportion" / f"token-{server.port}"
    token = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600
    assert token not in server.log()

    trust = ssl.create_default_context(cafile=certificate)
    connection = HTTPSConnection("127.0.0.1", server.port, context=trust, timeout=PATIENCE)
    connection.request("GET", "/v1/tokens", headers={"Authorization": f"Bearer {token}"})
    assert connection.getresponse().status == 200
    connection.close()
    standby = serve(token="")
    assert file.with_name(f"token-{standby.port}").read_text().strip() == token


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--listen", "7700"], "write HOST:PORT"),
        (["--listen", "127.0.0.1:{port}"], "already in use"),
        (["--lease", "1s"], "--lease"),
        (["--policy", "junk"], "a policy is a mapping"),
        (["--tls-cert", "junk"], "not a PEM certificate"),
        (["--state", "junk"], "junk"),
    ],
)
def test_a_bad_flag_is_refused_and_nothing_is_made(server, tmp_path, flags, said):
    (tmp_path / "junk").write_text("junk" * 100)
    command = [sys.executable, "-m", "apportion.cli", "serve"]
    command += [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    done = subprocess.run(
        [*command, *(flag.format(port=server.port) for flag in flags)],
        cwd=tmp_path,
        env={**os.environ, "XDG_STATE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["junk"]
