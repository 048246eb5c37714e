"""The Python client, for those who own jobs."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar
from urllib.parse import quote, urlencode

from apportion.service.client.failover import Servers
from apportion.service.wire.jobs import (
    ENDED,
    Explanation,
    Job,
    JobPage,
    JobState,
    LogChunk,
    Submission,
)
from apportion.service.wire.status import Status
from apportion.spec.errors import InputError

PATIENCE = 30.0  # It outlasts a takeover.

_TO_ANSWER = 10.0  # After this a server counts as hung.
_HOLD = 10.0

_Answer = TypeVar("_Answer")


def route(*parts: str, **query: object) -> str:
    """Names stay names, whatever they hold."""
    for part in parts:
        if part in ("", ".", "..") or "/" in part or not part.isprintable():
            raise InputError("", f"{part[:200]!r} is not a name")
    given = {key: value for key, value in query.items() if value is not None}
    path = "/".join(quote(part, safe="") for part in ("v1", *parts))
    return f"/{path}?{urlencode(given, doseq=True, errors='replace')}".removesuffix("?")


class Client:
    """Each call is safe to repeat, and is repeated on each server for up to `patience` seconds."""

    def __init__(
        self,
        servers: str | Sequence[str] = (),
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        patience: float = PATIENCE,
    ) -> None:
        self._servers = Servers([servers] if isinstance(servers, str) else servers, token, ca_file)
        self._patience = patience

    def close(self) -> None:
        self._servers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, submission: Submission) -> Job:
        return self._call("POST", route("jobs"), Job, submission)

    def job(self, tenant: str, name: str, *, run: int | None = None) -> Job:
        return self._call("GET", route("jobs", tenant, name, run=run), Job)

    def jobs(self, *, tenant: str | None = None, states: Sequence[JobState] = ()) -> Iterator[Job]:
        after = None
        while True:
            page = self._call(
                "GET", route("jobs", tenant=tenant, state=states, after=after), JobPage
            )
            yield from page.jobs
            if (after := page.next) is None:
                return

    def wait(
        self, tenant: str, name: str, *, run: int | None = None, timeout: float | None = None
    ) -> Job:
        """The job, once it has ended. Raises TimeoutError."""
        deadline = None if timeout is None else time.monotonic() + timeout
        job = self.job(tenant, name, run=run)
        while job.state not in ENDED:
            hold = _HOLD if deadline is None else min(_HOLD, deadline - time.monotonic())
            if hold <= 0:
                raise TimeoutError(f"{tenant}/{name} is still {job.state}")
            path = route("jobs", tenant, name, run=job.run, wait=f"{hold:.3f}")
            job = self._call("GET", path, Job, held=hold)
        return job

    def explain(self, tenant: str, name: str) -> Explanation:
        return self._call("GET", route("jobs", tenant, name, "explain"), Explanation)

    def cancel(self, tenant: str, name: str, *, run: int | None = None) -> Job:
        """It is `stopping` until its processes are gone."""
        run = run or self.job(tenant, name).run  # So that a repeat cannot hit a later run.
        return self._call("POST", route("jobs", tenant, name, "cancel", run=run), Job)

    def logs(
        self,
        tenant: str,
        name: str,
        *,
        run: int | None = None,
        task: int = 0,
        attempt: int | None = None,
        follow: bool = False,
    ) -> Iterator[LogChunk]:
        """To `follow` goes on through later attempts until the job ends, unless one is named."""
        job = self.job(tenant, name, run=run)
        number, offset, hold = attempt or job.attempt, 0, int(_HOLD) if follow else 0
        while True:
            where = {"run": job.run, "task": task, "attempt": number or None, "offset": offset}
            path = route("jobs", tenant, name, "logs", **where, wait=hold)
            chunk = self._call("GET", path, LogChunk, held=hold)
            if chunk.data:
                yield chunk
            number, offset = chunk.attempt or number, chunk.next_offset
            if chunk.ended and follow and not attempt and not chunk.job_ended:
                number, offset = number + 1, 0
            elif chunk.ended or not (follow or chunk.data):
                return

    def status(self) -> Status:
        return self._call("GET", route("status"), Status)

    def _call(
        self,
        method: str,
        path: str,
        answer: type[_Answer],
        body: object = None,
        *,
        held: float = 0,
        repeatable: bool = True,
    ) -> _Answer:
        return self._servers.call(
            method,
            path,
            answer,
            body,
            timeout=held + _TO_ANSWER,
            patience=held + self._patience,
            repeatable=repeatable,
        )
