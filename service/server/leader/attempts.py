"""An attempt of a job, from its start to its end.

The kernel hears how a gang's members ended only once all are gone. Until then it holds the room of
each, so it never starts a part of the gang, and it retries or fails the whole.
"""

from collections import defaultdict
from itertools import chain, count

from apportion.core.cycle import Outcome
from apportion.service.server.leader import rollout_guards
from apportion.service.server.leader.records import AttemptRecord, Eviction, Member
from apportion.service.server.leader.runs import Run, job_of
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.agent import Ending
from apportion.service.wire.jobs import AttemptOutcome, JobState
from apportion.spec.model.events import Evicted, Placed, TimedOut
from apportion.spec.model.lifecycle import Phase

ATTEMPTS_KEPT = 100
DRAIN = "drain"

_USUAL_PORT = 29500  # torchrun's own default.
_LAPSED = Ending(how="lost", message="its lease expired")
_NEVER_STARTED = Ending(how="stopped", message="it never started")


def follow(server: ServerState, outcome: Outcome) -> None:
    """Carry out a cycle that has been committed."""
    placed: dict[str, dict[str, str]] = defaultdict(dict)
    live = server.runs.live
    for event in outcome.events:
        match event:
            case Placed(after=()):
                placed[job_of(event.task)][event.task] = event.node
    for name, nodes in placed.items():
        _begin(server, live[name], nodes, outcome.before.works[live[name].task(0)].grace)
    for event in outcome.events:
        match event:
            case Evicted() if run := server.runs.started.get(job_of(event.task)):
                _shorten_grace(server, run, event.until - event.at)
                evict(server, run, event.reason.value, job_of(event.for_task))
            case TimedOut() if run := server.runs.started.get(job_of(event.task)):
                stop(server, run, "timed_out", "it reached its maximum runtime")


def _begin(server: ServerState, run: Run, nodes: dict[str, str], grace: int) -> None:
    earlier = run.progress.attempts
    members = [Member(node=nodes[task]) for task in run.tasks]
    earlier.append(
        AttemptRecord(
            number=earlier[-1].number + 1 if earlier else 1,
            fence=server.books.leases[run.task(0)].fence,
            started=server.now,
            grace=grace,
            members=members,
            peers=tuple(server.nodes[member.node].address for member in members),
            port=_free_port(server, members[0].node),
        )
    )
    del earlier[:-ATTEMPTS_KEPT]
    for rank, member in enumerate(members):
        server.hosted[member.node][run.task(rank)] = run, rank
        server.changed.add(member.node)
    server.lost.pop(run.name, None)
    server.diagnoses.pop(run.name, None)
    server.save(run)


def _shorten_grace(server: ServerState, run: Run, grace: int) -> None:
    """The kernel counts on the room from then, even if the attempt is stopping already."""
    attempt = run.progress.attempts[-1]
    if grace < attempt.grace:
        attempt.grace = grace
        server.save(run)


def _free_port(server: ServerState, node: str) -> int:
    taken = {run.progress.attempts[-1].port for run, _ in server.hosted[node].values()}
    return next(
        p for p in chain(server.agent_status[node].ports, count(_USUAL_PORT)) if p not in taken
    )


def evict(server: ServerState, run: Run, reason: str, for_job: str | None = None) -> None:
    attempt = run.progress.attempts[-1]
    if not attempt.outcome:
        attempt.eviction = Eviction(at=server.now, reason=reason, for_job=for_job)
        server.evictions.append((run, attempt))
        cause = f"it was evicted for {for_job} ({reason})" if for_job else "its node is drained"
        stop(server, run, "evicted", cause)


def stop(server: ServerState, run: Run, outcome: AttemptOutcome, message: str) -> None:
    """The first cause stands."""
    attempt = run.progress.attempts[-1]
    if not attempt.outcome:
        attempt.outcome, attempt.message = outcome, message
        for rank, member in enumerate(attempt.members):
            server.changed.add(member.node)
            if member.instance is None and not member.ending:
                _note_ending(server, run, rank, _NEVER_STARTED)
        _settle_if_gone(server, run)


def end_member(server: ServerState, run: Run, rank: int, ending: Ending) -> None:
    """Every process of this member is gone."""
    attempt = run.progress.attempts[-1]
    _note_ending(server, run, rank, ending)
    if attempt.outcome or _succeeded(ending):
        _settle_if_gone(server, run)
    elif ending.how == "exited":
        attempt.exit_code = ending.exit_code
        stop(server, run, "failed", _told(run, rank, ending))
    else:
        stop(server, run, "lost", _told(run, rank, ending))


def expire_leases(server: ServerState) -> None:
    for task in server.leader.lapsed(server.now):
        if (found := server.runs.of_task(task)) and (attempt := found[0].attempt):
            run, rank = found
            if not attempt.members[rank].ending:
                end_member(server, run, rank, _LAPSED)


def conclude(server: ServerState, run: Run, result: JobState, message: str) -> None:
    run.progress.result, run.progress.ended, run.progress.message = result, server.now, message
    server.lost.pop(run.name, None)
    server.diagnoses.pop(run.name, None)
    server.save(run)


def _note_ending(server: ServerState, run: Run, rank: int, ending: Ending) -> None:
    member = run.progress.attempts[-1].members[rank]
    member.ending = ending
    del server.hosted[member.node][run.task(rank)]


def _succeeded(ending: Ending | None) -> bool:
    return ending is not None and ending.how == "exited" and ending.exit_code == 0


def _told(run: Run, rank: int, ending: Ending) -> str:
    who, code = "it" if run.submission.tasks == 1 else f"task {rank}", ending.exit_code
    if ending.how != "exited":
        what = f"was lost on {run.progress.attempts[-1].members[rank].node}"
    elif code is None:
        what = "could not start"
    else:
        what = f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
    return f"{who} {what}: {ending.message}" if ending.message else f"{who} {what}"


def _settle_if_gone(server: ServerState, run: Run) -> None:
    attempt = run.progress.attempts[-1]
    endings = [member.ending for member in attempt.members if member.ending]
    if len(endings) == len(attempt.members):
        lost = next((rank for rank, each in enumerate(endings) if each.how == "lost"), None)
        if all(map(_succeeded, endings)) and not run.progress.cancelled:
            attempt.outcome, attempt.message, attempt.exit_code = "succeeded", "", 0
        elif attempt.outcome == "failed" and lost is not None:
            # Its mates notice a dead machine long before its lease expires, and fail for that.
            attempt.outcome, attempt.message = "lost", _told(run, lost, endings[lost])
            attempt.exit_code = None
        elif attempt.outcome != "failed":
            attempt.exit_code = endings[0].exit_code
        attempt.ended = server.now
        _tell_kernel(server, run, attempt)
        _go_on(server, run, attempt)
    server.save(run)


def _tell_kernel(server: ServerState, run: Run, attempt: AttemptRecord) -> None:
    leader, now = server.leader, server.now
    drained = attempt.eviction is not None and attempt.eviction.reason == DRAIN
    for task, member in zip(run.tasks, attempt.members, strict=True):
        if attempt.outcome in ("succeeded", "failed"):
            leader.finish(now, task, attempt.fence, succeeded=attempt.outcome == "succeeded")
        elif drained or member.ending != _LAPSED or not leader.expire(now, task):
            leader.release(now, task, attempt.fence, blameless=drained)


def _go_on(server: ServerState, run: Run, attempt: AttemptRecord) -> None:
    books = server.books
    phases = {books.phases[task] for task in run.tasks}
    if phases == {Phase.PENDING}:
        if attempt.outcome == "lost":
            rollout_guards.note_loss(server, run.name)
        return
    server.leader.cancel(server.now, *run.tasks)  # No part of a gang may wait for the rest in vain.
    if run.progress.cancelled:
        conclude(server, run, "cancelled", "")
    elif attempt.outcome == "succeeded":
        conclude(server, run, "succeeded", "")
    else:
        cause = books.causes.get(run.task(0))
        conclude(
            server, run, "failed", f"{attempt.message}, and {cause}" if cause else attempt.message
        )
        if attempt.outcome == "lost":
            server.violations.append(("failed_recovery", f"{run.name} was lost, and has failed"))
