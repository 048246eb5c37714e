"""What the cluster had up, and what jobs held and waited for, over time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from apportion.sim.metrics.steps import Steps, Stretch, ratio
from apportion.sim.record import JobRecord, Record, held_by
from apportion.spec.model.amounts import CPU, SLOTS, is_device, is_gpu, total


def waits(job: JobRecord, end: int) -> Iterator[tuple[int, int]]:
    """Each stretch of waiting, perhaps empty: one before each attempt, and one if it is pending."""
    since = job.submission.submit
    for attempt in job.attempts:
        yield since, attempt.start
        since = attempt.end
    if job.state == "pending":
        yield since, end


def downtime(record: Record) -> Iterator[tuple[int, int, str]]:
    """When each node was lost. Outages that overlap count once."""
    back: dict[str, int] = defaultdict(int)
    for outage in sorted(record.outages, key=lambda outage: outage.at):
        until = record.end if outage.duration is None else outage.at + outage.duration
        until = min(until, record.end)
        for node in outage.nodes:
            since = max(outage.at, back[node])
            if since < until and node in record.nodes:
                back[node] = until
                yield since, until, node


@dataclass(frozen=True)
class Usage:
    """Of some jobs. `held` and `asked` have a column for each of the capacity's resources."""

    held: Steps
    share: Steps
    asked: Steps  # By those that wait.
    waiting: Steps  # How many do.
    passed_over: Steps  # How many of those wait for more than the next pass.


class Capacity:
    def __init__(self, record: Record) -> None:
        self.end, self._policies = record.end, record.policies
        whole = total(node.allocatable for node in record.nodes.values())
        self.resources = sorted(key for key, amount in whole.items() if amount and key != SLOTS)
        stretches: list[Stretch] = [(0, self.end, whole)]
        stretches += [  # Backwards, so that they are taken away.
            (until, since, record.nodes[node].allocatable)
            for since, until, node in downtime(record)
        ]
        self.up = Steps.summing(stretches, self.resources)

    def headline(self, jobs: Iterable[JobRecord]) -> str:
        """Of what jobs ask for: a GPU, another device or CPU; among equals, the most asked for."""
        asked = total(held_by(job.submission) for job in jobs)
        return max(
            (key for key in self.resources if key in asked),
            key=lambda key: (is_gpu(key), is_device(key), key == CPU, asked[key]),
            default=CPU,
        )

    def held(self, jobs: Iterable[JobRecord]) -> Steps:
        stretches = (
            (attempt.start, attempt.end, held_by(job.submission))
            for job in jobs
            for attempt in job.attempts
        )
        return Steps.summing(stretches, self.resources)

    def share(self, held: Steps) -> Steps:
        """The dominant share of what is up."""
        times = np.union1d(held.times, self.up.times)
        return Steps(times, ratio(held.at(times), self.up.at(times)).max(axis=1, initial=0))

    def usage(self, jobs: Sequence[JobRecord]) -> Usage:
        held = self.held(jobs)
        stretches = (
            (since, until, {**held_by(job.submission), SLOTS: 1})  # One slot, to count the job.
            for job in jobs
            for since, until in waits(job, self.end)
            if since < until
        )
        long_waits = (
            (since, until, {SLOTS: 1})
            for job in jobs
            for since, until in waits(job, self.end)
            if until - since > self._tick(since)
        )
        passed_over = Steps.summing(long_waits, [SLOTS])
        queue = Steps.summing(stretches, [*self.resources, SLOTS])
        return Usage(
            held,
            self.share(held),
            asked=Steps(queue.times, queue.values[:, :-1]),
            waiting=Steps(queue.times, queue.values[:, -1]),
            passed_over=Steps(passed_over.times, passed_over.values[:, 0]),
        )

    def _tick(self, time: int) -> int:
        return next(each.policy.tick for each in reversed(self._policies) if each.at <= time)
