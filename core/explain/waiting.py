"""Why each job that a cycle has left still waits, and until when."""

from apportion.core.cycle import Outcome
from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.explain.pending import Diagnoser
from apportion.core.explain.start_times import StartTimes
from apportion.core.memo import memoized
from apportion.core.state.jobs import Job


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
    after = outcome.before.after(outcome.events)
    start_times = StartTimes(after)
    return {
        job: start_times.annotate(after.job_of[after.works[job.name]], diagnosis)
        for job, diagnosis in waiting.items()
    }
