"""Turns a list of starts, each sound when it was made, into one that the kernel accepts."""

from collections.abc import Sequence

from apportion.core.commit.kernel import review
from apportion.core.state.draft import Draft, Start
from apportion.core.state.state import State
from apportion.solver.preemption.victim_sets import spare
from apportion.solver.problem.costs import Costs, victims_of
from apportion.spec.model.amounts import total
from apportion.spec.model.proposal import Refusal


def without_spare_victims(draft: Draft, costs: Costs) -> list[Start]:
    """The draft's starts, less the victims that later ones made needless. The draft is kept."""
    starts, gone = draft.starts, dict(draft.gone)
    if not gone:
        return starts
    victims = victims_of(starts)
    posted = total(entry.postings for entry in draft.entries.values())
    spare(draft, victims, posted, draft.placed, costs.starting(draft.entries))
    needed = set(victims)
    for victim, job in gone.items():
        if victim not in needed:
            draft.evict(victim, job)
    return [Start(s.job, s.nodes, tuple(v for v in s.victims if v in needed)) for s in starts]


def acceptable(state: State, starts: Sequence[Start], costs: Costs) -> list[Start]:
    """Drops starts until the rest pass. It seldom has to drop any."""
    starts = list(starts)
    while isinstance(refusal := review(state, starts), Refusal):
        culprit = state.job_of[state.works[refusal.task]]
        draft = Draft(state)
        for start in starts:
            if start.job is not culprit:
                draft.push(start)
        starts = without_spare_victims(draft, costs)
    return starts
