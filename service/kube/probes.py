"""/healthz, /readyz and /metrics."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from apportion.service.metrics import CONTENT_TYPE, Metrics
from apportion.spec.errors import InputError

Probe = Callable[[], str | None]
"""Says what is wrong, if anything is."""

_MOST_CONNECTIONS = 32


class ProbeServer(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, metrics: Metrics, alive: Probe, ready: Probe) -> None:
        self.metrics, self.probes = metrics, {"/healthz": alive, "/readyz": ready}
        self._slots = threading.BoundedSemaphore(_MOST_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:
            cause = f"cannot listen on {host}:{port} ({getattr(error, 'strerror', error)})"
            raise InputError("", cause, field="--listen", fix="choose another address") from None

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="probes", daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's would wait for a reverse look-up.

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._slots.acquire(blocking=False):
            super().process_request(request, client_address)
        else:
            self.shutdown_request(request)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(ConnectionError):
                super().finish_request(request, client_address)
        finally:
            self._slots.release()


class _Handler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._answer(200, self.server.metrics.render(), CONTENT_TYPE)
        elif probe := self.server.probes.get(path):
            trouble = probe()
            self._answer(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())
        else:
            self._answer(404, b"try /healthz, /readyz or /metrics\n")

    def _answer(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds."""
