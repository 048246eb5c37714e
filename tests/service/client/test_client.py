"""How the client meets servers that misbehave. Each of those here follows a script."""

import json
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from apportion.service.client.admin import AdminClient
from apportion.service.client.connection import ServiceError, is_loopback
from apportion.service.wire.jobs import Submission
from apportion.service.wire.policy import Rollback
from apportion.spec.errors import InputError
from support.ports import reserve_port
from support.service.lab import TOKEN, Lab

NODES = (200, {"nodes": []})
STANDBY = (503, {"reason": "standby", "message": "it does not lead"})
BUSY = (429, {"reason": "submit_rate", "message": "too fast"}, {"Retry-After": "1"})
HANG_UP = None


@pytest.fixture
def scripted():
    """Starts a server. Returns its URL, and the times at which it was asked."""
    servers = []

    def scripted(*answers):
        asked = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                asked.append(time.monotonic())
                if answer := answers[min(len(asked), len(answers)) - 1]:
                    self.send_response_only(answer[0])
                    for header in answer[2].items() if answer[2:] else ():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(json.dumps(answer[1]).encode())

            do_POST = do_GET

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.02]).start()
        return f"http://127.0.0.1:{servers[-1].server_port}", asked

    yield scripted
    for server in servers:
        server.shutdown()
        server.server_close()


def test_it_finds_the_leader_and_stays_with_it(scripted):
    (standby, asked), (leader, _) = scripted(STANDBY), scripted(NODES)
    client = AdminClient([f"http://127.0.0.1:{reserve_port()}", standby, leader])
    assert client.nodes().nodes == client.nodes().nodes == ()
    assert len(asked) == 1


def test_it_waits_out_a_takeover_and_a_lost_answer(scripted):
    url, asked = scripted(STANDBY, HANG_UP, (502, "a proxy's page"), NODES)
    assert AdminClient(url).nodes().nodes == ()
    assert len(asked) == 4


def test_what_is_not_safe_to_repeat_is_repeated_only_if_it_surely_did_nothing(scripted):
    url, asked = scripted(STANDBY, HANG_UP)
    with pytest.raises(ServiceError, match="may or may not have taken effect"):
        AdminClient(url).roll_back(Rollback())
    assert len(asked) == 2


def test_it_honours_retry_after(scripted):
    url, asked = scripted(BUSY, NODES)
    AdminClient(url).nodes()
    assert asked[1] - asked[0] >= 1


def test_a_retry_after_beyond_its_patience_is_raised_at_once(scripted):
    url, asked = scripted(BUSY)
    with pytest.raises(ServiceError) as caught:
        AdminClient(url, patience=0.5).nodes()
    error = caught.value
    assert (error.status, error.reason, error.retry_after, len(asked)) == (429, "submit_rate", 1, 1)


@pytest.mark.parametrize("answer", [(200, [1]), (404, "hello"), (302, "", {"Location": "/else"})])
def test_another_programs_answer_is_an_error_and_is_not_followed(scripted, answer):
    url, asked = scripted(answer)
    with pytest.raises(ServiceError):
        AdminClient(url).nodes()
    assert len(asked) == 1


@pytest.mark.parametrize(
    "options",
    [{"token": "a\r\nX: y"}, {"servers": "http://u:p@127.0.0.1"}, {"servers": "http://[::1"}],
)
def test_bad_settings_are_refused_before_anything_is_sent(options):
    with pytest.raises(InputError):
        AdminClient(**options)


def test_only_loopback_is_shown_the_token_file():
    assert all(map(is_loopback, ["localhost", "127.0.0.1", "::1"]))
    assert not any(map(is_loopback, ["127.0.0.1.example", "localhost.example", "192.0.2.1"]))


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl to make a certificate")
def test_tls_needs_the_ca_file(tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=lab"
    words = [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    with Lab(tmp_path) as lab:
        url = lab.environment["APPORTION_SERVER"] = lab.url.replace("http", "https")
        lab.serve("--tls-cert ca.pem --tls-key key.pem")
        lab.agent(flags="--ca-file ca.pem")
        assert lab.run("submit --ca-file ca.pem --tenant t --name a --wait -- true").returncode == 0
        with pytest.raises(ServiceError, match="certificate is not trusted"):
            AdminClient(url, token=TOKEN, patience=0).nodes()


def test_a_path_is_sent_as_text_and_any_other_object_is_refused(tmp_path):
    with Lab(tmp_path) as lab:
        lab.serve()
        job = Submission(tenant="lab", name="a", command=("cat", tmp_path), directory=tmp_path)
        sent = lab.client.submit(job).submission
        assert (sent.command, sent.directory) == (("cat", str(tmp_path)), str(tmp_path))
        with pytest.raises(InputError, match="holds a range"):
            lab.client.submit(Submission(tenant="lab", name="b", command=("cat", range(2))))
