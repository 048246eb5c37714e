"""The machine in which anything may go wrong, and the safety invariants must still hold."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule
from msgspec.structs import replace

from apportion.core.state.state import State
from apportion.proofs.machines.base import PICKS, SEEDS, TICKS, KernelMachine
from apportion.proofs.machines.checks.references import compare_calendar, compare_draft
from apportion.proofs.machines.simulation.holder import Ending
from apportion.proofs.machines.simulation.network import Weather
from apportion.proofs.machines.subject import Subject
from apportion.proofs.machines.workload import orders
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import Node

_WEATHERS = (Weather(), Weather(10, 30, 3), Weather(0, 60, 40), Weather(60, 20, 20), Weather(100))
# In leases. A result that is several leases late can meet the task's next attempt.
_PAUSES, _DELAYS = st.integers(1, 4), st.sampled_from((3, 0, 5))


class SafetyMachine(KernelMachine):
    """It assumes only that watchdogs run, and that clocks drift within their bound."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._orders = orders(subject, spares=True, budgets=True)
        self._proposers = ["hostile", "silent", *(["real"] if subject.proposer else [])]

    @initialize(seed=SEEDS, data=st.data())
    def begin(self, seed: int, data: st.DataObject) -> None:
        self.dice.seed(seed)
        self._hire(self.dice.choice(["hostile", *self._proposers]))
        self.stream = data.draw(st.lists(self._orders, min_size=2, max_size=4))
        self.world.network.weather = self.dice.choice(_WEATHERS[:3])
        self.submit_all(data.draw(st.lists(self._orders, min_size=4, max_size=6)), 4)

    @rule(data=st.data(), ticks=TICKS)
    def submit(self, data: st.DataObject, ticks: int) -> None:
        self.submit_all(data.draw(st.lists(self._orders, min_size=1, max_size=3)), ticks)

    @rule(data=st.data(), ticks=TICKS)
    def change_proposer(self, data: st.DataObject, ticks: int) -> None:
        with self.step(ticks):
            self._hire(data.draw(st.sampled_from(self._proposers)))

    def _hire(self, kind: str) -> None:
        self.world.proposer, self.world.scout = {
            "hostile": (self.hostile.propose, self.hostile.scout),
            "silent": (None, None),
            "real": (self.subject.proposer, self.subject.scout),
        }[kind]

    @rule(weather=st.sampled_from(_WEATHERS), ticks=TICKS)
    def change_weather(self, weather: Weather, ticks: int) -> None:
        with self.step(ticks):
            self.world.network.weather = weather

    @rule(pick=PICKS, leases=_PAUSES, ticks=TICKS)
    def pause_agent(self, pick: int, leases: int, ticks: int) -> None:
        with self.step(ticks):
            self._silence(self._node(pick), leases)

    @rule(pick=PICKS, ending=st.sampled_from(Ending), leases=_DELAYS, ticks=TICKS)
    def end_process(self, pick: int, ending: Ending, leases: int, ticks: int) -> None:
        with self.step(ticks):
            self.world.end_process(pick, ending, leases * self.subject.lease_seconds)

    @rule(leases=_PAUSES, ticks=TICKS)
    def pause_leader(self, leases: int, ticks: int) -> None:
        with self.step(ticks):
            self.world.leader_wakes_at = self.world.now + leases * self.subject.lease_seconds

    @rule(skew=st.integers(-5, 30), ticks=TICKS)
    def change_leader(self, skew: int, ticks: int) -> None:
        with self.step(ticks):
            self.world.change_leader(skew)

    @rule(pick=PICKS, leases=st.integers(0, 4), ticks=TICKS)
    def lose_node(self, pick: int, leases: int, ticks: int) -> None:
        """Its processes run on, and its agent may even be heard from again."""
        node = self._node(pick)
        with self.step(ticks):
            self._silence(node, leases)
            self.world.ask(lambda leader, now: leader.lose_node(now, node.name))

    @rule(pick=PICKS, quarters=st.sampled_from((4, 2, 4, 1, 0)), ticks=TICKS)
    def resize_node(self, pick: int, quarters: int, ticks: int) -> None:
        """A lost node comes back this way too."""
        node = self._node(pick)
        room = {resource: amount * quarters // 4 for resource, amount in node.allocatable.items()}
        with self.step(ticks):
            self.world.ask(
                lambda leader, now: leader.change_node(now, replace(node, allocatable=room))
            )

    @rule(pick=PICKS, ticks=TICKS)
    def change_policy(self, pick: int, ticks: int) -> None:
        policies = (*self.subject.other_policies, self.subject.policy)
        policy = policies[pick % len(policies)]
        with self.step(ticks):
            self.world.ask(lambda leader, now: leader.change_policy(now, policy))

    @rule(pick=PICKS, quarters=st.integers(0, 4), ticks=TICKS)
    def lower_limit(self, pick: int, quarters: int, ticks: int) -> None:
        policy = self.world.picture.policy
        tenants, room = dict(policy.tenants), self._node(pick).allocatable
        limit = {resource: n * quarters // 4 for resource, n in room.items() if resource != SLOTS}
        if tenants:
            name = list(tenants)[pick % len(tenants)]
            tenants[name] = replace(tenants[name], limit={**tenants[name].limit, **limit})
        with self.step(ticks):
            self.world.ask(
                lambda leader, now: leader.change_policy(now, replace(policy, tenants=tenants))
            )

    @rule()
    def compare_structures(self) -> None:
        picture = self.world.picture
        with self.step(0):
            state = State(picture.cluster(), picture.policy, self.world.leader_time)
            compare_calendar(state, picture, self.dice)
            compare_draft(state, picture, self.dice)

    def run_on(self) -> None:
        """Long enough for what is in flight to arrive, and for silent leases to expire."""
        self.compare_structures()
        self.world.network.weather = Weather()
        self.world.run(6 * self.subject.lease_seconds)
        super().run_on()

    def _node(self, pick: int) -> Node:
        nodes = list(self.subject.cluster.nodes.values())
        return nodes[pick % len(nodes)]

    def _silence(self, node: Node, leases: int) -> None:
        self.world.agent_wakes_at[node.name] = self.world.now + leases * self.subject.lease_seconds
