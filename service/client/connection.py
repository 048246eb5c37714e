"""One server, as a client sees it: its address, its token and its connections."""

import ipaddress
import ssl
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

import msgspec

from apportion.service.wire.common import DEFAULT_LISTEN, TOKEN_VARIABLE, token_file
from apportion.spec.errors import InputError

_NOT_LEADING = 503
_IDLE = 2  # A server may be closing a connection that has been idle for longer.
_TO_CONNECT = 3
_LARGEST_ANSWER = 64 * 2**20


class ServiceError(Exception):
    """The service refused, or was not reached: then `status` is None."""

    def __init__(
        self, message: str, reason: str, status: int | None = None, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.reason, self.status, self.retry_after = reason, status, retry_after


class MissError(Exception):
    """This server is of no use now. If `doubtful`, it may have acted on the request."""

    def __init__(self, cause: str, *, doubtful: bool = False, absent: bool = False) -> None:
        super().__init__(cause)
        self.doubtful, self.absent = doubtful, absent


class Server:
    def __init__(self, url: str, token: str | None, ca_file: str | None) -> None:
        try:
            parts = urlsplit(url)
            self.host = (parts.hostname or "").encode("idna").decode()
            self.port = parts.port or (443 if parts.scheme == "https" else 80)
            plain = url.isascii() and url.isprintable() and not set(url) & set(" @?#")
            if parts.scheme not in ("http", "https") or not self.host or not plain:
                raise ValueError
        except ValueError:
            fix = f"write it as in http://{DEFAULT_LISTEN}"
            raise InputError("", f"{url[:200]!r} is not a server's URL", fix=fix) from None
        self.url, self._prefix, self._token = url, parts.path.rstrip("/"), token
        self._tls = _trusting(ca_file) if parts.scheme == "https" else None
        self.idle: list[tuple[float, HTTPConnection]] = []

    def token(self) -> str | None:
        """The file is for a server on this machine; no other is shown it."""
        if self._token or not is_loopback(self.host):
            return self._token
        try:
            return checked_token(token_file(self.port).read_text(errors="replace"))
        except (OSError, RuntimeError):
            return None

    def exchange(self, method: str, path: str, body: bytes | None, timeout: float) -> bytes:
        connection = self._connection(timeout)
        headers = {"Content-Type": "application/json"} if body else {}
        if token := self.token():
            headers["Authorization"] = f"Bearer {token}"
        try:
            connection.sock.settimeout(timeout)
            with suppress(BrokenPipeError, ConnectionResetError):  # It may have refused early.
                connection.request(method, self._prefix + path, body, headers)
            response = connection.getresponse()
            content: bytes = response.read(_LARGEST_ANSWER)
            if response.length:
                raise HTTPException("its answer was cut short")
        except (OSError, HTTPException) as error:
            connection.close()
            raise MissError(_describe(error), doubtful=True) from error
        if connection.sock and response.isclosed():
            self.idle.append((time.monotonic(), connection))
        else:
            connection.close()
        if response.status < 300:
            return content
        raise self._refusal(response.status, content, response.getheader("Retry-After", ""))

    def _connection(self, timeout: float) -> HTTPConnection:
        with suppress(IndexError):
            while True:
                since, connection = self.idle.pop()
                if time.monotonic() - since < _IDLE:
                    return connection
                connection.close()
        timeout = min(timeout, _TO_CONNECT)
        connection = (
            HTTPSConnection(self.host, self.port, timeout=timeout, context=self._tls)
            if self._tls
            else HTTPConnection(self.host, self.port, timeout=timeout)
        )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise MissError(_describe(error), absent=True) from error
        return connection

    def _refusal(self, status: int, content: bytes, retry_after: str) -> Exception:
        delay = int(retry_after) if retry_after.isdecimal() and len(retry_after) < 10 else None
        try:
            problem = msgspec.json.decode(content)
            reason, message = problem["reason"] + "", problem["message"] + ""
        except (msgspec.DecodeError, RecursionError, KeyError, TypeError):
            if status >= 500:  # As from a proxy.
                return MissError(f"status {status}", doubtful=True)
            reason, message = "invalid", f"{self.url} answered {status}, and not as apportion does"
        if status == _NOT_LEADING:
            return MissError(message, doubtful=reason != "standby")
        if reason == "unauthenticated" and not self.token():
            message = f"{self.url} needs a token. Fix: set {TOKEN_VARIABLE}"
        return ServiceError(message, reason, status, delay)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop()[1].close()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def checked_token(token: str) -> str | None:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("", "the token holds a character that no token has", field=TOKEN_VARIABLE)
    return token or None


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(ca_file or "", f"cannot be used as a CA file: {cause}") from error


def _describe(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}; name its CA file"
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error)[:200]
