"""What the status of each waiting pod should say."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from apportion.core.cycle import Outcome
from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.explain.estimates import Estimate, estimates, rounded, said
from apportion.core.explain.readers import Reader, reader_of
from apportion.core.explain.waiting import why_waiting
from apportion.core.ledger.delays import AWAITS_RETRY, AWAITS_VOLUME
from apportion.core.state.jobs import Job
from apportion.service.kube.writes import Showing
from apportion.solver.autoscale.demand import growth, is_at_limit
from apportion.spec.model.amounts import add_to
from apportion.spec.model.events import Placed
from apportion.spec.output.phrases import Say, show
from apportion.spec.output.plan import PendingReason as Reason
from apportion.spec.output.units import show_time

UNSCHEDULABLE = "Unschedulable"
"""The cluster autoscaler adds nodes for a pod whose PodScheduled is False for just this reason."""

_NODES_WOULD_HELP = (
    *(Reason.SHAPE, Reason.CONSTRAINT, Reason.CAPACITY, Reason.FRAGMENTATION),
    *(Reason.DISRUPTION_BUDGET, Reason.PROTECTED),
)
_LONGEST_MESSAGE = 900  # Before the estimate. An Event holds 1,024 characters.
_ESTIMATE = re.compile(r"estimated start ([-0-9T:]{19}Z)(?=[^;]*$)")
_LEAST_SHIFT = 600


class Notice(NamedTuple):
    headline: str  # The start of its message. A change to the rest can wait.
    showing: Showing
    estimate: int | None = None  # The estimated start with which its message ends.

    def beside(self, shown: Showing, now: int) -> Showing:
        """With the estimate that is shown, while that is near enough."""
        if self.estimate is None or not (match := _ESTIMATE.search(shown.message)):
            return self.showing
        try:
            old = datetime.fromisoformat(match[1]).timestamp()
        except ValueError:  # Somebody else has written it.
            return self.showing
        if abs(old - self.estimate) > max(_LEAST_SHIFT, (self.estimate - now) / 3):
            return self.showing
        return self.showing._replace(message=_ESTIMATE.sub(match[0], self.showing.message))

    def is_news(self, shown: Showing) -> bool:
        """`deferred` is not, as the next cycle mostly knows better."""
        if shown.nominated != self.showing.nominated:
            return True
        is_shown = shown.reason == self.showing.reason and shown.message.startswith(self.headline)
        return not is_shown and not self.headline.startswith(Reason.DEFERRED)


def notices(outcome: Outcome, now: int | None = None) -> Iterator[tuple[str, Notice]]:
    """By the name of the pod, the most pressing first. Estimates are as of `now`."""
    now = max(now or 0, outcome.before.now)
    for work, event in outcome.placed.items():
        if event.after:
            notice = _of_nominee(event, reader_of(outcome.before, work.name))
            yield work.name, _with_estimate(notice, _when_cleared(outcome, event, now))
    used, estimated = dict(outcome.draft.used), estimates(outcome, now)
    for job, diagnosis in why_waiting(outcome).items():
        reader = reader_of(outcome.before, job.name)
        notice = _of_waiting(diagnosis, _reason(outcome, job, diagnosis, used), reader)
        notice = _with_estimate(notice, estimated.get(job))
        # The API server itself says of a gated pod that it is gated.
        yield from ((work.name, notice) for work in job.tasks if not work.task.gates)


def _reason(
    outcome: Outcome, job: Job, diagnosis: Diagnosis, used: dict[tuple[str, str, str], int]
) -> str:
    """New nodes help only as many of a tenant's jobs as its limits leave room for."""
    own, state = diagnosis.reason.title().replace("_", ""), outcome.draft.state
    lacks_room = diagnosis.reason in _NODES_WOULD_HELP
    if not lacks_room and diagnosis.reason not in (Reason.QUOTA, Reason.CLAIMED):
        return own
    if is_at_limit(state, job, used):
        return Reason.QUOTA.title() if lacks_room else own
    # Only a trial can tell whether what keeps a job from the room that there is would yield.
    if not lacks_room and job.name not in growth(outcome).starts:
        return own
    add_to(used, state.accounts.job_limits(job, ()))
    return UNSCHEDULABLE


def _of_waiting(diagnosis: Diagnosis, reason: str, reader: Reader) -> Notice:
    promise = "" if diagnosis.start_by is None else f", start_by {show_time(diagnosis.start_by)}"
    headline = f"{diagnosis.reason}{promise}: "
    message = reader.show(diagnosis.cause)
    if diagnosis.reason in _NODES_WOULD_HELP and reason != UNSCHEDULABLE:
        message += "; new nodes would not help, as a limit would stop it then"
    return Notice(headline, Showing(reason, (headline + message)[:_LONGEST_MESSAGE]))


def _with_estimate(notice: Notice, estimate: Estimate | None) -> Notice:
    if estimate is None:
        return notice
    showing = notice.showing._replace(message=f"{notice.showing.message}; {show(said(estimate))}")
    return Notice(notice.headline, showing, estimate if isinstance(estimate, int) else None)


def _when_cleared(outcome: Outcome, event: Placed, now: int) -> Estimate:
    state = outcome.before
    if not all(name in state.works for name in event.after):
        return Say.NOT_BY_ROOM()
    leaving = [state.works[name] for name in event.after]
    evicted = outcome.evicted
    return rounded(
        max(evicted[w].until if w in evicted else state.bookings.end(w) for w in leaving), now
    )


def _of_nominee(event: Placed, reader: Reader) -> Notice:
    if event.after in ((AWAITS_VOLUME,), (AWAITS_RETRY,)):
        reason = "Provisioning" if event.after == (AWAITS_VOLUME,) else "Backoff"
        what = event.after[0]
    else:
        reason, what = "Preempting", f"{reader.names(event.after)} to be gone"
    headline = f"room is held on {event.node}: "
    return Notice(headline, Showing(reason, f"{headline}it waits for {what}", event.node))
