"""A simulated cluster around the real leader, a second at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from apportion.core.cycle import Outcome, Proposer
from apportion.core.ledger.leader import Leader
from apportion.core.reservations.promises import Scout
from apportion.core.state.quota.accounts import LOAN
from apportion.proofs.machines.checks.observer import Observer
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.subject import Subject, require
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Task
from support.machines.simulation.network import Network

Change = kinds.NodeChanged | kinds.NodeLost | kinds.PolicyChanged


class World(ABC):
    """Left alone it is punctual: a pass each tick, and every task gone within its grace."""

    leader: Leader

    def __init__(self, subject: Subject, dice: Random) -> None:
        self.subject, self.dice, self.now, self.skew = subject, dice, 1000, 0
        self.base = replace(
            subject.cluster, nodes={}, tasks={}, promises={}, reservations={}, lanes={}
        )
        self.picture, self.network = Picture(self.base), Network(dice)
        self.observer = Observer(self.picture, subject.reached)
        self.proposer: Proposer | None = None
        self.scout: Scout | None = None
        self.leader_wakes_at = 0

    @property
    def leader_time(self) -> int:
        return self.now + self.skew

    @property
    def is_calm(self) -> bool:
        """Faults have stopped, and every victim comes back."""
        return self.observer.evictions is not None

    def note(self, outcome: Outcome) -> None:
        reached = self.subject.reached
        reached["frozen tenant"] += any(
            each[0] == LOAN for each in outcome.before.accounts.ceilings
        )
        if outcome.refusal and not outcome.gate_refused:
            reached["refused hostile proposal"] += 1
            require(
                self.proposer is not self.subject.proposer, "solver-is-accepted", outcome.refusal
            )

    @abstractmethod
    def submit(
        self, tasks: Sequence[Task], min_member: int | None, runs_for: int | None
    ) -> None: ...

    @abstractmethod
    def cancel(self, task: str) -> None: ...

    @abstractmethod
    def change(self, event: Change) -> None: ...

    @abstractmethod
    def change_leader(self, skew: int) -> None: ...

    @abstractmethod
    def pass_second(self) -> None: ...

    @abstractmethod
    def audit(self) -> None:
        """Bring the picture up to date, and compare the leader's books with it."""

    @abstractmethod
    def finish(self) -> None:
        """The last checks of a run."""
