"""Requests to an API server, as raw JSON. Safe to share between threads."""

import random
import time
from collections.abc import Iterator, Mapping
from http.client import HTTPResponse
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, urlencode

import msgspec

from apportion.adapters.kubeapi.credentials import Credential
from apportion.adapters.kubeapi.endpoint import Connection, Endpoint
from apportion.adapters.kubeapi.errors import (
    NETWORK_ERRORS,
    ApiError,
    ReadOnlyError,
    UnreachableError,
    unreachable,
)
from apportion.adapters.kubeapi.kubeconfig import (
    SERVICE_ACCOUNT,
    read_kubeconfig,
    read_service_account,
)
from apportion.adapters.kubeapi.pool import Pool
from apportion.adapters.kubeapi.stream import Stream
from apportion.adapters.source import Source

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"
TIMEOUT_SECONDS = 30.0
PAGE_SIZE = 500

Query = Mapping[str, str | int]


class Listing(NamedTuple):
    items: list[msgspec.Raw]  # Those of a built-in kind have no `kind` or `apiVersion`.
    version: str


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None


class _Request(NamedTuple):
    method: str
    target: str
    body: bytes | None = None
    content_type: str = ""


class Client:
    def __init__(self, endpoint: Endpoint, *, read_only: bool = False) -> None:
        self._endpoint, self._pool = endpoint, Pool(endpoint)
        self.address, self.namespace = endpoint.address, endpoint.namespace
        self.read_only = read_only

    @classmethod
    def from_kubeconfig(
        cls, path: Source, context: str | None = None, *, read_only: bool = False
    ) -> Self:
        """Raises InputError. Nothing is sent, and no plugin is run, until the first request."""
        return cls(read_kubeconfig(path, context), read_only=read_only)

    @classmethod
    def in_cluster(cls, *, read_only: bool = False, folder: Path = SERVICE_ACCOUNT) -> Self:
        """Acts as the pod's service account. Raises InputError outside a pod."""
        return cls(read_service_account(folder), read_only=read_only)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.clear()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> bytes:
        """Returns the answer's JSON, or raises a KubeError.

        `body` is bytes of JSON, or anything that msgspec encodes. A PATCH is a merge patch unless
        `content_type` says otherwise. An overloaded server is asked again for up to `timeout`; a
        write that may have been made is never sent twice.
        """
        if self.read_only and method != "GET":
            raise ReadOnlyError(f"a read-only client does not {method} {path}")
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        content_type = content_type or (MERGE_PATCH if method == "PATCH" else "application/json")
        request = _Request(method, self._target(path, query), data, content_type)
        return self._finish(request, *self._answered(request, timeout))

    def list_all(self, path: str, query: Query | None = None, *, page: int = PAGE_SIZE) -> Listing:
        """A whole collection as it stood at one moment, not before the call."""
        items: list[msgspec.Raw] = []
        paging: dict[str, str | int] = {"limit": page}
        while True:
            try:
                answer = self.request("GET", path, query={**(query or {}), **paging}, timeout=90)
                found = msgspec.json.decode(answer, type=_Page)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise UnreachableError(f"{self.address} does not answer as Kubernetes") from None
            except ApiError as error:
                if error.status != 410 or "continue" not in paging:
                    raise
                items, paging = [], {}  # That moment was compacted away. One piece cannot be.
                continue
            items += found.items or ()
            if not found.metadata.next_page:
                return Listing(items, found.metadata.resource_version)
            paging["continue"] = found.metadata.next_page

    def stream(self, path: str, query: Query, *, silence: float) -> Stream:
        """A GET that is read line by line, and fails after `silence` seconds without a byte."""
        request = _Request("GET", self._target(path, query))
        return Stream(*self._answered(request, silence), self.address)

    def _target(self, path: str, query: Query | None) -> str:
        target = self._endpoint.url.path + quote(path, safe="/:?&=%,")
        return f"{target}{'&' if '?' in path else '?'}{urlencode(query)}" if query else target

    def _answered(self, request: _Request, timeout: float) -> tuple[Connection, HTTPResponse]:
        credentials = self._endpoint.credentials
        credential, refreshed = credentials.current(), False
        deadline = time.monotonic() + timeout
        while True:
            connection, response = self._send(request, credential, timeout)
            if response.status < 300:
                return connection, response
            error = ApiError.from_answer(
                self._finish(request, connection, response), response.status
            )
            if error.status == 401 and not refreshed:
                credentials.refused(credential)
                credential, refreshed = credentials.current(), True
                continue
            pause = _pause_before_retry(request, error, response.getheader("Retry-After", ""))
            if pause is None or time.monotonic() + pause >= deadline:
                raise error
            time.sleep(pause)

    def _send(
        self, request: _Request, credential: Credential, timeout: float
    ) -> tuple[Connection, HTTPResponse]:
        try:
            connection = self._pool.take(credential, timeout)
        except NETWORK_ERRORS as error:
            raise unreachable(self.address, error) from error
        try:
            connection.sock.settimeout(timeout)
            connection.putrequest(request.method, request.target, skip_accept_encoding=True)
            for name, value in self._headers(request, credential):
                connection.putheader(name, value)
            connection.endheaders(request.body)
            return connection, connection.getresponse()
        except NETWORK_ERRORS as error:
            connection.close()
            self._pool.clear()  # What broke this one has most likely broken the rest.
            was_reused = connection.idle_since > 0
            if was_reused and request.method == "GET" and not isinstance(error, TimeoutError):
                return self._send(request, credential, timeout)
            raise unreachable(self.address, error, request.method) from error

    def _headers(self, request: _Request, credential: Credential) -> Iterator[tuple[str, str]]:
        yield "Accept", "application/json"
        yield "User-Agent", "apportion"
        yield from self._endpoint.headers
        if credential.token:
            yield "Authorization", f"Bearer {credential.token}"
        if request.body is not None:
            yield "Content-Type", request.content_type
            yield "Content-Length", str(len(request.body))

    def _finish(self, request: _Request, connection: Connection, response: HTTPResponse) -> bytes:
        try:
            data = response.read()
        except NETWORK_ERRORS as error:
            connection.close()
            raise unreachable(self.address, error, request.method) from error
        self._pool.give_back(connection)
        return data


def _pause_before_retry(request: _Request, error: ApiError, retry_after: str) -> float | None:
    # A disruption budget also says 429, but that is a decision, and the caller must plan again.
    if error.status == 429 and "DisruptionBudget" not in error.causes:
        retry_after = retry_after or "1"
    elif not (error.status == 503 and request.method == "GET" and retry_after):
        return None
    seconds = float(retry_after) if retry_after.isdecimal() else 1.0
    return max(seconds, 0.05) * random.uniform(1, 1.2)
