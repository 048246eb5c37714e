"""Bad kubeconfigs, and answers that a healthy API server cannot be made to give."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from apportion.adapters.kubeapi import ApiError, Client, UnreachableError
from apportion.spec.errors import InputError

SECRET = "s3cr3t"
PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}


@pytest.fixture
def server():
    """Gives the (status, headers, body) of `answers` in turn, and the last one for ever."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append(self)
            status, headers, body = server.answers[min(len(server.seen), len(server.answers)) - 1]
            self.send_response(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def connect(tmp_path, server):
    def connect(*answers, cluster=None, user=None, scheme="http", **top):
        server.answers = answers
        cluster = {"server": f"{scheme}://{server.address}", **(cluster or {})}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
            **top,
        }
        (path := tmp_path / "config").write_text(json.dumps(config))
        return Client.from_kubeconfig(path)

    return connect


def test_an_overloaded_server_is_asked_again_when_it_says(connect, server):
    client, began = connect((429, {"Retry-After": 1}, b"busy"), (201, {}, b"{}")), time.monotonic()
    assert client.request("POST", "/x", {}) == b"{}"
    assert time.monotonic() - began >= 1
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("status", "retry_after", "may_have_written"),
    [(429, "3600", False), (429, "9" * 400, False), (503, "0", True), (302, "0", False)],
)
def test_what_cannot_be_waited_out_is_raised(
    connect, server, status, retry_after, may_have_written
):
    with pytest.raises(ApiError) as failure:
        connect((status, {"Retry-After": retry_after}, b"<b>\x1b[2J\xff")).request("POST", "/x", {})
    assert (failure.value.status, failure.value.may_have_written) == (status, may_have_written)
    assert str(failure.value).isprintable()
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "answer",
    [(200, {}, b"<html>"), (200, {}, b"{}"), (200, {"Content-Length": 99}, b'{"items":[]')],
)
def test_what_is_no_list_is_not_taken_for_an_empty_one(connect, answer):
    with pytest.raises(UnreachableError):
        connect(answer).list_all("/x")


def test_a_path_keeps_the_servers_prefix_and_no_token_goes_without_tls(connect, server):
    cluster = {"server": f"http://{server.address}/clusters/a/"}
    client = connect((200, {}, b"{}"), cluster=cluster, user={"token": SECRET})
    client.request("GET", "/x/a b\r\n", query={"labelSelector": "a=b&c"})
    assert server.seen[0].path == "/clusters/a/x/a%20b%0D%0A?labelSelector=a%3Db%26c"
    assert "Authorization" not in server.seen[0].headers


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"current-context": ""}, "no current-context. Fix: name one with --context"),
        ({"current-context": "y"}, "no context 'y'. Fix: use one of 'x'"),
        ({"clusters": None}, "no cluster 'c'"),
        ({"users": []}, "no user 'u'"),
        ({"contexts": []}, "is not a kubeconfig"),
        ({"users": SECRET}, "is not a kubeconfig: Expected `array`"),
        ({"cluster": {"server": ""}}, "server: is not an https or http address"),
        ({"cluster": {"server": "https://a:port"}}, "server: is not an https"),
        ({"cluster": {"proxy-url": "socks5://127.0.0.1"}}, "proxy-url: is not an http address"),
        ({"cluster": {"certificate-authority": "lost"}}, "lost cannot be read"),
        ({"cluster": {"certificate-authority-data": "!"}}, "is not base64"),
        ({"cluster": {"certificate-authority-data": "YQ=="}}, "holds no certificate"),
        ({"user": {"tokenFile": "lost"}}, "tokenFile: "),
        ({"user": {"client-key-data": f"{SECRET}!"}}, "client-key-data: is not base64"),
        ({"user": {"auth-provider": {"name": "oidc"}}}, "auth-provider: is not supported"),
        ({"user": {"username": "a", "password": SECRET}}, "username: is not supported"),
        ({"user": {"as": "a\r\nB: c"}}, "no header can carry"),
    ],
)
def test_a_bad_kubeconfig_is_explained_without_its_secrets(connect, changes, told):
    with pytest.raises(InputError) as failure:
        connect(scheme="https", **changes)
    assert told in str(failure.value)
    assert SECRET not in str(failure.value)


@pytest.mark.parametrize(
    ("user", "told"),
    [
        ({"token": f"{SECRET}\nB: c"}, "no header can carry"),
        ({"client-certificate-data": "YQ==", "client-key-data": "YQ=="}, "not a pair"),
        ({"exec": PLUGIN | {"command": "./lost", "installHint": "get\nit"}}, "directory (get it)"),
        ({"exec": PLUGIN | {"args": ["-c", "exit(3)"]}}, "ended with status 3"),
        ({"exec": PLUGIN | {"args": ["-c", f"print('{SECRET}')"]}}, "printed no ExecCredential"),
        ({"exec": PLUGIN | {"args": ["-c", "print('{\"status\":{}}')"]}}, "neither a token"),
    ],
)
def test_credentials_that_cannot_be_had_send_nothing(connect, server, user, told):
    with pytest.raises(UnreachableError) as failure:
        connect(scheme="https", user=user).request("POST", "/x", {})
    assert told in str(failure.value)
    assert SECRET not in str(failure.value)
    assert (failure.value.may_have_written, server.seen) == (False, [])


def test_outside_a_pod_there_is_no_service_account(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(InputError, match="not a pod"):
        Client.in_cluster(folder=tmp_path)
