"""What becomes of a cycle that the gate refuses, and its verdict on one that is only shown."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from apportion.core.cycle import Outcome, run_cycle
from apportion.core.gate.gate import Gate
from apportion.core.gate.restore import gate_for
from apportion.core.state.draft import Draft
from apportion.spec.model.events import Rebooked
from apportion.spec.model.observations import TaskGone
from apportion.spec.model.proposal import Proposal, Refusal


def admitted(outcome: Outcome, admit: Callable[[Outcome], Outcome | Refusal]) -> Outcome:
    """A refusal is a fault of ours. The kernel's own pass is then tried alone, and else nothing."""
    if not isinstance(first := admit(outcome), Refusal):
        return first
    if isinstance(alone := admit(run_cycle(outcome.before, None)), Refusal):
        alone = Outcome(outcome.before, Proposal(), None, [], Draft(outcome.before))
    return replace(alone, refusal=first, gate_refused=True)


def tell_implied_ends(gate: Gate, outcome: Outcome) -> None:
    """A task that was never booked has an end that follows from its class, unknown to the gate."""
    state = outcome.before
    for event in outcome.events:
        work = state.works[event.task] if isinstance(event, Rebooked) else None
        if work and work.task.node and work.task.until is None:
            gate.apply(Rebooked(at=state.now, task=work.name, until=state.bookings.end(work)))


def dry_run(outcome: Outcome) -> Outcome | Refusal:
    """Also starts each placement that waits, once just the tasks that it names are gone."""
    if not outcome.events:
        return outcome
    gate = gate_for(outcome.before.cluster, outcome.before.policy)
    tell_implied_ends(gate, outcome)
    if refusal := gate.admit(outcome.events, 0, outcome.promise_ends()):
        return refusal
    for event in (event for event in outcome.placed.values() if event.after):
        for name in event.after:
            gate.apply(TaskGone(at=event.at, task=name))
        if refusal := gate.admit([structs.replace(event, after=())], 0, {}):
            return refusal
    return outcome
