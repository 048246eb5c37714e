"""The machines in which anything may go wrong, and the safety invariants must still hold."""

from collections import Counter
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import rule
from msgspec.structs import replace

from apportion.proofs.machines.subject import Subject
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import CORDON, Taint
from apportion.spec.model.events import NodeChanged, NodeLost, PolicyChanged
from support.machines.base import PICKS, TICKS, AnyWorld, KernelMachine
from support.machines.simulation.holder import Ending
from support.machines.simulation.leased import LeasedWorld
from support.machines.simulation.network import Weather
from support.machines.simulation.world import Change
from support.machines.workload import TAINT, TRAITS

_WEATHERS = (Weather(), Weather(10, 30, 3), Weather(0, 60, 40), Weather(60, 20, 20), Weather(100))
# In leases. A result that is several leases late can meet the task's next attempt.
_PAUSES, _DELAYS = st.integers(1, 4), st.sampled_from((3, 0, 5))
_TAINTS = (TAINT, CORDON, replace(TAINT, effect="PreferNoSchedule"))
_MOST_CALM_SECONDS = 400  # Work that yields takes turns for ever.


class FaultMachine(KernelMachine[AnyWorld]):
    """The faults of any cluster. A run ends when they have stopped, and so have preemptions."""

    def __init__(self, subject: Subject, world: type[AnyWorld]) -> None:
        super().__init__(subject, world, TRAITS)
        self._proposers = ["hostile", "silent", *["real" if subject.proposer else "hostile"] * 2]

    def set_out(self) -> None:
        self.hire(self.dice.choice(self._proposers))
        self.world.network.weather = self.dice.choice(_WEATHERS[:3])
        if self.dice.randrange(3) == 0:
            pick = self.dice.randrange(50)
            self.mark_node(pick, pick, self.dice.choice(_TAINTS), 0)

    def pass_tick(self) -> None:
        """A queue of jobs that can never start would leave nothing to happen."""
        if not self.has_room_in_the_queue():
            picture = self.world.picture
            oldest = min(picture.tasks.values(), key=lambda task: (task.terminating, task.created))
            for task in [t for t in picture.tasks.values() if t.created == oldest.created]:
                self.world.cancel(task.name)
        super().pass_tick()

    @rule(pick=PICKS, ticks=TICKS)
    def change_proposer(self, pick: int, ticks: int) -> None:
        with self.step(ticks):
            self.hire(self._proposers[pick % len(self._proposers)])

    @rule(weather=st.sampled_from(_WEATHERS), ticks=TICKS)
    def change_weather(self, weather: Weather, ticks: int) -> None:
        with self.step(ticks):
            self.world.network.weather = weather

    @rule(leases=_PAUSES, ticks=TICKS)
    def pause_leader(self, leases: int, ticks: int) -> None:
        with self.step(ticks):
            self.world.leader_wakes_at = self.world.now + leases * self.subject.lease_seconds

    @rule(skew=st.integers(-5, 30), ticks=TICKS)
    def change_leader(self, skew: int, ticks: int) -> None:
        with self.step(ticks):
            self.world.change_leader(skew)

    @rule(pick=PICKS, ticks=TICKS)
    def lose_node(self, pick: int, ticks: int) -> None:
        """Its processes run on, and its agent may even be heard from again."""
        self.change(NodeLost(at=self.world.now, node=self._node(pick).name), ticks)

    @rule(pick=PICKS, quarters=st.sampled_from((4, 2, 4, 1, 0)), ticks=TICKS)
    def resize_node(self, pick: int, quarters: int, ticks: int) -> None:
        """A lost node comes back this way too."""
        node = self._node(pick)
        room = {resource: amount * quarters // 4 for resource, amount in node.allocatable.items()}
        self.change(NodeChanged(at=self.world.now, node=replace(node, allocatable=room)), ticks)

    @rule(pick=PICKS, like=PICKS, taint=st.sampled_from(_TAINTS), ticks=TICKS)
    def mark_node(self, pick: int, like: int, taint: Taint, ticks: int) -> None:
        node = replace(self._node(pick), labels=self._node(like).labels, taints=(taint,))
        self.change(NodeChanged(at=self.world.now, node=node), ticks)

    @rule(pick=PICKS, ticks=TICKS)
    def change_policy(self, pick: int, ticks: int) -> None:
        policies = (*self.subject.other_policies, self.subject.policy)
        self.change(PolicyChanged(at=self.world.now, policy=policies[pick % len(policies)]), ticks)

    @rule(pick=PICKS, quarters=st.integers(0, 4), ticks=TICKS)
    def lower_limit(self, pick: int, quarters: int, ticks: int) -> None:
        policy = self.world.picture.policy
        tenants, room = dict(policy.tenants), self._node(pick).allocatable
        limit = {resource: n * quarters // 4 for resource, n in room.items() if resource != SLOTS}
        if tenants:
            name = list(tenants)[pick % len(tenants)]
            tenants[name] = replace(tenants[name], limit={**tenants[name].limit, **limit})
        self.change(
            PolicyChanged(at=self.world.now, policy=replace(policy, tenants=tenants)), ticks
        )

    def change(self, event: Change, ticks: int) -> None:
        with self.step(ticks):
            self.world.change(event)

    def run_on(self) -> None:
        """Long enough for what is in flight to arrive, and for silent leases to expire."""
        world = self.world
        world.network.weather, self.stream = Weather(), ()
        world.observer.evictions = evictions = Counter[str]()
        self.hire("real")
        seconds = left = 6 * self.subject.lease_seconds
        for _ in range(_MOST_CALM_SECONDS):
            before = evictions.total()
            self.pass_second()
            if not (left := seconds if evictions.total() > before else left - 1):
                break
        super().run_on()

    def _node(self, pick: int) -> Node:
        nodes = list(self.subject.cluster.nodes.values())
        return nodes[pick % len(nodes)]


class SafetyMachine(FaultMachine[LeasedWorld]):
    """It assumes only that watchdogs run, and that clocks drift within their bound."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, LeasedWorld)

    @rule(pick=PICKS, leases=_PAUSES, lost=st.booleans(), ticks=TICKS)
    def pause_agent(self, pick: int, leases: int, lost: bool, ticks: int) -> None:
        wakes_at = self.world.now + leases * self.subject.lease_seconds
        self.world.agent_wakes_at[self._node(pick).name] = wakes_at
        (partial(self.lose_node, pick) if lost else self.wait)(ticks)

    @rule(pick=PICKS, ending=st.sampled_from(Ending), leases=_DELAYS, ticks=TICKS)
    def end_process(self, pick: int, ending: Ending, leases: int, ticks: int) -> None:
        with self.step(ticks):
            self.world.end_process(pick, ending, leases * self.subject.lease_seconds)
