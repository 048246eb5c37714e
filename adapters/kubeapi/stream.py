"""An answer that goes on, read line by line."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPResponse

from apportion.adapters.kubeapi.endpoint import Connection
from apportion.adapters.kubeapi.errors import NETWORK_ERRORS, unreachable

_MOST_LINE_BYTES = 64 * 2**20


class Stream:
    def __init__(self, connection: Connection, response: HTTPResponse, address: str) -> None:
        self._connection, self._response, self._address = connection, response, address

    def __iter__(self) -> Iterator[bytes]:
        try:
            while line := self._response.readline(_MOST_LINE_BYTES):
                yield line
        except NETWORK_ERRORS as error:
            raise unreachable(self._address, error) from error

    def interrupt(self) -> None:
        """Ends the iteration from another thread."""
        if (sock := self._connection.sock) is not None:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # Beneath TLS, which is in use.

    def close(self) -> None:
        self._response.close()
        self._connection.close()
