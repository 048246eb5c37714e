"""Moves that would start the jobs which a plan leaves waiting on fragmentation."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.core.explain.waiting import why_waiting
from apportion.core.state.fold import fold, unbound
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.solver.aftermath import aftermath, commit_places
from apportion.solver.defragment.movable import Movable
from apportion.solver.defragment.moves import MoveSearch, Places
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.proposal import Refusal
from apportion.spec.output.plan import Defragmentation, Move, PendingReason

MOST_JOBS = 10


def defragmentations(outcome: Outcome) -> tuple[Defragmentation, ...]:
    """The most urgent job first. Each entry builds on those before it."""
    jobs = [
        j for j, why in why_waiting(outcome).items() if why.reason is PendingReason.FRAGMENTATION
    ]
    if not jobs:
        return ()
    adviser = _Adviser(outcome)
    entries: dict[Job, Defragmentation] = {}
    failed: set[Hashable] = set()
    for job in jobs:
        signature = outcome.draft.state.signature(job)
        orphaned = job.follows and not (job.follows in entries and entries[job.follows].starts)
        if signature in failed or (orphaned and job.follows not in outcome.draft.entries):
            continue
        entries[job] = adviser.advise(job)
        if not entries[job].starts:
            failed.add(signature)
        if len(entries) == MOST_JOBS:
            break
    return tuple(entries.values())


def _waiting_again(cluster: Cluster, names: Iterable[str]) -> Cluster:
    tasks = {name: unbound(cluster.tasks[name]) for name in names}
    return replace(cluster, tasks={**cluster.tasks, **tasks})


class _Adviser:
    def __init__(self, outcome: Outcome) -> None:
        cluster = self._cluster = self._accepted = aftermath(outcome)
        movable, before = Movable(outcome, cluster), outcome.before
        loose = self._loose = State(
            _waiting_again(cluster, movable.names), before.policy, before.now
        )
        homes = {
            loose.works[name]: loose.nodes.index[cluster.tasks[name].node or ""]
            for name in movable.names
        }
        self._search = MoveSearch(loose, homes, movable, self._accepts)

    def advise(self, job: Job) -> Defragmentation:
        found = self._search.find([self._loose.works[work.name] for work in job.tasks])
        if found is None:
            return Defragmentation(job=job.name)
        self._search.keep(found.places)
        places = self._by_name(found.places)
        moves = tuple(
            Move(task=name, from_node=home, to_node=node)
            for name, node in places.items()
            if (home := self._cluster.tasks[name].node)
        )
        self._cluster = self._accepted  # The search returns the last answer that was accepted.
        starts = {work.name: places[work.name] for work in job.tasks}
        return Defragmentation(job=job.name, moves=moves, starts=starts, fewest=found.fewest)

    def _by_name(self, places: Places) -> dict[str, str]:
        return {work.name: self._loose.nodes.all[node].name for work, node in places.items()}

    def _accepts(self, places: Places) -> bool:
        named = self._by_name(places)
        state = State(_waiting_again(self._cluster, named), self._loose.policy, self._loose.now)
        verdict = commit_places(state, named)
        if isinstance(verdict, Refusal):
            return False
        self._accepted = fold(state.cluster, verdict.events, state.policy)
        return True
