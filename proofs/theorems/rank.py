"""The rank of a state, which every plan raises.

Standing is worked out by visiting *seats*. A seat is one job at one depth, within its tenant's fair
share or not. Write 1 for a seat that holds its job and 0 for any other. Those digits, in the order
of the visit and read as a binary number, are the rank. Permanent work sits first and is never a
victim, so its count leads the digits.
"""

from dataclasses import dataclass

from apportion.core.state.jobs import Job
from apportion.core.state.state import State

Seat = tuple[int | str, ...]
"""Seats sort in the order of the visit."""


@dataclass(frozen=True)
class Rank:
    """Only the ones are kept, since an elastic gang has a seat for each job that it could form."""

    permanent: int
    ones: frozenset[Seat]

    def __gt__(self, other: "Rank") -> bool:
        if self.permanent != other.permanent:
            return self.permanent > other.permanent
        return min(self.ones ^ other.ones, default=None) in self.ones


def rank(state: State) -> Rank:
    """Comparable between states that have the same tasks, nodes and policy."""
    permanent = sum(job.permanent for job in state.running)
    return Rank(permanent, frozenset(_seat(state, job) for job in state.running))


def _seat(state: State, job: Job) -> Seat:
    depth = state.guarantors[job].depth
    is_excess = state.shares is not None and job in state.shares.excesses
    is_exposed = job.preemptible and not job.is_spared_at(depth)
    return -depth, is_excess, job.preemptible, is_exposed, *job.seat
