"""The table of transitions, and the page that draws it."""

import re
from collections import defaultdict

import pytest

from apportion.spec.model.lifecycle import (
    FINAL,
    LEASED,
    TRANSITIONS,
    WAITING,
    Phase,
    Trigger,
)
from support.paths import ROOT

PAGE = (ROOT / "docs/lifecycle.md").read_text(encoding="utf-8")


def reachable(origin):
    found = [origin]
    for phase in found:
        found += {to for (of, _), to in TRANSITIONS.items() if of is phase} - set(found)
    return set(found)


def diagram():
    """The transitions that change the phase, as a Mermaid state diagram."""
    arrows: dict[tuple[Phase, Phase], list[Trigger]] = defaultdict(list)
    for (phase, trigger), target in TRANSITIONS.items():
        if target is not phase:
            arrows[phase, target].append(trigger)
    lines = [
        f"    {'[*]' if phase is Phase.NEW else phase} --> {target}: {', '.join(triggers)}"
        for (phase, target), triggers in arrows.items()
    ]
    return "\n".join(["stateDiagram-v2", *lines])


def test_the_page_holds_the_diagram_of_the_table():
    assert re.findall(r"```mermaid\n(.*?)\n```", PAGE, re.DOTALL) == [diagram()]


def test_the_page_describes_every_phase():
    assert [phase for phase in Phase if f"`{phase}`" not in PAGE] == []


def test_each_phase_is_of_exactly_one_kind():
    assert sorted([Phase.NEW, *WAITING, *LEASED, *FINAL]) == sorted(Phase)


def test_the_final_phases_are_those_with_no_way_out():
    assert set(Phase) - {phase for phase, _ in TRANSITIONS} == set(FINAL)


def test_every_phase_is_reachable():
    assert reachable(Phase.NEW) == set(Phase)


def test_every_trigger_is_used():
    assert {trigger for _, trigger in TRANSITIONS} == set(Trigger)


@pytest.mark.parametrize("phase", LEASED)
def test_a_lease_can_end_with_or_without_its_holder(phase):
    for trigger in (Trigger.RELEASE, Trigger.FINISH, Trigger.FAIL, Trigger.LEASE_EXPIRED):
        assert TRANSITIONS[phase, trigger] not in LEASED
    assert reachable(phase) & set(FINAL)


def test_only_a_start_takes_a_lease_and_only_the_tasks_end_returns_it():
    taking, returning = set(), set()
    for (phase, trigger), target in TRANSITIONS.items():
        if (phase in LEASED) != (target in LEASED):
            (taking if target in LEASED else returning).add(trigger)
    assert taking == {Trigger.START}
    ends = {Trigger.RELEASE, Trigger.FINISH, Trigger.FAIL, Trigger.LEASE_EXPIRED}
    assert returning == ends | {Trigger.RETRY, Trigger.GIVE_UP}


def test_a_cancellation_cannot_be_undone():
    assert reachable(Phase.CANCELLING) == {Phase.CANCELLING, Phase.CANCELLED}
