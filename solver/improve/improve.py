"""The search of one neighbourhood: the LP picks nodes and gives a floor, and CP-SAT solves them."""

from dataclasses import replace
from itertools import islice

import numpy as np

from apportion.core.state.draft import Start
from apportion.solver.improve.neighbourhoods import MOST_MOVED, Neighbourhood
from apportion.solver.improve.victims import VictimSearch
from apportion.solver.lp.columns import UNIT
from apportion.solver.lp.diving import PatternLp
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Layout, Scope, realise
from apportion.solver.problem.answer import UNKNOWN, Answer
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort


def improve(greedy: Greedy, part: Neighbourhood, effort: Effort) -> Answer:
    """Start the stuck job, or else find cheaper victims. The draft is left with the best plan."""
    before = part.plan or greedy.draft.starts
    greedy.load(part.kept)
    if part.plan is None:
        answer = _start_stuck(greedy, part, before, effort)
    elif part.scope:
        answer = _cheapest_of_all(greedy, part, part.scope, part.plan, effort)
    else:
        answer = VictimSearch(greedy, part.jobs, part.plan, part.quiet, effort).run()
    greedy.load(answer.starts or before)
    return answer


def _start_stuck(
    greedy: Greedy, part: Neighbourhood, before: list[Start], effort: Effort
) -> Answer:
    arrays, candidates, job = greedy.arrays, greedy.candidates, part.jobs[-1]
    may_evict = job not in part.quiet and candidates.within_reach([job]).any()
    reach = (
        candidates.within_reach(j for j in part.jobs if j not in part.quiet) & candidates.present
    )
    # One-at-a-time choices waste disruption budgets, and the nodes that a gang's members need.
    if may_evict and not part.scope and arrays.exact and (candidates.by_budget or job.tasks[1:]):
        lp = PatternLp(greedy, part.jobs, reach, (), effort)
        master = lp.master(UNIT * candidates.group_sizes, (), effort.part(0.7))
        if master.places_all and (starts := lp.dive(master)):
            return Answer(starts, proved=False)
    if effort.spent or (not part.scope and len(job.tasks) > MOST_MOVED):
        return UNKNOWN
    from apportion.solver.cpsat.queries import Query

    if part.scope:
        return Query(greedy, part.jobs, part.scope, part.quiet, part.evictor).feasible(effort)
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
        if starts := Query(greedy, part.jobs, scope, quiet).feasible(effort.part(0.5)).starts:
            return Answer(starts, proved=False)
    return UNKNOWN


def _cheapest_of_all(
    greedy: Greedy, part: Neighbourhood, scope: Scope, plan: list[Start], effort: Effort
) -> Answer:
    from apportion.solver.cpsat.queries import Query

    cost = greedy.costs.of_plan
    query = Query(greedy, part.jobs, scope, part.quiet)
    answer = query.cheapest(effort, plan)
    if (best := answer.starts) is None or cost(best) > cost(plan):
        return Answer(plan, proved=not victims_of(plan))
    # Jobs that can live on leftovers evict only where that costs less.
    riders = {start.job for start in plan if not start.victims}
    if any(start.victims and start.job in riders for start in best):
        strict = replace(query, quiet=riders).cheapest(effort.part(0.5, 0.3), best).starts
        best = strict if strict and cost(strict) <= cost(best) else best
    count = len(victims_of(best))
    plainly = greedy.costs.starting(start.job for start in best).counts_plainly
    floor = count * answer.proved if plainly else answer.fewest_victims
    return Answer(_with_soft_ties(greedy, part, best), answer.proved or not count, floor)


def _with_soft_ties(greedy: Greedy, part: Neighbourhood, plan: list[Start]) -> list[Start]:
    """The model knows no preferences among new tasks, so such tasks are placed again."""
    chosen, ties = plan[len(part.kept) :], greedy.draft.neighbours.ties
    slots = [
        ([work], [node])
        for start in chosen
        for work, node in start.tasks
        if start.victims or not (ties(work).likes or ties(work).spreads)
    ]
    if len(slots) == sum(len(start.nodes) for start in chosen):
        return plan
    quiet = {start.job for start in chosen if not start.victims}
    again = realise(greedy, part.jobs, Layout(slots, victims_of(plan)), quiet)
    return again if again and greedy.costs.of_plan(again) == greedy.costs.of_plan(plan) else plan
