"""The solver as a proposer."""

from apportion.core.state import State
from apportion.solver.costs import victims_of
from apportion.solver.effort import Effort
from apportion.solver.exact import ExactRoute, small_scope
from apportion.solver.greedy import Greedy
from apportion.solver.result import Result
from apportion.solver.tidy import acceptable, without_spare_victims
from apportion.solver.turns import Turns
from apportion.spec.proposal import Proposal


def propose(state: State, time_limit: float) -> Proposal:
    effort = Effort(time_limit)
    greedy = Greedy(state)
    scope = small_scope(greedy)
    result = ExactRoute(greedy, scope, effort).run() if scope else None
    if result is None:
        turns = Turns(greedy.draft, lambda job: greedy.fit(job) or greedy.evict_for(job))
        while turns.take_next():
            pass
        starts = without_spare_victims(greedy.draft, greedy.costs)
        result = Result(acceptable(state, starts, greedy.costs), False, False)
    return Proposal(
        tuple(start.by_name(state) for start in result.starts),
        optimal=result.jobs_proved and result.victims_proved,
        victims_lower_bound=min(result.fewest_victims, len(victims_of(result.starts))),
    )
