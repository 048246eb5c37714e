"""A TCP relay on loopback, to stand between a client and a server that a test has started."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    """Set `meddle(data, upstream)` to return what is passed on, or None to cut the connection."""

    def __init__(self, port):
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

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._pass_on, args=[client], daemon=True).start()

    def _pass_on(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            self._sockets += [client, server]
            while source := select.select([client, server], [], [])[0][0]:
                data = source.recv(1 << 16)
                if not data or (data := self.meddle(data, source is client)) is None:
                    return
                (server if source is client else client).sendall(data)
