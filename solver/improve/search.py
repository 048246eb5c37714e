"""The search of one neighbourhood: by CP-SAT if it is small, and otherwise by the LP."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from apportion.core.state.draft import Start
from apportion.solver.improve.neighbourhoods import Neighbourhood
from apportion.solver.improve.victims import VictimSearch
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Scope
from apportion.solver.preemption.preemptor import Preemptor
from apportion.solver.problem.answer import UNKNOWN, Answer
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort

if TYPE_CHECKING:
    from apportion.solver.cpsat.queries import Query


def improve(greedy: Greedy, part: Neighbourhood, effort: Effort) -> Answer:
    """Start the stuck job, or else find cheaper victims. The draft is left with the best plan."""
    before = part.plan or greedy.draft.starts
    greedy.load(part.kept)
    if part.plan is None and part.scope:
        answer = _query(greedy, part, part.scope).feasible(effort)
    elif part.plan is None:
        answer = _start_stuck(greedy, part, before, effort)
    elif part.scope:
        answer = _cheapest(greedy, _query(greedy, part, part.scope), part.plan, effort)
    else:
        answer = VictimSearch(greedy, part.jobs, part.plan, part.quiet, effort).run()
    greedy.load(answer.starts or before)
    return answer


def _query(greedy: Greedy, part: Neighbourhood, scope: Scope) -> "Query":
    from apportion.solver.cpsat.queries import Query

    return Query(greedy, part.jobs, scope, part.quiet, part.evictor)


def _start_stuck(
    greedy: Greedy, part: Neighbourhood, before: list[Start], effort: Effort
) -> Answer:
    arrays, candidates, job = greedy.arrays, greedy.candidates, part.jobs[-1]
    may_evict = bool(candidates.within_reach([job]).any())
    if len(job.roles) == 1 and job.tasks[0] not in greedy.state.ties:
        effort.spend(1e-3 * len(job.tasks))
        if not greedy.fit(job) and not (may_evict and Preemptor(greedy).evict_for(job)):
            return UNKNOWN  # Equal tasks leave greed no choice, so the others were not in the way.
        greedy.rewind(len(part.kept))
    reach = (
        candidates.within_reach(j for j in part.jobs if j not in part.quiet) & candidates.present
    )
    costs = greedy.costs.starting([*greedy.draft.entries, *part.jobs])
    nodes = np.zeros(len(arrays.free), dtype=np.bool_)
    nodes[[node for start in before[len(part.kept) :] for node in start.nodes]] = True
    for work in {greedy.state.shape(w): w for each in part.jobs for w in each.tasks}.values():
        promising = candidates.promising(
            work, reach, arrays.mask(greedy.state.eligible(work)), costs
        )
        nodes[list(islice(promising, len(job.tasks) + 2 if work in job.tasks else 2))] = True
        effort.spend(1e-3)
    scope = Scope(nodes, candidates.on_nodes(nodes))
    # It evicts only if it cannot do without; `quiet` keeps the others from evicting for it.
    for quiet in ({*part.quiet, job}, part.quiet)[: 1 + may_evict]:
        if (
            starts := _query(greedy, replace(part, quiet=quiet), scope)
            .feasible(effort.part(0.5))
            .starts
        ):
            return Answer(starts, proved=False)
    return UNKNOWN


def _cheapest(greedy: Greedy, query: "Query", plan: list[Start], effort: Effort) -> Answer:
    cost, answer = greedy.costs.of_plan, query.cheapest(effort, plan)
    if (best := answer.starts) is None or cost(best) > cost(plan):
        return Answer(plan, proved=False)
    # Jobs that can live on leftovers evict only where that costs less.
    riders = {start.job for start in plan if not start.victims}
    if cost(best) == cost(plan):
        best = plan
    elif any(start.victims and start.job in riders for start in best):
        strict = replace(query, quiet=riders).cheapest(effort.part(0.5, 0.3), best).starts
        best = strict if strict and cost(strict) <= cost(best) else best
    count = len(victims_of(best))
    plainly = greedy.costs.starting(start.job for start in best).counts_plainly
    return Answer(
        best,
        answer.proved or not count,
        count * answer.proved if plainly else answer.fewest_victims,
    )
