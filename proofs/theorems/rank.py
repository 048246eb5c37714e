"""The rank of a state, which every plan raises.

Standing is worked out by visiting *seats*. A seat is one job at one depth, within its tenant's fair
share or not. Write 1 for a seat that holds its job and 0 for any other. Those digits, in the order
of the visit and read as a binary number, are the rank. Permanent work sits first and is never a
victim, so its count leads the digits.
"""

from itertools import product

from msgspec.structs import replace

from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.spec.rules import preemption


def rank(state: State) -> int:
    """Comparable between states that have the same jobs."""
    jobs, shares = [*state.running, *state.waiting], state.shares
    seats = {
        job: (guarantor.depth, not (shares and shares.excesses.get(job)))
        for job, guarantor in state.guarantors.items()
    }
    deepest = max((job.tenant.depth for job in jobs), default=0)
    value = sum(job.permanent for job in state.running)
    for depth, in_share in product(range(deepest, -1, -1), (True, False)):
        for job in sorted(jobs, key=lambda job: _turn(job, depth)):
            value = 2 * value + (seats.get(job) == (depth, in_share))
    return value


def _turn(job: Job, depth: int) -> tuple[object, ...]:
    is_spared = preemption.is_spared(job.opts_out, depth, job.tenant.own_depth)
    # A gang's seat is the one that it has while it runs, by its highest priority.
    running = replace(job, priority=max(work.priority for work in job.tasks))
    return job.preemptible, job.preemptible and not is_spared, running.seat
