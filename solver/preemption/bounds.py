"""Cheap proofs by counting: that a job cannot start, and that some victims cannot be avoided."""

from collections import Counter
from collections.abc import Container, Sequence
from math import inf

import numpy as np

from apportion.core.state.affinity.groups import Groups, has_groups
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.work import Work
from apportion.solver.placement.domains import main_group
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.floors import Floors
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.node_arrays import copies, fits
from apportion.solver.problem.node_table import Ints, Mask
from apportion.solver.problem.shapes import equal_tasks
from apportion.spec.model.amounts import add_to, total


def is_hopeless(greedy: Greedy, job: Job, quiet: Container[Job], effort: Effort) -> bool:
    """Whether the job cannot start beside those chosen, even with all that they may evict gone."""
    jobs = [*greedy.draft.entries, job]
    effort.spend(3e-4 + len(jobs) * 1e-6)
    reach = greedy.candidates.within_reach(each for each in jobs if each not in quiet)
    return _exceeds_a_limit(greedy, jobs, reach) or _lacks_room(greedy, jobs, reach, effort)


def _exceeds_a_limit(greedy: Greedy, jobs: list[Job], reach: Mask) -> bool:
    accounts, candidates = greedy.state.accounts, greedy.candidates
    own = total(accounts.limit_postings(work, ()) for work in jobs[-1].tasks)
    if not own:
        return False
    used = {account: greedy.state.used.get(account, 0) for account in own}
    for job in jobs[:-1]:
        for work in job.tasks:
            add_to(used, accounts.limit_postings(work, ()))
    for account in own:
        guarantors = [candidates.works[i] for i in candidates.holding(account) if reach[i]]
        used[account] -= accounts.held_by(guarantors).get(account, 0)
    return any(accounts.exceeded(used, own))


def _lacks_room(greedy: Greedy, jobs: list[Job], reach: Mask, effort: Effort) -> bool:
    state, arrays = greedy.state, greedy.arrays
    if not arrays.exact:
        return False
    rooms = np.maximum(arrays.initially_free + greedy.candidates.freed(reach), 0)

    def possible(work: Work) -> Mask:
        return arrays.mask(state.eligible(work)) & fits(arrays.vector(work), rooms)

    own = [group[0] for group in equal_tasks(state, jobs[-1:], by_limits=False)]
    if not all(possible(work).any() for work in own):
        return True
    groups = equal_tasks(state, jobs, by_limits=False)
    requests: Ints = arrays.vectors(group[0] for group in groups)
    counts = np.array([len(group) for group in groups], dtype=np.int64)
    where = np.array([arrays.mask(state.eligible(group[0])) for group in groups])
    for asked, room in zip(requests.T, rooms.T.copy(), strict=True):
        where &= asked[:, None] <= room
    effort.spend(len(jobs) * 3e-6 + where.size * 1e-8)
    for work in own:
        request, nodes = arrays.vector(work), possible(work)
        for among in (nodes, where[(requests[:, request > 0] > 0).all(axis=1)].any(axis=0)):
            confined = ~(where & ~among).any(axis=1)
            if (counts[confined] @ requests[confined] > rooms[among].sum(axis=0)).any():
                return True
        no_smaller = ~(where & ~nodes).any(axis=1) & (requests >= request).all(axis=1)
        if counts[no_smaller].sum() > copies(request, rooms[nodes]).sum():
            return True
    return False


def unavoidable_victims(greedy: Greedy, starts: Sequence[Start]) -> int:
    """How many of the largest possible victims it takes to make up what the cluster lacks.

    Above the lowest priority that the plan evicts, no more may go than it has.
    """
    arrays, candidates = greedy.arrays, greedy.candidates
    if not arrays.exact:
        return 0
    jobs = [start.job for start in starts]
    asked = arrays.vectors(work for job in jobs for work in job.tasks).sum(axis=0)
    lack = asked - np.maximum(arrays.initially_free, 0).sum(axis=0)
    reach = candidates.within_reach(jobs)
    counts = Counter(map(greedy.costs.level, victims_of(starts)))
    lowest = min(counts) if greedy.costs.counts_plainly else inf
    pools = [candidates.sizes[reach & (candidates.levels <= lowest)]]
    for level, count in counts.items():
        if level > lowest:
            pools.append(
                _descending(candidates.sizes[reach & (candidates.levels == level)])[:count]
            )
    largest = _descending(np.concatenate(pools))
    in_all = int(((largest.cumsum(axis=0) < lack).sum(axis=0) + (lack > 0)).max())
    among = reach & (candidates.levels <= (max(counts) if greedy.costs.counts_plainly else inf))
    return max(in_all, *(_in_best_domain(greedy, s.job, among) for s in starts))


def meets_its_floor(greedy: Greedy, starts: Sequence[Start], floor: int) -> bool:
    """Whether every job starts, with as few victims as can be and none above the lowest level."""
    candidates, victims = greedy.candidates, victims_of(starts)
    if len(starts) < len(greedy.state.waiting) or len(victims) != floor or not victims:
        return False
    lowest = candidates.levels[candidates.within_reach(start.job for start in starts)].min()
    return greedy.costs.counts_plainly and all(greedy.costs.level(v) == lowest for v in victims)


def _in_best_domain(greedy: Greedy, job: Job, among: Mask) -> int:
    """The fewest victims for a gang that must choose a domain, were it the only job to start."""
    state, arrays = greedy.state, greedy.arrays
    if not has_groups(state.neighbours, job.tasks):
        return 0
    groups = Groups(state.neighbours, job.tasks, state.eligible, lambda *_: 0)
    main = main_group(groups.root)
    if not main.required or any(map(state.neighbours.present, main.required)):
        return 0
    domains, ranks = groups.domains(main, state.nodes.everything), np.zeros(len(among), np.int64)
    each = Floors(arrays, greedy.candidates, arrays.initially_free, among, ranks).of(main, domains)
    return min(each, default=(0, 0))[1]


def _descending(sizes: Ints) -> Ints:
    """Each resource is sorted by itself."""
    return -np.sort(-sizes, axis=0)
