"""Suspends the owner of an incomplete gang, so that its waiting pods give up their quota."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from apportion.adapters.kubeapi import KubeError
from apportion.core.state.observed.turns import Turn
from apportion.core.state.state import State
from apportion.service.kube.feed import Feed
from apportion.service.kube.stops.suspension import Suspensions
from apportion.service.kube.writes import Note

_log = logging.getLogger(__name__)


class SetAside(NamedTuple):
    turn: Turn
    gang: str
    note: Note  # About one of its pods.
    favoured: str  # A pod of the gang whose turn it is, which may have the same owner.

    def carry_out(self, suspensions: Suspensions) -> None:
        """After an error, it is ordered again."""
        turn = self.turn
        try:
            if turn.is_over:
                return
            if plan := suspensions.plan_idle(self.note.about, self.favoured):
                suspensions.suspend(plan._replace(is_needed=lambda: not turn.is_over), self.note)
            else:
                turn.kept.add(self.gang)
        except KubeError as error:
            _log.warning("cannot suspend the owner of %s: %s", self.note.about.name, error)


def set_aside(feed: Feed, state: State) -> Iterator[SetAside]:
    turns, cluster = feed.leader.books.state.facts.turns, state.cluster
    for turn, gang in turns.review(state.gangs, cluster.tasks.values(), cluster.quotas, state.now):
        message = (
            f"Its waiting pods and those of the gang {turn.gang} keep each other from being made"
            f" under the ResourceQuota {turn.quota}, and it is that gang's turn"
        )
        note = Note(feed.ref(gang.waiting[0].name), "QuotaDeadlock", message, state.now)
        yield SetAside(turn, gang.name, note, state.gangs[turn.gang].waiting[0].name)
