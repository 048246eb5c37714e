"""Requests to whichever of a service's servers leads."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from apportion.service.client.connection import MissError, Server, checked_token
from apportion.service.client.connection import ServiceError as ServiceError
from apportion.service.wire.common import DEFAULT_LISTEN, TOKEN_VARIABLE
from apportion.spec.errors import InputError

SERVER_VARIABLE, CA_VARIABLE = "APPORTION_SERVER", "APPORTION_CA_FILE"
UNREACHABLE = "unreachable"

_FOR_A_FIRST_SIGN = 3  # Seconds. A wrong address should not take all of a caller's patience.
_BUSY = 429

_Answer = TypeVar("_Answer")


class Servers:
    """Threads may share it. What is not given comes from the environment."""

    def __init__(
        self,
        urls: Sequence[str] = (),
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        urls = urls or [os.environ.get(SERVER_VARIABLE, "")]
        named = [url.strip() for each in urls for url in each.split(",") if url.strip()]
        token = checked_token(token or os.environ.get(TOKEN_VARIABLE, ""))
        authority = os.fspath(ca_file or os.environ.get(CA_VARIABLE, "")) or None
        self._all: list[Server] = [
            Server(url, token, authority) for url in named or [f"http://{DEFAULT_LISTEN}"]
        ]
        self._latest: int = 0
        self._seen = False
        self.on_delay: Callable[[ServiceError], None] = lambda _: None

    @property
    def latest(self) -> tuple[str, int]:
        """The host and port that answered last, or else the first."""
        return self._all[self._latest].host, self._all[self._latest].port

    def call(
        self,
        method: str,
        path: str,
        answer: type[_Answer],
        body: object = None,
        *,
        timeout: float,
        patience: float = 0,
        repeatable: bool = True,
    ) -> _Answer:
        """Tries each server for `timeout`, and all of them again until `patience` has passed."""
        content = None if body is None else _encode(body)
        began, pause = time.monotonic(), 0.05
        while True:
            try:
                data = self._round(method, path, content, timeout, repeatable=repeatable)
                return msgspec.json.decode(data or b"null", type=answer)
            except (msgspec.DecodeError, RecursionError) as error:
                cause = f"the server's answer is not what this version expects: {error}"
                raise ServiceError(cause, "internal", 500) from error
            except ServiceError as error:
                if error.status != _BUSY and error.reason != UNREACHABLE:
                    raise
                delay = max(pause, error.retry_after or 0)
                most = patience if self._seen else min(patience, _FOR_A_FIRST_SIGN)
                if time.monotonic() + delay - began > most:
                    raise
                if error.status == _BUSY:
                    self.on_delay(error)
            time.sleep(delay)
            pause = min(2 * pause, 1)

    def close(self) -> None:
        for server in self._all:
            server.close()

    def _round(
        self, method: str, path: str, body: bytes | None, timeout: float, *, repeatable: bool
    ) -> bytes:
        misses: list[str] = []
        first = self._latest
        for index in (*range(first, len(self._all)), *range(first)):
            server = self._all[index]
            if not repeatable:
                server.close()  # A stale connection would leave a needless doubt.
            try:
                data: bytes = server.exchange(method, path, body, timeout)
            except MissError as miss:
                self._seen |= not miss.absent
                misses.append(f"{server.url}: {miss}")
                if miss.doubtful and not repeatable:
                    cause = f"{misses[-1]}; the request may or may not have taken effect"
                    raise ServiceError(cause, "in_doubt") from miss
            except ServiceError:
                self._seen, self._latest = True, index
                raise
            else:
                self._seen, self._latest = True, index
                return data
        raise ServiceError(f"no server answers ({'; '.join(misses)})", UNREACHABLE)


def _encode(body: object) -> bytes:
    try:
        return msgspec.json.encode(body, enc_hook=_path_as_text)
    except UnicodeError as error:
        raise InputError("", "the request holds text that is not valid Unicode") from error


def _path_as_text(value: object) -> str:
    if not isinstance(value, os.PathLike):
        cause = f"the request holds a {type(value).__name__}, which cannot be sent"
        raise InputError("", cause, fix="give text, a number or a path")
    return os.fsdecode(value)
