"""The kernel's check of a start against the maintenance windows (rule 11)."""

from collections.abc import Iterator

from apportion.core.state.draft import Start
from apportion.core.state.state import State
from apportion.spec.model.proposal import Code, Refusal


def latest_begin(state: State, start: Start) -> int:
    """A job that evicts starts only once those in its room are gone."""
    if not start.victims:
        return state.now
    leaving = [state.bookings.end(work) for work in state.terminating if work.node in start.nodes]
    return max(*leaving, *(state.now + w.grace for w in start.victims), 0) + state.policy.tick


def check_maintenance(state: State, start: Start) -> Iterator[Refusal]:
    """Nothing is evicted for a job that a window would stop by the time that it could start."""
    if state.windows:
        latest = latest_begin(state, start)
        for work, node in start.tasks:
            if state.windows.closing(work, 1 << node, state.now, latest):
                yield Refusal(Code.UNDER_MAINTENANCE, work.name, state.nodes.all[node].name)
