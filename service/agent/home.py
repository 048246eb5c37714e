"""The agent's folder: one folder for each attempt that it holds, and the jobs' checkpoints."""

import fcntl
import os
import secrets
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from apportion.spec.errors import InputError

_RECORD = "record.json"
_BOOT = Path("/proc/sys/kernel/random/boot_id")


class Record(Struct, frozen=True, kw_only=True):
    """Stored before the attempt starts, so that whatever runs can be accounted for."""

    task: str
    fence: int
    key: str
    grace: int
    request: dict[str, int] = {}
    devices: tuple[str, ...] = ()
    checkpoints: str = ""
    alone: bool = True  # No other task uses that folder.
    saved: int = 0  # The time of its mark when it started.


class Home:
    """One agent at a time holds it. Others may pass through it to a checkpoint, but not list it."""

    def __init__(self, path: Path, checkpoints: Path | None = None) -> None:
        self.path = path.absolute()
        self.checkpoints = (checkpoints or path / "checkpoints").absolute()
        self._attempts = self.path / "attempts"
        try:
            for folder in (self.path, self.checkpoints):
                folder.mkdir(0o711, parents=True, exist_ok=True)
            self._attempts.mkdir(0o700, exist_ok=True)
            self.instance = self._claim()
        except BlockingIOError:
            fix = "stop it, or give this one another --name or --state"
            raise InputError(str(path), "another agent uses this folder", fix=fix) from None
        except OSError as error:
            cause = f"cannot be the agent's folder: {error.strerror}"
            raise InputError(error.filename or str(path), cause) from error

    def _claim(self) -> str:
        """The lock lasts as long as this process. The name lasts until the machine restarts."""
        lock = os.open(self.path / "instance", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (seed := os.read(lock, 100)):
            os.write(lock, seed := secrets.token_hex(16).encode())
        # A copy of the folder is another instance: it holds none of the pipes.
        inode = b"%d" % os.fstat(lock).st_ino
        return sha256(seed + inode + _BOOT.read_bytes()).hexdigest()[:32]

    def records(self) -> dict[Path, Record]:
        found = {}
        for folder in self._attempts.iterdir():
            try:
                found[folder] = msgspec.json.decode((folder / _RECORD).read_bytes(), type=Record)
            except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
                self.discard(folder)  # It was cut off before its start, or while being discarded.
        return found

    def store(self, record: Record) -> Path:
        """It need not outlast the machine: no task does, and the instance is then another."""
        folder = self._attempts / secrets.token_hex(12)
        folder.mkdir()
        try:
            (folder / _RECORD).write_bytes(msgspec.json.encode(record))
        except OSError:
            self.discard(folder)
            raise
        return folder

    def discard(self, folder: Path) -> None:
        with suppress(OSError):
            (folder / _RECORD).unlink()
        shutil.rmtree(folder, ignore_errors=True)

    def checkpoint_folder(self, key: str, identity: list[int] | None) -> Path:
        if Path(key).name != key or key in ("", ".."):
            raise ValueError(f"{key!r} cannot name a folder")
        folder = self.checkpoints / key
        folder.mkdir(0o700, exist_ok=True)
        if identity:
            os.chown(folder, *identity[:2], follow_symlinks=False)
        return folder

    def trouble(self) -> str | None:
        """Why no task should be sent here."""
        try:
            if shutil.disk_usage(self._attempts).free < 2**20:
                return "the disk of its agent's folder is full"
        except OSError as error:
            return f"its agent's folder cannot be used: {error.strerror}"
        return None
