"""Where an API server is, and how to open a connection to it."""

import http.client
import socket
import ssl
import tempfile
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from apportion.adapters.kubeapi.credentials import Credential, Credentials
from apportion.adapters.kubeapi.errors import UnreachableError


class Endpoint(NamedTuple):
    url: SplitResult
    credentials: Credentials
    namespace: str = "default"
    authority: str | None = None  # PEM; None trusts the system's.
    insecure: bool = False
    server_name: str = ""
    proxy: SplitResult | None = None
    headers: tuple[tuple[str, str], ...] = ()

    @property
    def address(self) -> str:
        """For messages, so without any password."""
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}{self.url.path}"

    def tls(self, credential: Credential) -> ssl.SSLContext | None:
        if self.url.scheme == "http":
            return None
        # Not create_default_context: its strict mode refuses many clusters' own authorities.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(cadata=self.authority)
        if credential.certificate:
            _load_identity(context, credential)
        return context


def _load_identity(context: ssl.SSLContext, credential: Credential) -> None:
    # The ssl module reads keys only from files. This one is its owner's alone, and brief.
    with tempfile.NamedTemporaryFile() as file:
        file.write(credential.certificate + b"\n" + credential.key)
        file.flush()
        try:
            context.load_cert_chain(file.name, password=b"")
        except ssl.SSLError:
            cause = "the client certificate and its key are not a pair in unencrypted PEM"
            raise UnreachableError(cause) from None


class Connection(http.client.HTTPConnection):
    """HTTP/1.1, kept alive, through a proxy's tunnel and TLS if the endpoint has them."""

    auto_open = 0

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext | None, timeout: float) -> None:
        host = endpoint.url.hostname or ""
        self.default_port = 80 if tls is None else 443
        port = endpoint.url.port or self.default_port
        if (proxy := endpoint.proxy) is None:
            super().__init__(host, port, timeout)
        else:
            super().__init__(proxy.hostname or "", proxy.port or 80, timeout)
            self.set_tunnel(host, port, _proxy_headers(proxy))
        self.tls, self.idle_since = tls, 0.0
        try:
            self.connect()
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if tls is not None:
                self.sock = tls.wrap_socket(self.sock, server_hostname=endpoint.server_name or host)
        except BaseException:
            self.close()
            raise


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    secret = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {b64encode(secret.encode()).decode()}"}
