"""The schedulers that a run can use. All drive the one cycle, and none reads a clock."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from apportion.core.cycle import Proposer
from apportion.core.reservations.promises import Scout
from apportion.sim.schedulers.baselines import baseline_policy, fifo, priority
from apportion.solver.quick import propose_quickly
from apportion.solver.scout import EarliestScout
from apportion.solver.search import propose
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
    thorough = partial(propose, time_limit=time_limit or 0, clocked=False)
    return Scheduler(propose_quickly if time_limit is None else thorough, lambda p: p, scouts=True)
