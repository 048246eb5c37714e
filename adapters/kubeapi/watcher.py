"""Keeps a sink up to date with one collection, whatever happens to the connection."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Protocol

import msgspec

from apportion.adapters.kubeapi.client import Client, Listing, Query
from apportion.adapters.kubeapi.discovery import FRESH_SECONDS, UnreadableVersionError
from apportion.adapters.kubeapi.errors import ApiError, KubeError, UnreachableError
from apportion.adapters.kubeapi.stream import Stream

_log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0


class Sink(Protocol):
    """Called on the watcher's thread, in order. An exception leads to a new list."""

    def replace(self, objects: list[msgspec.Raw], /) -> None:
        """The whole collection. What it leaves out is gone."""

    def change(self, type: str, raw: msgspec.Raw, /) -> None:
        """`type` is ADDED, MODIFIED or DELETED."""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str


class _Versioned(msgspec.Struct):
    metadata: _Metadata


_events = msgspec.json.Decoder(_Event)
_versions = msgspec.json.Decoder(_Versioned)


class Watcher:
    """Lists `path`, then watches it, on a thread of its own.

    `locate` says where the kind is now, the best path first, if it can move. One that is nowhere is
    empty, and is looked for again every `absent_seconds`. The server is asked to end each watch
    after `watch_seconds`, so a connection that is silent for a third longer is dead.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        sink: Sink,
        *,
        query: Query | None = None,
        locate: Callable[[], list[str]] | None = None,
        relist_seconds: float = 1800,
        absent_seconds: float = FRESH_SECONDS,
        watch_seconds: int = 30,
    ) -> None:
        self.path = path
        self.synced = threading.Event()  # The sink has had its first list.
        self.error: Exception | None = None  # Why the sink may be behind, until it is over.
        self._client, self._sink, self._query = client, sink, dict(query or {})
        self._locate, self._absent_seconds = locate, absent_seconds
        self._relist_seconds, self._watch_seconds = relist_seconds, watch_seconds
        self._version: str | None = None
        self._relist_at = 0.0
        self._present: bool | None = None  # As of the last list.
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._stream: Stream | None = None
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """A request that hangs is left behind; its answer reaches no sink."""
        with self._lock:
            self._stopped.set()
            if self._stream is not None:
                self._stream.interrupt()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(1)

    def _run(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while not self._stopped.is_set():
            began = time.monotonic()
            try:
                self._list_and_watch()
            except Exception as error:
                self._note(error)
            # Even a watch that ends well must not be reopened in a tight loop.
            if time.monotonic() - began > _LONGEST_PAUSE_SECONDS and self.error is None:
                pause = _FIRST_PAUSE_SECONDS
            else:
                self._stopped.wait(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def _note(self, error: Exception) -> None:
        may_move = self._locate and isinstance(error, ApiError) and error.is_unavailable
        if not isinstance(error, KubeError) or _needs_a_list(error) or may_move:
            self._version = None
        if self._stopped.is_set() and isinstance(error, UnreachableError):
            return  # The interruption was ours.
        if str(error) != str(self.error):
            expected = isinstance(error, KubeError)
            level = logging.INFO if _needs_a_list(error) else logging.WARNING
            _log.log(level, "watching %s: %s", self.path, error, exc_info=not expected)
        self.error = error

    def _list_and_watch(self) -> None:
        if self._version is None or time.monotonic() >= self._relist_at:
            self._list()
        if self._version is None:
            self._stopped.wait(self._absent_seconds)
        else:
            self._watch(self._version)

    def _list(self) -> None:
        self._version = None
        listing, unreadable = None, None
        try:
            listing = self._fetch()
        except UnreadableVersionError as error:
            unreadable = error  # No operator can mend that, so it must not hold up all the rest.
            self._note(error)
        items, version = listing or ([], None)
        if self._stopped.is_set():
            return
        if listing or self._present is not False:
            self._sink.replace(items)
        self._version, self._present, self.error = version, listing is not None, unreadable
        self._relist_at = time.monotonic() + self._relist_seconds * random.uniform(0.8, 1)
        self.synced.set()

    def _fetch(self) -> Listing | None:
        if self._locate is None:
            return self._client.list_all(self.path, self._query)
        # A server that is starting can leave a kind out of discovery, so the last path goes first.
        failure: KubeError | None = None
        if self._present:
            try:
                return self._client.list_all(self.path, self._query)
            except ApiError as error:
                # Rights are checked first, so even a kind that is gone can be forbidden.
                if error.is_unavailable:
                    failure = error
                elif error.status not in (403, 404):
                    raise
        for path in self._locate():
            try:
                listing = self._client.list_all(path, self._query)
            except (ApiError, UnreachableError) as error:
                if isinstance(error, ApiError) and not error.is_unavailable:
                    raise
                failure = failure or error
                continue
            if failure and path != self.path:
                _log.warning("watching %s, as another version fails: %s", path, failure)
            self.path = path
            return listing
        if failure:
            raise failure
        return None

    def _watch(self, version: str) -> None:
        seconds = max(1, math.ceil(min(self._watch_seconds, self._relist_at - time.monotonic())))
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": seconds,
        }
        with closing(self._client.stream(self.path, query, silence=seconds * 4 / 3 + 1)) as stream:
            with self._lock:
                if self._stopped.is_set():
                    return
                self._stream, self.error = stream, None
            try:
                for line in stream:
                    if self._stopped.is_set():
                        return
                    self._take(line)
            finally:
                with self._lock:
                    self._stream = None

    def _take(self, line: bytes) -> None:
        try:
            event = _events.decode(line)
        except msgspec.DecodeError:
            raise UnreachableError("the watch broke off inside an event") from None
        if event.type == "ERROR":
            raise ApiError.from_answer(event.object)
        version = _versions.decode(event.object).metadata.resource_version
        if event.type != "BOOKMARK":
            self._sink.change(event.type, event.object)
        self._version = version


def _needs_a_list(error: Exception) -> bool:
    """The version is too old, or from before a restore, or the kind has been removed."""
    return isinstance(error, ApiError) and (
        error.status in (404, 410) or "ResourceVersionTooLarge" in error.causes
    )
