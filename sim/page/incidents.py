"""Outages and changes of policy, as lettered marks on the time axis."""

from collections.abc import Sequence
from string import ascii_uppercase

from msgspec import Struct

from apportion.sim.page.axes import TimeAxis
from apportion.sim.report import Incident, Run

_CLOSEST_LETTERS = 4  # A percentage of the axis.


class Mark(Struct, frozen=True):
    letter: str
    incident: Incident
    left: float
    width: float  # Zero for a change of policy.
    crowded: bool  # Its letter would cover the one before.


class Incidents(Struct, frozen=True):
    marks: list[Mark]
    unmarked: int  # Those that come after the last letter.


def incidents(runs: Sequence[Run], time: TimeAxis) -> Incidents:
    distinct = dict.fromkeys(incident for run in runs for incident in run.incidents)
    in_order = sorted(distinct, key=lambda incident: incident.at)
    marks, free_from = [], 0.0
    for letter, incident in zip(ascii_uppercase, in_order, strict=False):
        left = time.place(incident.at)
        right = time.place(time.end if incident.until is None else incident.until)
        width = round(right - left, 2) if incident.nodes else 0
        marks.append(Mark(letter, incident, left, width, crowded=left < free_from))
        if left >= free_from:
            free_from = left + _CLOSEST_LETTERS
    return Incidents(marks, len(in_order) - len(marks))
