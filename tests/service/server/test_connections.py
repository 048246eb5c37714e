"""Connections that say nothing, and requests that are open as the server stops."""

import select
import socket
from contextlib import ExitStack, suppress

from support.service.server import TOKEN, Puppet
from support.waiting import PATIENCE, until

LIMITS = "from apportion.service.server.http import connections\nconnections."


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)


def is_closed(connection):
    with suppress(ConnectionResetError):
        return bool(select.select([connection], [], [], 0)[0]) and not connection.recv(2**16)
    return True


def test_a_connection_with_no_whole_request_is_closed_but_not_one_that_is_held(serve):
    server = serve(patch=f"{LIMITS}IDLE_SECONDS = 2")
    with connect(server) as silent, connect(server) as slow, connect(server) as answered:
        answered.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /")
        slow.sendall(b"GET /")

        def trickle():
            with suppress(OSError):
                slow.sendall(b"a")
            return all(map(is_closed, (silent, slow, answered)))

        until(trickle, "all three to be closed")
    server.submit("a")
    assert server.ok("GET", "/v1/jobs/lab/a?wait=4")["state"] == "pending"


def test_a_connection_that_asks_on_and_reads_no_answer_is_closed(serve):
    server = serve(patch=f"{LIMITS}IDLE_SECONDS = 2")
    request = f"GET /openapi.json HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    with connect(server) as deaf:
        deaf.sendall(request.encode() * 600)  # The answers are more than the sockets hold.

        def is_reset():
            try:
                deaf.sendall(b"G")
            except ConnectionError:
                return True
            return False

        until(is_reset, "it to be closed")


def test_a_head_may_not_grow_without_end(serve):
    with connect(serve(patch=f"{LIMITS}IDLE_SECONDS = 600")) as endless:
        endless.sendall(b"GET /healthz HTTP/1.1\r\nHost: " + b"x" * 2**16)
        assert endless.recv(2**16).startswith(b"HTTP/1.1 400")


def test_past_the_most_connections_the_longest_idle_makes_way(serve):
    server = serve(patch=f"{LIMITS}MOST_CONNECTIONS = 20\nconnections.IDLE_SECONDS = 600")
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(30)]
        assert server.leads()
        until(lambda: all(map(is_closed, idle[:11])), "the first to be closed")
        assert not any(map(is_closed, idle[11:]))


def test_a_request_that_is_open_as_the_server_stops_gets_an_answer(serve):
    server = serve()
    head = f"HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 2\r\n\r\n"
    with connect(server) as unfinished:
        unfinished.sendall(f"POST /v1/jobs {head}".encode())
        Puppet(server).sync()
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert unfinished.recv(2**16).startswith(b"HTTP/1.1 503")
