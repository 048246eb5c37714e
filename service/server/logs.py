"""Tasks' output, in one file for each task of each attempt."""

import logging
import os
import shutil
import threading
from pathlib import Path

from apportion.service.server.errors import RequestError
from apportion.service.wire.agent import LogReceipt
from apportion.service.wire.common import MAX_LOG_CHUNK

MOST_BYTES = 256 * 2**20

_SPARED_BYTES = 2**30  # Or a twentieth of a small disk: the ledger may be on it too.
_CUT = b"\n[apportion: the server keeps no more of this log]\n"
_log = logging.getLogger(__name__)


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._writing = folder, threading.Lock()
        self._trouble = ""

    def _path(self, key: str, attempt: int, rank: int) -> Path:
        return self._folder / key / f"{attempt}.{rank}.log"

    def append(self, key: str, attempt: int, rank: int, offset: int, data: bytes) -> LogReceipt:
        """Bytes that it has already are skipped, and a gap is refused."""
        path = self._path(key, attempt, rank)
        try:
            with self._writing:
                size = path.stat().st_size if path.exists() else 0
                if size >= MOST_BYTES:
                    return LogReceipt(size=size, full=True)
                if self._is_nearly_full():
                    self._complain("its disk is nearly full")
                    return LogReceipt(size=size, full=True)
                if offset <= size and (fresh := data[size - offset :][: MOST_BYTES - size]):
                    path.parent.mkdir(mode=0o700, exist_ok=True)
                    size += len(fresh)
                    with open(path, "ab", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                        file.write(fresh + _CUT if size >= MOST_BYTES else fresh)
                    self._trouble = ""
        except OSError as error:
            self._complain(error.strerror or str(error))
            raise RequestError("unavailable", f"cannot keep the log: {error.strerror}") from None
        return LogReceipt(size=size, full=size >= MOST_BYTES)

    def _complain(self, trouble: str) -> None:
        """No agent does, and a job's result does not wait for its log."""
        if trouble != self._trouble:
            self._trouble = trouble
            _log.warning("jobs' output cannot be kept in %s: %s", self._folder, trouble)

    def _is_nearly_full(self) -> bool:
        disk = shutil.disk_usage(self._folder)
        return disk.free < min(_SPARED_BYTES, disk.total // 20)

    def read(self, key: str, attempt: int, rank: int, offset: int) -> tuple[bytes, bool]:
        """Also returns whether that reaches the end."""
        try:
            with self._path(key, attempt, rank).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                file.seek(min(offset, size))
                data = file.read(MAX_LOG_CHUNK)
        except FileNotFoundError:
            return b"", True
        except OSError as error:
            raise RequestError("unavailable", f"cannot read the log: {error.strerror}") from None
        return data, offset + len(data) >= size

    def drop(self, keys: list[str]) -> None:
        for key in keys:
            shutil.rmtree(self._folder / key, ignore_errors=True)
