"""A task's output on disk. Past the cap, its beginning and its end are kept."""

from contextlib import suppress
from pathlib import Path

_NOTE_BYTES = 100


class CappedLog:
    """A full disk loses output, and never holds the task up."""

    def __init__(self, file: Path, most_bytes: int) -> None:
        self._stream = file.open("ab", buffering=0)
        self._tail_bytes = most_bytes // 16
        self._room = most_bytes - self._tail_bytes - 2 * _NOTE_BYTES
        self._tail = bytearray()
        self._left_out = 0

    def write(self, data: bytes) -> None:
        head, rest = data[: self._room], data[self._room :]
        self._room -= len(head)
        self._append(head)
        if rest:
            if not self._tail:
                self._append(b"\n[apportion: the log is full; its end follows at exit]\n")
            self._tail += rest
            excess = max(len(self._tail) - self._tail_bytes, 0)
            self._left_out += excess
            del self._tail[:excess]

    def close(self) -> None:
        if self._left_out:
            self._append(b"[apportion: %d bytes are left out]\n" % self._left_out)
        self._append(bytes(self._tail))
        self._stream.close()

    def _append(self, data: bytes) -> None:
        with suppress(OSError):
            self._stream.write(data)
