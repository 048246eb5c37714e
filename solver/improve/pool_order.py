"""Gives jobs back the pools that their tenants prefer, of which the searches know nothing."""

from collections.abc import Sequence

from apportion.core.commit.kernel import review
from apportion.core.state.draft import Draft, Entry, Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import Nodes
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.effort import Effort
from apportion.spec.model.proposal import Refusal

_SECONDS_PER_TASK = 4e-4  # To take it back, fit it and review it.
_ROUNDS_AT_ANY_COST = 3

_Regret = tuple[bool, bool, list[int]]


def prefer_pools(greedy: Greedy, starts: list[Start], effort: Effort) -> list[Start]:
    """The same jobs with the same victims. Those that evict nobody choose their nodes again."""
    nodes, loose = greedy.state.nodes, [s for s in starts[greedy.pinned :] if not s.victims]
    if not any(_is_displaced(nodes, start) for start in loose):
        return starts
    cost = _SECONDS_PER_TASK * sum(len(start.nodes) for start in starts)
    order, hurried, rounds = [start.job for start in loose], set[Job](), 0
    # First all of them, since two may have to swap. A job that is then left without room chooses
    # before the others; if even that fails, it stays where the search put it.
    while rounds < _ROUNDS_AT_ANY_COST or not effort.spent:
        rounds += 1
        effort.spend(cost)
        starts, stuck = _choose_again(greedy, starts, order)
        if not stuck:
            break
        order = [job for job in stuck if job not in hurried] + [j for j in order if j not in stuck]
        hurried.update(stuck)
    for place in range(greedy.pinned, len(starts)):
        start = starts[place]
        if not effort.spent and not start.victims and _is_displaced(nodes, start):
            effort.spend(cost)
            starts, _ = _choose_again(greedy, starts, [start.job])
    greedy.load(starts)
    return starts


def _choose_again(
    greedy: Greedy, starts: list[Start], jobs: Sequence[Job]
) -> tuple[list[Start], dict[Job, None]]:
    """The better plan, and the jobs that found no room when these were placed anew in turn."""
    moving = set(jobs)
    greedy.load([start for start in starts if start.job not in moving])
    if stuck := dict.fromkeys(job for job in jobs if not greedy.fit(job)):
        return starts, stuck
    again = [greedy.draft.entries[start.job].start for start in starts]
    if again == starts or isinstance(after := review(greedy.state, again), Refusal):
        return starts, {}
    greedy.load(starts)
    return (again if _regrets(after) < _regrets(greedy.draft) else starts), {}


def _regrets(draft: Draft) -> list[tuple[int, _Regret]]:
    """For each job in turn. Where it is guaranteed comes before what it prefers."""

    def regret(entry: Entry) -> tuple[int, _Regret]:
        return -entry.guarantor.depth, _regret(draft.state.nodes, entry.start)

    return list(map(regret, draft.entries.values()))


def _regret(nodes: Nodes, start: Start) -> _Regret:
    """In the order of `scopes`: whole in one pool, across the listed pools, and anywhere."""
    pools = start.job.tenant.pools
    ranks = sorted((nodes.rank(pools, node) for node in start.nodes), reverse=True)
    is_unlisted = ranks[0] == len(pools)
    return is_unlisted, not is_unlisted and ranks[0] != ranks[-1], ranks


def _is_displaced(nodes: Nodes, start: Start) -> bool:
    pools = start.job.tenant.pools
    return bool(pools) and any(nodes.rank(pools, node) for node in start.nodes)
