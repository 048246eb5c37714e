"""What a guard on a new policy watches for. Each finding goes into `ServerState.violations`."""

from datetime import datetime

from apportion.core.cycle import Outcome
from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.state.jobs import Job
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.policy import Guard
from apportion.spec.model.events import Promised, Withdrawn
from apportion.spec.output.plan import PendingReason as Reason
from apportion.spec.output.units import show_duration

# The job itself, or the machines, would hold it up under any policy.
_NOT_FOR_WANT_OF_SHARE = (Reason.BACKOFF, Reason.SHAPE, Reason.CONSTRAINT)


def guard(server: ServerState) -> Guard | None:
    """That of the current version, while it lasts."""
    version = server.version
    if not version.guard:
        return None
    applied = datetime.fromisoformat(version.applied).timestamp()
    return version.guard if server.now <= applied + version.guard.within else None


def note_promises(server: ServerState, outcome: Outcome) -> None:
    for event in outcome.events:
        match event:
            # A job that was cancelled has been let down by nobody.
            case Promised(cause=str()) | Withdrawn() if event.job in server.books.tasks:
                cause = f"the promise to {event.job} was not kept: {event.cause}"
                server.violations.append(("missed_promise", cause))


def note_loss(server: ServerState, job: str) -> None:
    if guard(server):
        server.lost[job] = server.now


def short_of_guarantee(outcome: Outcome, waiting: dict[Job, Diagnosis]) -> set[str]:
    """The tenants with a job that waits, though their own guarantee has room for it."""
    guarantees = outcome.draft.state.guarantees
    return {
        job.tenant.name
        for job, diagnosis in waiting.items()
        if diagnosis.reason not in _NOT_FOR_WANT_OF_SHARE
        and job.tenant.guarantee
        and not any(entry.tenant is job.tenant for entry in outcome.draft.entries)
        and guarantees.best_guarantor(job)[0] is job.tenant
    }


def note_delays(server: ServerState) -> None:
    if not (terms := guard(server)):
        return
    for tenant, since in server.short_since.items():
        if server.now - since > terms.share_for:
            waited = show_duration(server.now - since)
            server.violations.append(("share", f"{tenant} has waited {waited} for its guarantee"))
    for job, since in list(server.lost.items()):
        if server.now - since > terms.recovery_for:
            del server.lost[job]
            waited = show_duration(server.now - since)
            server.violations.append(
                ("failed_recovery", f"{job} was lost {waited} ago, and still waits")
            )
