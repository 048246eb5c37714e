"""The schedulers that a run can use. All drive the one cycle, and none reads a clock."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from apportion.core.cycle import Proposer
from apportion.core.reservations.promises import Scout
from apportion.sim.schedulers.baselines import baseline_policy, fifo, priority
from apportion.solver.scout import EarliestScout
from apportion.solver.search import QUICK, propose
from apportion.spec.model.policy import Policy

NAMES = ("apportion", "fifo", "priority")

_SCOUT_WORK = 0.05


@dataclass(frozen=True)
class Scheduler:
    proposer: Proposer
    keeps: Callable[[Policy], Policy]  # The part of a policy that it honours.
    scouts: bool = False

    def scout(self) -> Scout | None:
        return EarliestScout(_SCOUT_WORK, clocked=False) if self.scouts else None


def scheduler(name: str, time_limit: float | None) -> Scheduler:
    if name != "apportion":
        return Scheduler({"fifo": fifo, "priority": priority}[name], baseline_policy)
    limit = QUICK if time_limit is None else time_limit
    return Scheduler(partial(propose, time_limit=limit, clocked=False), lambda p: p, scouts=True)
