"""Why each job that a cycle has left still waits, and until when."""

from apportion.core.cycle import Outcome
from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.explain.pending import Diagnoser
from apportion.core.explain.start_times import StartTimes
from apportion.core.memo import memoized
from apportion.core.reservations.keeper import has_aged
from apportion.core.state.jobs import Job
from apportion.spec.model.events import Promised, Reserved, Withdrawn


@memoized
def why_waiting(outcome: Outcome) -> dict[Job, Diagnosis]:
    """The most urgent job first."""
    return diagnose(outcome, outcome.left())


def diagnose(outcome: Outcome, jobs: list[Job]) -> dict[Job, Diagnosis]:
    if not jobs:
        return {}
    diagnoser = Diagnoser(outcome.draft, optimal=outcome.proposal.optimal)
    waiting = {job: diagnoser.diagnose(job) for job in jobs}
    if not outcome.before.ages:
        return waiting
    changed = any(isinstance(event, Promised | Reserved | Withdrawn) for event in outcome.events)
    if not changed and not any(has_aged(job, outcome.before.now) for job in jobs):
        times = StartTimes(outcome.draft.state, outcome.left())
        return {job: times.annotate(job, diagnosis) for job, diagnosis in waiting.items()}
    after = outcome.before.after(outcome.events)
    times = StartTimes(after, (job for job in after.waiting if job not in after.nominees))
    return {
        job: times.annotate(after.job_of[after.works[job.name]], diagnosis)
        for job, diagnosis in waiting.items()
    }
