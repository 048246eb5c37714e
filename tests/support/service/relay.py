"""A TCP relay on loopback, to stand between a client and a server that a test has started."""

import math
import select
import socket
import threading
from contextlib import suppress


class Relay:
    """Set `meddle(data, upstream)` to return what is passed on, or None to cut the connection."""

    def __init__(self, port, as_proxy=False):
        """As a proxy it answers CONNECT, but still leads only to `port`."""
        self.connections, self.tunnels, self._as_proxy = 0, [], as_proxy
        self._target, self._sockets = ("127.0.0.1", port), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.mend()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def mend(self):
        self.meddle = lambda data, upstream: data
        self._silent_up_to = 0

    def lose_answers(self):
        self.meddle = lambda data, upstream: data if upstream else b""

    def go_silent(self, for_new_ones_too=False):
        """The connections stay open, and carry nothing."""
        self._silent_up_to = math.inf if for_new_ones_too else self.connections

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                self.connections += 1
                arguments = client, self.connections
                threading.Thread(target=self._pass_on, args=arguments, daemon=True).start()

    def _pass_on(self, client, number):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            self._sockets += [client, server]
            if self._as_proxy:
                self.tunnels.append(_head_from(client))
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            while source := select.select([client, server], [], [])[0][0]:
                data = source.recv(1 << 16)
                if not data or (data := self.meddle(data, source is client)) is None:
                    return
                if number > self._silent_up_to:
                    (server if source is client else client).sendall(data)


def _head_from(client):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
        head += byte
    return head.decode()
