"""A layout says how many tasks of each kind go on each node, and who may go to make room."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from apportion.core.commit.kernel import review
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.work import Work
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.preemptor import Preemptor
from apportion.solver.preemption.tidy import without_spare_victims
from apportion.solver.problem.node_arrays import fits
from apportion.solver.problem.node_table import Mask
from apportion.spec.model.proposal import Refusal


@dataclass(frozen=True, slots=True)
class Scope:
    """The nodes and the victims that a search may use."""

    nodes: Mask
    victims: Mask


@dataclass(frozen=True, slots=True)
class Layout:
    slots: Sequence[tuple[Sequence[Work], list[int]]]  # Equal tasks, and the nodes they share out.
    victims: list[Work]


def realise(
    greedy: Greedy, jobs: Sequence[Job], layout: Layout, quiet: Container[Job]
) -> list[Start] | None:
    """Every start of the draft with `jobs` added as laid out, if the kernel would accept that.

    Jobs that the layout leaves out are added greedily. The draft is left as it was.
    """
    count, preemptor = len(greedy.draft.entries), Preemptor(greedy)
    pool = np.zeros(len(greedy.candidates.works), dtype=np.bool_)
    pool[[greedy.candidates.index[victim] for victim in layout.victims]] = True
    slots: dict[Work, list[int]] = {}
    for works, nodes in layout.slots:
        shared = list(nodes)
        slots.update((work, shared) for work in works[: len(nodes)])
    left_out = [job for job in jobs if not all(work in slots for work in job.tasks)]
    skipped = set(left_out)

    def as_laid_out(job: Job) -> bool:
        nodes = tuple(_take_slot(greedy, work, slots[work]) for work in job.tasks)
        return preemptor.settle_on(job, nodes, None if job in quiet else pool)

    done = all(as_laid_out(job) for job in jobs if job not in skipped) and all(
        greedy.fit(job) or (job not in quiet and preemptor.evict_for(job)) for job in left_out
    )
    starts = without_spare_victims(greedy.draft, greedy.costs) if done else None
    greedy.rewind(count)
    return None if starts is None or isinstance(review(greedy.state, starts), Refusal) else starts


def _take_slot(greedy: Greedy, work: Work, nodes: list[int]) -> int:
    """Earlier jobs get the slots that are free now, then those that need no more victims."""
    arrays, request = greedy.arrays, greedy.arrays.vector(work)
    free = arrays.free[nodes]
    now = fits(request, free - arrays.leaving[nodes]) & ~arrays.mask(arrays.held_up(work))[nodes]
    ease = fits(request, free).astype(np.int64) + now
    if (neighbours := greedy.draft.neighbours).ties(work).order_matters:
        ease += (
            4 * arrays.mask(neighbours.within_skew(work) & neighbours.meeting_affinity(work))[nodes]
        )
    return nodes.pop(int(ease.argmax()))
