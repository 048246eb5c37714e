"""The attempts that this node holds, from before each starts until the server has its result."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from apportion.adapters.machine.cgroups import Cgroup
from apportion.adapters.machine.linux import boot_time
from apportion.adapters.machine.orders import How, Launch, Result, Term
from apportion.adapters.machine.process import Process
from apportion.service.agent.environment import SAVED, Account, variables_for
from apportion.service.agent.home import Home, Record
from apportion.service.agent.offer import GPU
from apportion.service.wire.agent import Ending, Held, Orders, Start
from apportion.spec.model.amounts import CPU
from apportion.spec.rules.leases import LeaseTerms, gone_by

MOST_LOG_BYTES = 64 * 2**20

_FOR_THE_LOG = 5000  # Milliseconds for which a result waits on a log that makes no progress.

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Attempt:
    record: Record
    process: Process | None  # None if it never started.
    result: Result | None = None
    stopping: bool = False
    log_sent: bool = False  # Whole, after its end.
    log_moved: int = 0

    def __str__(self) -> str:
        return f"{self.record.task} (fence {self.record.fence})"

    def held(self) -> Held:
        record, ended = self.record, None
        log_is_due = self.process and boot_time() - self.log_moved < _FOR_THE_LOG
        if self.result and (self.log_sent or not log_is_due):
            ended = Ending(**self.result._asdict())
        saved = _saved_at(Path(record.checkpoints)) if record.checkpoints else 0
        return Held(
            task=record.task,
            fence=record.fence,
            stopping=self.stopping,
            gone=self.result is not None,
            checkpoints=saved if saved > record.saved else 0,
            ended=ended,
        )


class Attempts:
    def __init__(
        self, home: Home, account: Account, devices: tuple[str, ...], cgroup: Cgroup | None
    ) -> None:
        self._home, self._account, self._devices, self._cgroup = home, account, devices, cgroup
        self._all = {
            (record.task, record.fence): Attempt(record, Process(folder))
            for folder, record in home.records().items()
        }
        for attempt in self:
            _log.info("adopted %s", attempt)

    def __iter__(self) -> Iterator[Attempt]:
        return iter(list(self._all.values()))

    def running(self) -> list[Attempt]:
        return [attempt for attempt in self if attempt.result is None]

    def collect(self) -> bool:
        """Whether any has newly ended."""
        ended = False
        for attempt in self.running():
            if attempt.process and (result := attempt.process.result()):
                attempt.log_moved, attempt.result, ended = boot_time(), result, True
                _log.info("%s %s", attempt, _in_words(result))
        return ended

    def obey(self, orders: Orders, asked_at: int) -> None:
        for gone in orders.forget:
            if (attempt := self._all.get((gone.task, gone.fence))) and attempt.result:
                self._forget(attempt)
        for grant in orders.leases:
            if (attempt := self._all.get((grant.task, grant.fence))) and attempt.process:
                attempt.process.renew(_term(asked_at, grant.seconds, attempt.record.grace))
        for stop in orders.stop:
            never = Record(task=stop.task, fence=stop.fence, key="", grace=0)
            attempt = self._all.setdefault(
                (stop.task, stop.fence), Attempt(never, None, Result("stopped"))
            )
            self.stop(attempt, stop.grace, "stopped", stop.reason)
        for start in orders.start:
            # One whose lease is half spent comes again at once, with a fresh one.
            is_fresh = boot_time() - asked_at < 500 * start.seconds
            if is_fresh and (start.task, start.fence) not in self._all:
                self._all[start.task, start.fence] = self._start(start, asked_at)

    def stop(self, attempt: Attempt, grace: int, how: How, reason: str) -> None:
        if attempt.process and attempt.result is None:
            attempt.process.stop(1000 * grace, how)
            if not attempt.stopping:
                _log.info("stopping %s: %s", attempt, reason)
        attempt.stopping = True

    def _start(self, start: Start, asked_at: int) -> Attempt:
        taken = {device for attempt in self.running() for device in attempt.record.devices}
        wanted = start.request.get(GPU, 0)
        devices = tuple(device for device in self._devices if device not in taken)[:wanted]
        record = Record(task=start.task, fence=start.fence, key=start.key, grace=start.grace)
        folder = cgroup = None
        try:
            if len(devices) < wanted:
                raise ValueError(f"only {len(devices)} of the node's GPUs are free")
            checkpoints = self._home.checkpoint_folder(start.key, self._account.identity)
            record = replace(
                record,
                request=start.request,
                devices=devices,
                checkpoints=str(checkpoints),
                alone=start.world_size == 1,
                saved=_saved_at(checkpoints),
            )
            folder = self._home.store(record)
            cgroup = self._cgroup_for(folder.name, start)
            launch = Launch(
                command=list(start.command),
                environment=variables_for(start, self._account, devices, checkpoints),
                directory=str(Path(self._account.directory, start.directory or "")),
                grace=1000 * start.grace,
                most_log_bytes=MOST_LOG_BYTES,
                identity=self._account.identity,
                cgroup=str(cgroup.path) if cgroup else None,
            )
            term = _term(asked_at, start.seconds, start.grace)
            attempt = Attempt(record, Process.start(folder, launch, term))
            _log.info("started %s", attempt)
        except (OSError, ValueError) as error:
            if cgroup:
                cgroup.remove()
            if folder:
                self._home.discard(folder)
            message = f"its agent could not start it: {error}"[:500]
            attempt = Attempt(record, None, Result("lost", message=message))
            _log.warning("%s: %s", attempt, message)
        return attempt

    def _cgroup_for(self, name: str, start: Start) -> Cgroup | None:
        if self._cgroup is None:
            return None
        cgroup = Cgroup(self._cgroup.path / f"apportion-{name}")
        cgroup.path.mkdir()
        cgroup.limit(start.request.get(CPU, 0), start.request.get("memory", 0))
        return cgroup

    def _forget(self, attempt: Attempt) -> None:
        record = attempt.record
        del self._all[record.task, record.fence]
        if attempt.process:
            self._home.discard(attempt.process.folder)
        succeeded = attempt.result == Result("exited", 0)
        if record.checkpoints and record.alone and succeeded:
            with suppress(OSError):  # Only an empty one goes.
                Path(record.checkpoints).rmdir()


def _term(asked_at: int, seconds: int, grace: int) -> Term:
    terms = LeaseTerms(1000 * seconds, 1000 * grace)
    return Term(lapses=asked_at + terms.duration, gone_by=gone_by(asked_at, terms))


def _saved_at(checkpoints: Path) -> int:
    try:
        return min(max((checkpoints / SAVED).lstat().st_mtime_ns, 0), 2**63 - 1)
    except OSError:
        return 0


def _in_words(result: Result) -> str:
    said = {"exited": f"exited with {result.exit_code}", "stopped": "stopped", "lost": "is lost"}
    return ": ".join(filter(None, (said[result.how], result.message)))
