"""An HTTP server with a thread for each connection, up to a limit."""

import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from apportion.spec.errors import InputError


class Listener(ThreadingHTTPServer):
    """A connection past `most` is closed at once. Raises InputError if it cannot listen."""

    def __init__(
        self, host: str, port: int, handler: type[BaseHTTPRequestHandler], most: int
    ) -> None:
        self._slots = threading.BoundedSemaphore(most)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), handler)
        except (OSError, TypeError) as error:
            cause = f"cannot listen on {host}:{port} ({getattr(error, 'strerror', error)})"
            raise InputError("", cause, field="--listen", fix="choose another address") from None

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's would wait for a reverse look-up.

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._slots.acquire(blocking=False):
            super().process_request(request, client_address)
        else:
            self.shutdown_request(request)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            self.answer(request, client_address)
        finally:
            self._slots.release()

    def answer(self, connection: Any, client_address: Any) -> None:
        """Runs on the connection's own thread."""
        with suppress(ConnectionError):
            super().finish_request(connection, client_address)
