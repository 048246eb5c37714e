"""One job in a run: its progress, its checkpoints and its record."""

from dataclasses import dataclass, field

from apportion.sim.record import Attempt, AttemptOutcome, JobRecord, PromiseOutcome, PromiseRecord


@dataclass(eq=False, slots=True)
class LiveJob:
    record: JobRecord
    tasks: list[str]
    saved: int = 0  # Seconds of progress that outlive an attempt.
    failed: int = 0
    interval: int | None = None  # Between this attempt's checkpoints.
    attempt: Attempt | None = None  # While its processes run.
    stop: AttemptOutcome | None = None  # Why it has been told to stop.
    stops_at: int = 0  # When it will have, if so.
    hosts: dict[str, str] = field(default_factory=dict)

    def begin(self, now: int, class_interval: int | None) -> tuple[int, AttemptOutcome] | None:
        """Start an attempt on `hosts`. Returns when and how it ends if it is left alone."""
        job = self.record.submission
        self.attempt = Attempt(start=now, end=now, nodes=tuple(map(self.hosts.pop, self.tasks)))
        self.record.attempts.append(self.attempt)
        self.record.state, self.stop = "running", None
        self.interval = job.checkpoint or class_interval
        self.close_promise(now, "kept")
        if job.duration is None:
            return None
        left = job.duration - self.saved
        return (
            (now + left // 2, "failed") if self.failed < job.failures else (now + left, "succeeded")
        )

    def last_save(self, now: int) -> int:
        """When this attempt last saved its work, or else its start."""
        start = self.record.attempts[-1].start
        return now - (now - start) % self.interval if self.interval else start

    def end(self, now: int, outcome: AttemptOutcome) -> None:
        attempt, self.attempt = self.record.attempts[-1], None
        attempt.end, attempt.outcome = now, outcome
        self.failed += outcome == "failed"
        if outcome != "evicted":
            attempt.reason = attempt.evicted_for = None
        if outcome not in ("succeeded", "running"):
            attempt.lost = now - self.last_save(now)
            self.saved += now - attempt.start - attempt.lost
            self.record.state = "pending"

    def promise(self, now: int, start_by: int, cause: str | None) -> None:
        self.close_promise(now, "moved", cause)
        self.record.promises.append(PromiseRecord(made=now, start_by=start_by))

    def close_promise(self, now: int, outcome: PromiseOutcome, cause: str | None = None) -> None:
        """Whatever becomes of it after its `start_by`, it was missed."""
        for promise in self.record.promises[-1:]:
            if promise.outcome == "open":
                promise.outcome = "missed" if now > promise.start_by else outcome
                promise.cause = cause
