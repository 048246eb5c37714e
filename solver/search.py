"""The solver as a proposer: the one entry point of `plan`, `kube`, `serve` and `simulate`."""

from math import inf

from apportion.core.state.state import State
from apportion.solver.greedy_pass import GreedyPass
from apportion.solver.improve.improver import TooHardError
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.bounds import meets_its_floor, unavoidable_victims
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.spec.model.proposal import Proposal

QUICK = 0.25
"""A time limit for thousands of cycles in a row: only gangs, ties and bursts get a search."""

_SEARCH_SHARE = 0.9  # The rest of the time limit goes on putting the answer together.


def propose(state: State, time_limit: float, *, clocked: bool = True) -> Proposal:
    """Unless `clocked`, only counted work ends the search, and a state has only one answer."""
    if not state.nodes.all or not state.waiting:
        return Proposal(optimal=True)
    work = time_limit * _SEARCH_SHARE
    effort = Effort(work, work if clocked else inf)
    try:
        answer = GreedyPass(greedy := Greedy(state), effort, as_whole=True).run()
    except TooHardError:
        answer = GreedyPass(greedy := Greedy(state), effort, as_whole=False).run()
    starts, proved, floor = answer.starts or [], answer.proved, answer.fewest_victims
    if state.tenants.lent_keys:  # The proofs speak only of this cycle's cut of private room.
        proved, floor = len(starts) == len(state.waiting) and not victims_of(starts), 0
    elif floor < len(victims_of(starts)):
        floor = max(floor, unavoidable_victims(greedy, starts))
        proved = proved or meets_its_floor(greedy, starts, floor)
    return Proposal(
        tuple(start.by_name(state) for start in starts), optimal=proved, victims_lower_bound=floor
    )


def propose_quickly(state: State) -> Proposal:
    return propose(state, QUICK, clocked=False)
