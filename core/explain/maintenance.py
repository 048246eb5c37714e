"""Why a job waits, where that is a maintenance window."""

from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.state.draft import Start
from apportion.core.state.nodes import NodeSet, members
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.output.phrases import Phrase, Say
from apportion.spec.output.plan import PendingReason as Reason


def closures(state: State, work: Work) -> list[tuple[Phrase, NodeSet]]:
    """The nodes that each window keeps a task from now."""
    windows = state.windows
    return [
        (Say.MAINTAINED(end=window.end), nodes)
        for window, nodes in windows.all
        if windows.closes_at(window, work) <= state.now
    ]


def kept_out(state: State, start: Start, latest: int) -> Diagnosis | None:
    """For a job that would start on these nodes by `latest`, if a window stops that."""
    windows, now = state.windows, state.now
    met = ((windows.closing(work, 1 << node, now, latest), work) for work, node in start.tasks)
    if not (found := [(window, work) for window, work in met if window]):
        return None
    window, work = max(found, key=lambda each: each[0].end)
    held = next(nodes for each, nodes in windows.all if each is window) & state.permitted(work)
    cause = Say.UNDER_MAINTENANCE(
        window=f"the maintenance window {window.name}" if window.name else "a maintenance window",
        nodes=tuple(state.nodes.all[node].name for node in members(held)),
        end=window.end,
    )
    remedy = Say.WAIT_UNTIL(until=window.end)
    if now < window.start:
        code = Say.MAY_BE_CUT_OFF if work.known_runtime is None else Say.CUT_OFF
        cause = code(closed=cause, start=window.start)
        remedy = Say.EITHER(one=remedy, other=Say.END_BEFORE(start=window.start))
    return Diagnosis(Reason.CLAIMED, cause, remedy)
