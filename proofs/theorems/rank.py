"""The rank of a state, which every plan raises.

Standing is worked out by visiting *seats*. A seat is one job at one depth, within its tenant's fair
share or not. Write 1 for a seat that holds its job and 0 for any other. Those digits, in the order
of the visit and read as a binary number, are the rank.
"""

from itertools import product

from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.spec.rules import preemption


def rank(state: State) -> int:
    """Comparable between states that have the same jobs."""
    jobs, shares = [*state.running, *state.waiting], state.standing.shares
    seats = {
        job: (guarantor.depth, not (shares and shares.excesses.get(job)))
        for job, guarantor in state.guarantors.items()
    }
    deepest, value = max((job.tenant.depth for job in jobs), default=0), 0
    for depth, in_share in product(range(deepest, -1, -1), (True, False)):
        for job in sorted(jobs, key=lambda job: _turn(job, depth)):
            value = 2 * value + (seats.get(job) == (depth, in_share))
    return value


def _turn(job: Job, depth: int) -> tuple[bool, bool, tuple[bool, int, int], str]:
    is_spared = preemption.is_spared(job.opts_out, depth, job.tenant.own_depth)
    seat = preemption.seat_order(job.preemptible, job.priority, job.created)
    return job.preemptible, job.preemptible and not is_spared, seat, job.name
