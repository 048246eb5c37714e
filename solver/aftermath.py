"""The cluster once a plan is carried out, and the kernel's verdict on more starts in it."""

from collections.abc import Mapping

from msgspec.structs import replace

from apportion.core.commit.kernel import Committed, commit
from apportion.core.cycle import Outcome
from apportion.core.state.fold import fold
from apportion.core.state.state import State
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.events import Placed
from apportion.spec.model.proposal import Proposal, ProposedStart, Refusal


def aftermath(outcome: Outcome) -> Cluster:
    """All that leaves is gone, every placement is bound, and no nomination is left."""
    events = (replace(e, after=()) if isinstance(e, Placed) else e for e in outcome.events)
    cluster = fold(outcome.before.cluster, events, outcome.before.policy)
    tasks = {
        name: replace(task, nominated=None) if task.nominated else task
        for name, task in cluster.tasks.items()
        if not task.terminating
    }
    return replace(cluster, tasks=tasks)


def commit_places(state: State, places: Mapping[str, str]) -> Committed | Refusal:
    """Have the kernel start waiting tasks on these nodes, in this order and without victims."""
    jobs = dict.fromkeys(state.job_of[state.works[name]] for name in places)
    starts = (
        ProposedStart.on(
            {work.name: places[work.name] for work in job.tasks if work.name in places}
        )
        for job in jobs
    )
    return commit(state, Proposal(tuple(starts)))
