"""Wherever input may hold free text, no command passes its control codes on."""

import json
import logging

import pytest

from apportion.cli.terminal.log_lines import log_to_stderr
from support.service.server import TOKEN, Puppet, Server

CODES = "\x1b]0;title\x07\x9b2J\r\u202e"
ESCAPED = r"\x1b]0;title\x07"


def assert_tame(text):
    assert text.replace("\n", "").isprintable(), text


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    marks = {"labels": {"topology.kubernetes.io/zone": CODES, CODES: CODES}}
    spec = {
        "containers": [{"name": CODES, "resources": {"requests": {"cpu": 1}}}],
        "priorityClassName": CODES,
        "nodeSelector": {CODES: f"not {CODES}"},
    }
    objects = [
        {
            "kind": "Node",
            "metadata": {"name": "n", **marks},
            "spec": {"taints": [{"key": CODES, "effect": "NoSchedule"}]},
            "status": {"allocatable": {"cpu": 1}},
        },
        {"kind": "Pod", "metadata": {"name": "p", **marks}, "spec": spec},
        {"kind": "Pod", "metadata": {"name": "q"}, "spec": {**spec, "nodeName": CODES}},
        {"kind": "Secret", "metadata": {"name": CODES}},
        {"kind": "PriorityClass", "metadata": {"name": "a"}, "value": 1, CODES: CODES},
    ]
    texts = {
        "cluster": json.dumps(objects),
        "policy": "version: 1\ntenants: {lab: {guarantee: {cpu: 1}}}",
        "jobs": "name,duration,cpu,\x1b]0;title\x07\na,1,1,x",
        "job": json.dumps({"name": "a", "command": ["true"], CODES: 1}),
    }
    for name, text in texts.items():
        (folder / f"{name}{CODES}").write_text(text)
    return {name: folder / f"{name}{CODES}" for name in texts}


@pytest.mark.parametrize(
    "line",
    [
        "plan {cluster} --policy {policy} --all",
        "plan {cluster} --explain default/p",
        "import {cluster} --all",
        "verify {policy} --cluster {cluster} --survive zone --all",
        "verify {policy} --cluster {cluster} --survive zone -o markdown",
        "verify {policy} --cluster {cluster} --survive zone -o junit",
        "simulate {jobs} --cluster {cluster} --policy {policy} --all",
        "submit --file {job}",
        "audit --state {job}",
        "kube --kubeconfig {job}",
        "serve --policy {job}",
    ],
)
def test_from_files_and_their_names(command, files, line):
    done = command(*(word.format(**files) for word in line.split()))
    assert "Traceback" not in done.stderr
    assert "title" in done.stdout + done.stderr
    assert_tame(done.stdout + done.stderr)


@pytest.mark.parametrize("line", ["{}", "schema {}", "node {}", "plan --{}", "plan -o {}"])
def test_from_arguments_that_the_parser_refuses(command, line):
    done = command(*(word.format(f"{CODES}\u2028\nforged") for word in line.split()))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Usage: apportion")
    assert r"\u202e" in done.stderr.splitlines()[-1]
    assert_tame(done.stderr)


def test_from_a_server_and_in_its_log(command, tmp_path):
    with Server(tmp_path) as server:
        agent = Puppet(server, labels={CODES: CODES}, address=CODES, instance=CODES)
        server.submit("a", command=[CODES], environment={"A": CODES}, directory=CODES)
        server.submit("b", node_selector={CODES: "other"})
        agent.take("lab/a")
        agent.held["lab/a"]["ended"] = {"how": "exited", "exit_code": 1, "message": CODES}
        agent.node["pressure"] = CODES
        agent.sync()
        server.ok("POST", "/v1/tokens", {"role": "admin", "note": CODES})
        server.ok("POST", "/v1/policy", {"text": "version: 1\n# new", "note": CODES})
        env = {"APPORTION_SERVER": server.url, "APPORTION_TOKEN": TOKEN}
        for line in ("status lab/a", "node list", "token list", "policy history"):
            done = command(*line.split(), env=env)
            assert ESCAPED in done.stdout, line
            assert_tame(done.stdout + done.stderr)
        for line in ("status", "explain lab/b", "node cordon n1", f"audit --state {server.state}"):
            done = command(*line.split(), env=env)
            assert done.returncode == 0, done.stderr
            assert_tame(done.stdout + done.stderr)
        assert_tame(server.log())


def test_in_a_logged_traceback(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.getLogger("apportion"), "setLevel", lambda _: None)
    log_to_stderr()
    logging.error("failed", exc_info=ValueError(CODES))
    said = capsys.readouterr().err
    assert f"\nValueError: {ESCAPED}" in said
    assert_tame(said)


def test_the_value_of_a_flag_stays_as_typed(command, tmp_path):
    with Server(tmp_path) as server:
        words = ("submit", "--tenant=lab", "--name=a", "--env=A=one\ttwo", "--", "true")
        command(*words, env={"APPORTION_SERVER": server.url, "APPORTION_TOKEN": TOKEN})
        assert Puppet(server).take("lab/a")["environment"] == {"A": "one\ttwo"}
