"""Logs go up on a thread of their own, so that no lease waits for them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from apportion.adapters.machine.linux import boot_time
from apportion.service.agent.attempts import Attempt, Attempts
from apportion.service.client.failover import Servers, ServiceError
from apportion.service.wire.agent import LogReceipt, LogUpload
from apportion.service.wire.common import MAX_LOG_CHUNK

_EVERY = 0.5
_TO_ANSWER = 10


class Uploader:
    def __init__(
        self, servers: Servers, node: str, attempts: Attempts, on_sent: Callable[[], None]
    ) -> None:
        self._servers, self._node, self._attempts, self._on_sent = servers, node, attempts, on_sent
        self._receipts: WeakKeyDictionary[Attempt, LogReceipt] = WeakKeyDictionary()
        self._hurry = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def hurry(self) -> None:
        self._hurry.set()

    def _run(self) -> None:
        while True:
            self._hurry.wait(_EVERY)
            self._hurry.clear()
            with suppress(ServiceError):  # The server's log or the agent's loop says what is wrong.
                for attempt in self._attempts:
                    if attempt.process and not attempt.log_sent:
                        self._send(attempt, attempt.process.log)

    def _send(self, attempt: Attempt, log: Path) -> None:
        """One chunk, so that a talkative task holds up no other."""
        had_ended = attempt.result is not None
        before = self._receipts.get(attempt, LogReceipt(size=0))
        data = b""
        with suppress(OSError), log.open("rb") as stream:
            stream.seek(before.size)
            data = b"" if before.full else stream.read(MAX_LOG_CHUNK)
        if not data:
            if had_ended:
                attempt.log_sent = True
                self._on_sent()
            return
        self._receipts[attempt] = after = self._upload(attempt, before.size, data)
        if after != before:
            attempt.log_moved = boot_time()
            if had_ended or len(data) == MAX_LOG_CHUNK:
                self.hurry()

    def _upload(self, attempt: Attempt, offset: int, data: bytes) -> LogReceipt:
        task, fence = attempt.record.task, attempt.record.fence
        upload = LogUpload(node=self._node, task=task, fence=fence, offset=offset, data=data)
        try:
            return self._servers.call(
                "POST", "/v1/agent/logs", LogReceipt, upload, timeout=_TO_ANSWER
            )
        except ServiceError as error:
            if error.reason in ("not_found", "forbidden", "conflict"):
                return LogReceipt(size=offset, full=True)
            raise
