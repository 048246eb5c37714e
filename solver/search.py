"""The solver as a proposer."""

from math import inf

from apportion.core.state.state import State
from apportion.solver.exact import ExactRoute, small_scope
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.bounds import unavoidable_victims
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.result import Result
from apportion.solver.tiers import TieredRoute
from apportion.spec.model.proposal import Proposal

# What is left of the time limit goes on putting the answer together.
_SEARCH_SHARE = 0.9


def propose(state: State, time_limit: float, *, clocked: bool = True) -> Proposal:
    """Unless `clocked`, only counted work ends the search, however long that takes."""
    if not state.nodes.all or not state.waiting:
        return Proposal(optimal=True)
    work = time_limit * _SEARCH_SHARE
    effort = Effort(work, work if clocked else inf)
    greedy = Greedy(state)
    result = _search(greedy, effort)
    floor = result.fewest_victims
    if floor < len(victims_of(result.starts)):
        floor = max(floor, unavoidable_victims(greedy, result.starts))
    proved = result.jobs_proved and result.victims_proved
    if state.tenants.lent_keys:  # The proofs speak only of this cycle's cut of private room.
        proved, floor = (
            len(result.starts) == len(state.waiting) and not victims_of(result.starts),
            0,
        )
    return Proposal(
        tuple(start.by_name(state) for start in result.starts),
        optimal=proved,
        victims_lower_bound=floor,
    )


def _search(greedy: Greedy, effort: Effort) -> Result:
    scope = small_scope(greedy)
    exact = ExactRoute(greedy, scope, effort.part(0.6)).run() if scope else None
    if exact and exact.victims_proved:
        return exact
    tiered = TieredRoute(greedy, effort).run()
    if exact is None:
        return tiered
    if {start.job for start in exact.starts} != {start.job for start in tiered.starts}:
        return exact
    cheaper = min(tiered, exact, key=lambda result: greedy.costs.of_plan(result.starts))
    return Result(cheaper.starts, True, cheaper.victims_proved, cheaper.fewest_victims)
