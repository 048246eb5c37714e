"""Whether a tenant waits longer than it did, by more than chance would make it.

A harmless change reorders a few starts, and the order of all later ones follows. That alone can
double the p95 of a tenant with 30 jobs, so the rise that is allowed shrinks as its jobs grow.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

from apportion.sim.metrics.figures import spread
from apportion.sim.report import Check, JobReport, Run
from apportion.spec.output.units import show_count, show_duration

_NOISE = 12  # Over the root of the number of jobs, as a part of the old wait.
_LEAST_RISE = 0.5
_LEAST_SECONDS = 900
_LEAST_JOBS = 2  # One job can be unlucky.


def tenant_wait_checks(first: Run, second: Run, threshold: Fraction) -> Iterator[Check]:
    """It compares the same jobs, so a tenant may be new or renamed. One with no job is left out."""
    pairs = defaultdict(list)
    for old, new in zip(first.jobs, second.jobs, strict=False):
        if "refused" not in (old.state, new.state):
            pairs[new.tenant].append((_wait(old, first), _wait(new, second)))
    for tenant, waits in sorted(pairs.items()):
        before, after = (sorted(side) for side in zip(*waits, strict=True))
        yield _check(tenant, before, after, float(threshold))


def _wait(job: JobReport, run: Run) -> int:
    return (job.attempts[0].start if job.attempts else run.seconds) - job.submit


def _check(tenant: str, before: list[int], after: list[int], threshold: float) -> Check:
    rise = max(threshold, _LEAST_RISE, _NOISE / math.sqrt(len(before)))

    def most(wait: int) -> int:
        return wait + max(_LEAST_SECONDS, math.floor(wait * rise))

    old, new = spread(before).p95 or 0, spread(after).p95 or 0
    worse = sum(now > most(was) for was, now in zip(before, after, strict=True))
    message = (
        f"{show_duration(old)} -> {show_duration(new)}; wanted at most {show_duration(most(old))} "
        f"for {show_count(len(before), 'job')}"
    )
    is_chance = new > most(old) and worse < _LEAST_JOBS
    return Check(
        metric="wait.p95",
        subject=f"tenant={tenant}",
        before=old,
        after=new,
        passed=new <= most(old) or is_chance,
        message=message + ", but one job alone may be chance" * is_chance,
    )
