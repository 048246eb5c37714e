"""Rules 9 and 10: who has room held, and who may take that room."""

from collections import Counter
from collections.abc import Sequence

from apportion.proofs.machines.checks.facts import waits_since
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.checks.standing import Standing
from apportion.proofs.machines.subject import require
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import Event


class ClaimCheck:
    """It is shown each event before the picture is."""

    def __init__(self, picture: Picture, reached: Counter[str]) -> None:
        self._picture, self._reached = picture, reached
        self._out_of_turn: tuple[int, str] | None = None  # The last promise's time and lane.
        self._at_first: Standing | None = None  # As the pass began.

    def begin(self, batch: Sequence[Event]) -> None:
        if any(isinstance(event, kinds.Promised | kinds.Reserved) for event in batch):
            self._at_first = Standing(self._picture)

    def judge_promise(self, event: kinds.Promised) -> None:
        picture, job = self._picture, self._picture.on_nodes(event.nodes)
        if event.job in picture.promises:
            self._reached["moved promise"] += 1
            require(event.cause, "promise-kept", "it is moved without a cause", event)
            return
        is_owed, has_aged = self._is_owed(job), self._has_aged(job, event.at)
        self._reached["promise for a guarantee"] += is_owed and not has_aged
        was_reserved = event.job in picture.reservations
        self._reached["reservation that gets a time"] += was_reserved
        require(is_owed or has_aged or was_reserved, "promise-is-earned", event)
        if picture.policy.binds_promises:
            taken_until = picture.lanes.get(event.lane, event.at)
            is_open = event.at >= taken_until or self._out_of_turn == (event.at, event.lane)
            require(is_open, "one-promise-per-lane", taken_until, event)
            self._out_of_turn = (event.at, event.lane) if is_owed else None

    def judge_reservation(self, event: kinds.Reserved) -> None:
        picture, new = self._picture, event.reservation
        if not new:
            require(event.cause or self._is_paused(event.job), "reservation-stands", event)
            return
        self._reached[f"reservation of {new.holds}"] += 1
        if event.job not in picture.reservations:
            job = picture.on_nodes(new.nodes)
            earned = self._has_aged(job, event.at) or self._is_owed(job)
            require(earned, "reservation-is-earned", event)

    def _is_paused(self, job: str) -> bool:
        return self._picture.reservations[job].holds == "nothing"

    def _has_aged(self, job: Sequence[Task], now: int) -> bool:
        picture, since = self._picture, waits_since(job)
        agings = (picture.admitting(task).ages_after for task in job)
        claims = all(picture.terms(task).claims for task in job)
        return claims and all(aging is not None and now >= since + aging for aging in agings)

    def _is_owed(self, job: Sequence[Task]) -> bool:
        """Whether it may be served out of turn."""
        picture = self._picture
        if not picture.policy.binds_promises or not picture.path(job[0]):
            return False
        standings = filter(None, (self._at_first, Standing(picture)))
        return any(seat.path for each in standings for seat in each.possible_seats(job))
