"""The built-in scenarios, by name. Published figures are read from them, so they stay fixed."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from apportion.sim.scenarios.incidents import hot_policy, zone_loss
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.scenarios.sharing import five_pods, flood, gpu_rush, large_gangs


class BuiltIn(Struct, frozen=True):
    summary: str
    build: Callable[[int], Scenario]  # From a seed.


BUILT_IN: Mapping[str, BuiltIn] = {
    "gpu-rush": BuiltIn("four equal tenants all want more than their share of GPUs", gpu_rush),
    "flood": BuiltIn("one tenant floods the queue beside three quiet ones", flood),
    "large-gangs": BuiltIn("gangs of 32 or 64 GPUs among small jobs of one priority", large_gangs),
    "five-pods": BuiltIn("five pods a tenant, of 8 CPU and 32 GiB, for 24 hours", five_pods),
    "zone-loss": BuiltIn("75 workers spread over three zones, of which one is lost", zone_loss),
    "hot-policy": BuiltIn("urgent bursts preempt training, and the policy changes", hot_policy),
}
