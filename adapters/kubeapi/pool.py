"""Connections that are kept alive between requests, and shared between threads.

Not urllib3's pool, which has no limit on idle time: a write sent on a connection that a load
balancer has forgotten would be left in doubt.
"""

import select
import ssl
import threading
import time

from apportion.adapters.kubeapi.credentials import Credential
from apportion.adapters.kubeapi.endpoint import Connection, Endpoint

_MOST_IDLE = 64
_IDLE_SECONDS = 30.0  # Load balancers forget a quiet connection, often without a word.
_CONNECT_SECONDS = 10.0


class Pool:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._certificate: bytes | None = None
        self._tls: ssl.SSLContext | None = None

    def take(self, credential: Credential, timeout: float) -> Connection:
        with self._lock:
            if credential.certificate != self._certificate:
                self._tls = self._endpoint.tls(credential)
                self._certificate = credential.certificate
            while self._idle:
                connection = self._idle.pop()
                if connection.tls is self._tls and _seems_alive(connection):
                    return connection
                connection.close()
            tls = self._tls
        return Connection(self._endpoint, tls, min(timeout, _CONNECT_SECONDS))

    def give_back(self, connection: Connection) -> None:
        connection.idle_since = time.monotonic()
        with self._lock:
            if connection.sock is not None and len(self._idle) < _MOST_IDLE:
                self._idle.append(connection)
                return
        connection.close()

    def clear(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()


def _seems_alive(connection: Connection) -> bool:
    """An idle connection has something to read only if the server has closed it."""
    if time.monotonic() - connection.idle_since > _IDLE_SECONDS:
        return False
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return not poller.poll(0)
