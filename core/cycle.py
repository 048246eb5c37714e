"""The one scheduling cycle: a pure function of a state and a proposer."""

from collections.abc import Callable
from dataclasses import dataclass

from apportion.core.draft import Draft
from apportion.core.jobs import Job
from apportion.core.kernel import Committed, commit
from apportion.core.pending import Diagnoser, Diagnosis
from apportion.core.state import State
from apportion.spec.events import Event
from apportion.spec.proposal import Proposal, Refusal

Proposer = Callable[[State], Proposal]


@dataclass(frozen=True, slots=True)
class Outcome:
    proposal: Proposal  # As committed: empty if the proposer's was refused.
    refusal: Refusal | None
    events: list[Event]
    draft: Draft
    waiting: dict[Job, Diagnosis]


def run_cycle(state: State, proposer: Proposer) -> Outcome:
    """A refused proposal changes nothing: every job then waits."""
    proposal, refusal = proposer(state), None
    result = commit(state, proposal)
    if isinstance(result, Refusal):
        proposal, refusal, result = Proposal(), result, Committed([], Draft(state))
    left = [job for job in state.waiting if job not in result.draft.entries]
    left.sort(key=lambda job: (-job.priority, job.created, job.name))
    waiting = {}
    if left:
        diagnoser = Diagnoser(result.draft, optimal=proposal.optimal)
        waiting = {job: diagnoser.diagnose(job) for job in left}
    return Outcome(proposal, refusal, result.events, result.draft, waiting)
