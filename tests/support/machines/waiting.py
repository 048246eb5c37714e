"""The machine in which the assumptions of bounded waiting hold, so that every job has a deadline.

They are: a pass each tick; tasks gone within their grace; no change of nodes or policy; no
disruption budget; a `bounded_pool`; no limit that endless work shares with work in that pool;
and gangs without spare members, whose members are not retried one by one.
"""

from typing import Literal

from hypothesis.stateful import rule

from apportion.proofs.machines.subject import Subject
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.cluster import FOREVER
from support.machines.base import TICKS, KernelMachine
from support.machines.deadlines import Deadlines
from support.machines.simulation.leased import LeasedWorld
from support.machines.workload import PLAIN_TRAITS, Order

Rival = Literal["silent", "hostile", "real"]

_LONGEST_QUEUE = 9  # Beyond it the stream pauses, so that a run ends soon.


class WaitingMachine(KernelMachine[LeasedWorld]):
    def __init__(self, subject: Subject, proposer: Rival) -> None:
        super().__init__(subject, LeasedWorld, PLAIN_TRAITS)
        world = self.world
        self.hire(proposer)
        self._deadlines = Deadlines(world.picture, subject.reached)
        world.watchers.append(self._deadlines.see)

    @rule(ticks=TICKS)
    def change_leader(self, ticks: int) -> None:
        with self.step(ticks):
            self.world.change_leader(skew=0)
            self.world.forget_deposed()

    def place_order(self, order: Order) -> None:
        if self._keeps_the_assumptions(order):
            tasks = self.world.picture.tasks
            known = len(tasks)
            super().place_order(order)
            if admitted := list(tasks.values())[known:]:
                self._deadlines.admit(admitted)

    def _keeps_the_assumptions(self, order: Order) -> bool:
        picture = self.world.picture
        policy, task = picture.policy, order.tasks("any")[0]
        terms = picture.terms(task)
        if task.gang and terms.retries:
            return False
        if picture.first_term(task) < FOREVER:
            # Rule 8 goes by the class alone, and may forbid a job for good.
            return terms.preemptible or terms.max_runtime is not None
        return all(split_pool(key)[1] == policy.bounded_pool for _, _, key in picture.limits(task))

    def has_room_in_the_queue(self) -> bool:
        return super().has_room_in_the_queue() and len(self._deadlines.waits()) < _LONGEST_QUEUE

    def pass_second(self) -> None:
        super().pass_second()
        self._deadlines.judge(self.world.now)

    def run_on(self) -> None:
        """Until each job that waits now has started, or has missed its deadline."""
        waits = {wait for wait in self._deadlines.waits() if wait.whole}
        while waits := waits.intersection(self._deadlines.waits()):
            self.pass_tick()
        super().run_on()
