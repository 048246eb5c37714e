"""What both machines do: submit, cancel, let time pass and audit the books."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from apportion.proofs.machines.checks.references import compare_books, compare_replay
from apportion.proofs.machines.simulation.hostile import Hostile
from apportion.proofs.machines.simulation.world import World
from apportion.proofs.machines.subject import Subject
from apportion.proofs.machines.workload import Order

SEEDS = st.integers(0, 2**32)
PICKS = st.integers(0, 50)
TICKS = st.integers(1, 6)

_MOST_TASKS = 28  # Beyond it the stream pauses, so that passes stay quick.


class KernelMachine(RuleBasedStateMachine):
    """Hypothesis chooses what happens. Dice that it seeds decide the many small things."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.subject, self.dice = subject, Random(0)
        self.world, self.hostile = World(subject, self.dice), Hostile(self.dice)
        self.stream: Sequence[Order] = ()
        self._numbers = count()
        self._unbroken = True

    @contextmanager
    def step(self, ticks: int) -> Iterator[None]:
        """Time passes after every step, so that no choice of rules leaves the world standing."""
        self._unbroken = False
        yield
        for _ in range(ticks):
            self.pass_tick()
        self._unbroken = True

    def pass_tick(self) -> None:
        """Younger jobs keep coming, which is what starves a job under other schedulers."""
        if self.stream and self.has_room_in_the_queue():
            self.place_order(self.dice.choice(self.stream))
        for _ in range(self.subject.policy.tick):
            self.pass_second()

    def has_room_in_the_queue(self) -> bool:
        return len(self.world.picture.tasks) < _MOST_TASKS

    def pass_second(self) -> None:
        self.world.run(1)

    def submit_all(self, jobs: Sequence[Order], ticks: int) -> None:
        with self.step(ticks):
            for order in jobs:
                self.place_order(order)

    def place_order(self, order: Order) -> None:
        tasks = order.tasks(f"j{next(self._numbers):03}")
        self.world.submit(tasks, order.min_member, order.runs_for)

    @rule(pick=PICKS, promised=st.booleans(), ticks=st.integers(0, 2))
    def cancel(self, pick: int, promised: bool, ticks: int) -> None:
        picture = self.world.picture
        names = [name for name in picture.tasks if not promised or picture.promised_as(name)]
        with self.step(ticks):
            if names:
                self.world.cancel(names[pick % len(names)])

    @rule(ticks=TICKS)
    def wait(self, ticks: int) -> None:
        with self.step(ticks):
            self.pass_tick()

    @invariant()
    def books_agree_with_the_events(self) -> None:
        with self.step(0):
            compare_books(self.world.leader.books, self.world.picture)

    def run_on(self) -> None:
        """The end of a run in which nothing has gone wrong so far."""
        compare_replay(self.world.leader.books, self.world.store, self.world.base)

    def teardown(self) -> None:
        if self._unbroken:
            self.run_on()
