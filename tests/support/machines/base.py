"""What every machine does: submit, cancel, let time pass and audit the books."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from random import Random
from typing import Generic, TypeVar

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from apportion.proofs.machines.checks.references import compare_state
from apportion.proofs.machines.subject import Subject
from support.machines.simulation.hostile import Hostile
from support.machines.simulation.world import World
from support.machines.workload import Order, draw_order

PICKS = st.integers(0, 50)
TICKS = st.integers(1, 6)

_MOST_TASKS = 28  # Beyond it the stream pauses, so that passes stay quick.


AnyWorld = TypeVar("AnyWorld", bound=World)


class KernelMachine(RuleBasedStateMachine, Generic[AnyWorld]):
    """Hypothesis chooses what happens. Dice that it seeds decide the many small things."""

    fixed_traits: Sequence[str] = ()  # In place of those that the dice choose.

    def __init__(self, subject: Subject, world: type[AnyWorld], traits: Sequence[str]) -> None:
        super().__init__()
        self.subject, self.dice = subject, Random(0)
        self.world, self.hostile = world(subject, self.dice), Hostile(self.dice)
        self.stream: Sequence[Order] = ()
        self._traits = traits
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
        self.world.pass_second()

    def hire(self, kind: str) -> None:
        self.world.proposer, self.world.scout = {
            "hostile": (self.hostile.propose, self.hostile.scout),
            "silent": (None, None),
            "real": (self.subject.proposer, self.subject.scout),
        }[kind]

    @initialize(seed=st.integers(0, 2**32))
    def begin(self, seed: int) -> None:
        self.dice.seed(seed)
        self._traits = self.fixed_traits or [t for t in self._traits if self.dice.randrange(5) < 3]
        self.stream = [self._draw() for _ in range(self.dice.randint(1, 6))]
        self.set_out()
        self.submit(self.dice.randint(4, 6), 2)

    def _draw(self) -> Order:
        return draw_order(self.subject, self.dice, self._traits)

    def set_out(self) -> None:
        """What else the dice decide before the first job comes."""

    @rule(jobs=st.integers(1, 3), ticks=TICKS)
    def submit(self, jobs: int, ticks: int) -> None:
        with self.step(ticks):
            for _ in range(jobs):
                self.place_order(self._draw())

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
            self.world.audit()
            compare_state(self.world.leader.books, self.world.picture, self.world.leader_time)

    def run_on(self) -> None:
        """The end of a run in which nothing has gone wrong so far."""
        self.world.finish()

    def teardown(self) -> None:
        if self._unbroken:
            self.run_on()
