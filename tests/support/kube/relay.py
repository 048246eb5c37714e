"""Stands between one scheduler and the test's API server, to delay or lose chosen requests."""

import json
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from support.kube.cluster import NAMESPACE
from support.kube.plane import HOST

_KINDS = {"configmaps": "store", "events": "event", "leases": "lease"}
_KINDS |= {"limitranges": "hold", "podgroups": "group"}
_MARKS = {"apportion/suspended": ("suspend", "resume"), "apportion/untracked": ("untrack", "track")}


class Request(NamedTuple):
    """Its kind is bind, evict, delete, store, condition, event, lease, dry run, watch or read;
    untrack or track, of a Job's pod; suspend or resume; hold; group; or else the plural written.
    """

    kind: str
    pod: str = ""  # Or the owner.


def _request(method, target, body):
    url = urlsplit(target)
    if method == "GET":
        return Request("watch" if "watch=true" in url.query else "read")
    if "dryRun" in url.query:
        return Request("dry run")
    plural, name, part, *_ = *url.path.partition("/namespaces/")[2].split("/")[1:], "", ""
    is_merge = method == "PATCH" and body.startswith(b"{")
    labels = json.loads(body).get("metadata", {}).get("labels", {}) if is_merge else {}
    for label, kinds in _MARKS.items():
        if label in labels:
            return Request(kinds[labels[label] is None], name)
    if plural == "limitranges" and b"apportion-fence" in body:
        return Request("lease")
    if "/nodes/" in url.path:
        return Request("hold")
    if plural == "pods":
        kinds = {"binding": "bind", "eviction": "evict", "status": "condition", "": "delete"}
        return Request(kinds[part], name)
    return Request(_KINDS.get(plural, plural))


class ApiRelay(ThreadingHTTPServer):
    """`kubeconfig` leads through it, as the shipped service account.

    `meddle(request, send)` gets each request. `send()` passes it on, and returns the status. The
    answer goes back only if `meddle` returns something; otherwise the connection is cut. While
    `watches_flow` is clear, watches fall silent; those that have missed something are then cut.
    """

    request_queue_size = 128

    def __init__(self, plane):
        super().__init__((HOST, 0), _Handler)
        self.plane, self.upstream_tls = plane, ssl.create_default_context(cafile=plane.certificate)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.certificate, plane.key)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        user = {"token": plane.token_for(NAMESPACE, "apportion")}
        server = f"https://{HOST}:{self.server_port}"
        self.kubeconfig = plane.write_kubeconfig(user, NAMESPACE, server=server)
        self.watches_flow = threading.Event()
        self.mend()

    def mend(self):
        self.meddle = lambda request, send: send()
        self.watches_flow.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.mend()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        plane, tls = self.server.plane, self.server.upstream_tls
        self._upstream = HTTPSConnection(HOST, plane.port, context=tls)
        with suppress(OSError, HTTPException), closing(self._upstream):
            super().handle()

    def _pass_on(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request, answers = _request(self.command, self.path, body), []

        def send():
            self._upstream.request(self.command, self.path, body or None, dict(self.headers))
            answers.append(self._upstream.getresponse())
            return answers[0].status

        if not self.server.meddle(request, send):
            self.close_connection = True
            return
        self.send_response_only(answers[0].status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while data := answers[0].read1():
            if request.kind == "watch" and not self.server.watches_flow.is_set():
                self.server.watches_flow.wait()
                raise ConnectionResetError
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        answers[0].close()
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _pass_on
