"""Jobs that evicted one at a time choose their nodes and victims again, all together."""

from apportion.core.state.draft import Start
from apportion.solver.improve.fewest import Fewest
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort


def reopen(greedy: Greedy, best: list[Start], begins: int, effort: Effort) -> Fewest | None:
    """A search for the draft's jobs from the `begins`th on. Those that need no victim stay put.

    `best` is the draft as the kernel would accept it. If there is a search, the draft is left
    with only the jobs that stay.
    """
    earlier = set(list(greedy.draft.entries)[:begins])
    cleared = {v.node for start in best if start.job not in earlier for v in start.victims}
    staying = [s for s in best if s.job in earlier or _stands_alone(greedy, s, cleared)]
    fixed = {start.job for start in staying}
    moving = [start for start in best if start.job not in fixed]
    if not victims_of(moving) or not greedy.board.exact or effort.spent:
        return None
    greedy.replace(greedy.pinned, staying[greedy.pinned :])
    return Fewest(greedy, [start.job for start in moving], best, (), effort)


def _stands_alone(greedy: Greedy, start: Start, cleared: set[int]) -> bool:
    ties = greedy.draft.neighbours.ties
    tied = start.job.follows or any(ties(work).order_matters for work in start.job.tasks)
    return not start.victims and not tied and cleared.isdisjoint(start.nodes)
