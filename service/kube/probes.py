"""/healthz, /readyz, /metrics, and any pages that only show."""

import logging
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, NamedTuple

from apportion.service.metrics import CONTENT_TYPE, Metrics
from apportion.spec.errors import InputError

Probe = Callable[[], str | None]
"""Says what is wrong, if anything is."""

_MOST_CONNECTIONS = 32
_log = logging.getLogger(__name__)


class Answer(NamedTuple):
    body: bytes
    kind: str = "text/plain; charset=utf-8"
    status: int = 200


Pages = Mapping[str, Callable[[], Answer]]
"""By path."""


def listen(
    addresses: Sequence[tuple[str, int]], metrics: Metrics, alive: Probe, ready: Probe, pages: Pages
) -> "ProbeServer":
    """Serves on the first address that is free. Raises InputError if none is."""
    every: Pages = {
        **pages,
        "/healthz": partial(_probe, alive),
        "/readyz": partial(_probe, ready),
        "/metrics": lambda: Answer(metrics.render(), CONTENT_TYPE),
    }
    try:
        server = ProbeServer(*addresses[0], every)
    except InputError:
        if len(addresses) == 1:
            raise
        return listen(addresses[1:], metrics, alive, ready, pages)
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
    _log.info("listening on %s:%d", *server.server_address[:2])
    return server


def _probe(probe: Probe) -> Answer:
    trouble = probe()
    return Answer(f"{trouble or 'ok'}\n".encode(), status=503 if trouble else 200)


class ProbeServer(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, pages: Pages) -> None:
        self.pages = pages
        self._slots = threading.BoundedSemaphore(_MOST_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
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
            with suppress(ConnectionError):
                super().finish_request(request, client_address)
        finally:
            self._slots.release()


class _Handler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = 10

    def do_GET(self) -> None:
        pages = self.server.pages
        if page := pages.get(self.path.partition("?")[0]):
            body, kind, status = page()
        else:
            body, kind, status = Answer(f"try {', '.join(pages)}\n".encode(), status=404)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds."""
