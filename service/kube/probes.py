"""/healthz, /readyz, /metrics, and any pages that only show."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from apportion.service.listener import Listener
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


class ProbeServer(Listener):
    def __init__(self, host: str, port: int, pages: Pages) -> None:
        self.pages = pages
        super().__init__(host, port, _Handler, _MOST_CONNECTIONS)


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
