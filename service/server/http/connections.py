"""Bounds the connections that have no request under way, in time and in number."""

import asyncio
import resource
from contextlib import suppress

from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 30
MOST_CONNECTIONS = 10_000


def bounded_protocol() -> type[H11Protocol]:
    """Past the most, the longest idle is closed. So those who say nothing cannot bar an agent."""
    most = min(MOST_CONNECTIONS, _raise_file_limit() // 2)
    idle: dict[H11Protocol, asyncio.TimerHandle] = {}  # The longest idle is first.

    def stir(connection: H11Protocol) -> None:
        if timer := idle.pop(connection, None):
            timer.cancel()

    def drop(connection: H11Protocol) -> None:
        stir(connection)
        connection.connections.discard(connection)  # Now, or a burst would count it again.
        connection.transport.abort()

    class Protocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._look()
            if len(self.connections) > most:
                drop(next(iter(idle)))

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            self._look()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._look()

        def pause_writing(self) -> None:
            super().pause_writing()
            self._look()

        def resume_writing(self) -> None:
            super().resume_writing()
            self._look()

        def connection_lost(self, exc: Exception | None) -> None:
            stir(self)
            super().connection_lost(exc)

        def _look(self) -> None:
            """A part of a head buys no time, nor does a request behind an unread answer."""
            if self.cycle and not self.cycle.response_complete and not self.flow.write_paused:
                stir(self)
            elif self not in idle and self in self.connections:
                idle[self] = self.loop.call_later(IDLE_SECONDS, drop, self)

    return Protocol


def _raise_file_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MOST_CONNECTIONS
    wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        return wanted
    return soft
