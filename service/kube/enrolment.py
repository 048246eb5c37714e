"""The admission webhook that gives a pod our `schedulerName`. Its manifest says which pods."""

import base64
import logging
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import msgspec

from apportion.service.listener import Listener
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import SCHEDULER_NAME

_DEFAULT_SCHEDULER = "default-scheduler"
_MOST_BYTES = 4 * 2**20  # The API server takes no larger pod.
_MOST_CONNECTIONS = 512
_PATCH = [{"op": "add", "path": "/spec/schedulerName", "value": SCHEDULER_NAME}]
_log = logging.getLogger(__name__)


class _Spec(msgspec.Struct, rename="camel"):
    scheduler_name: str = _DEFAULT_SCHEDULER


class _Pod(msgspec.Struct):
    spec: _Spec


class _Request(msgspec.Struct):
    uid: str
    object: _Pod


class _Review(msgspec.Struct):
    request: _Request


def answer(review: bytes) -> bytes:
    """It refuses no pod. Raises msgspec.DecodeError if that is no review of one."""
    request = msgspec.json.decode(review, type=_Review).request
    response: dict[str, object] = {"uid": request.uid, "allowed": True}
    if request.object.spec.scheduler_name == _DEFAULT_SCHEDULER:
        patch = base64.b64encode(msgspec.json.encode(_PATCH)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    return msgspec.json.encode(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


class _Certificate:
    """A mounted Secret, read again when it is renewed."""

    def __init__(self, folder: Path) -> None:
        self._files = folder / "tls.crt", folder / "tls.key"
        try:
            self._loaded = self._files[0].read_bytes(), self._context()
        except OSError as error:
            cause = f"holds no usable tls.crt and tls.key ({error.strerror or error})"
            raise InputError(str(folder), cause, fix="run deploy/enrol/certificate") from None

    def current(self) -> ssl.SSLContext:
        with suppress(OSError):  # Half-way through a renewal, the old one still serves.
            if (text := self._files[0].read_bytes()) != self._loaded[0]:
                self._loaded = text, self._context()
        return self._loaded[1]

    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")
        return context


class EnrolmentServer(Listener):
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, host: str, port: int, tls_folder: Path) -> None:
        self._certificate = _Certificate(tls_folder)
        super().__init__(host, port, _Handler, _MOST_CONNECTIONS)

    def run(self, stopped: threading.Event) -> None:
        threading.Thread(target=self.serve_forever, name="enrolment", daemon=True).start()
        _log.info("enrolling pods, on %s:%d", *self.server_address[:2])
        stopped.wait()
        self.shutdown()

    def answer(self, connection: Any, client_address: Any) -> None:
        """The handshake is made here, on the connection's own thread, so it holds up no other."""
        connection.settimeout(_Handler.timeout)
        context = self._certificate.current()
        with suppress(OSError), context.wrap_socket(connection, server_side=True) as secured:
            super().answer(secured, client_address)


class _Handler(BaseHTTPRequestHandler):
    """One request to a connection: the API server does not retry on one that is closed idle."""

    timeout = 5
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send(200 if self.path == "/healthz" else 404, b"{}")

    def do_POST(self) -> None:
        try:
            if not 0 < (length := int(self.headers.get("Content-Length", ""))) <= _MOST_BYTES:
                raise ValueError(f"a body of {length} bytes")
            self._send(200, answer(self.rfile.read(length)))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            self._send(400, msgspec.json.encode({"error": f"not a review of a pod: {error}"}))

    def _send(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A request comes for every pod."""
