"""The shadow's report, as /shadow.json gives it."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct, field

from apportion.spec.model.amounts import add_to

Result = Literal["both", "cluster_only", "apportion_only", "neither"]
"""Which side found room for a pod."""

RESULTS: tuple[Result, ...] = get_args(Result)


class Choice(Struct, frozen=True, kw_only=True):
    """What one side did about one pod."""

    node: str | None
    wait_seconds: float
    victims: tuple[str, ...]
    victim_gpus: int
    lost_gpu_seconds: int


class Comparison(Struct, frozen=True, kw_only=True):
    pod: str
    tenant: str
    gpus: int
    arrived: str
    waiting: bool  # The cluster has yet to bind it.
    result: Result
    cluster: Choice
    apportion: Choice
    reason: str | None  # Why apportion found no room.
    message: str | None

    def differs(self, tick: int) -> bool:
        """Another node, or as many other victims, or a wait within a tick, is no difference."""
        theirs, ours = self.cluster, self.apportion
        is_sooner = theirs.wait_seconds - ours.wait_seconds > tick
        if self.result == "both":
            return is_sooner or len(theirs.victims) != len(ours.victims)
        return is_sooner or self.result == "cluster_only"


class Cost(Struct, kw_only=True):
    wait_seconds: float = 0
    victims: int = 0
    victim_gpus: int = 0
    lost_gpu_seconds: int = 0

    def add(self, other: "Cost | Choice") -> None:
        self.wait_seconds = round(self.wait_seconds + other.wait_seconds, 3)
        self.victims += other.victims if isinstance(other, Cost) else len(other.victims)
        self.victim_gpus += other.victim_gpus
        self.lost_gpu_seconds += other.lost_gpu_seconds


class Tally(Struct, kw_only=True):
    """Sums over the pods of one result."""

    pods: int = 0
    cluster: Cost = field(default_factory=Cost)
    apportion: Cost = field(default_factory=Cost)
    reasons: dict[str, int] = {}

    def count(self, pod: Comparison) -> None:
        self.pods += 1
        self.cluster.add(pod.cluster)
        self.apportion.add(pod.apportion)
        add_to(self.reasons, {pod.reason: 1} if pod.reason else {})


def merged(tallies: Iterable[Tally]) -> Tally:
    whole = Tally()
    for each in tallies:
        whole.pods += each.pods
        whole.cluster.add(each.cluster)
        whole.apportion.add(each.apportion)
        add_to(whole.reasons, each.reasons)
    return whole


def _blank() -> dict[Result, Tally]:
    return {result: Tally() for result in RESULTS}


class Tallies(Struct, kw_only=True):
    settled: dict[Result, Tally] = field(default_factory=_blank)  # Bound or gone.
    waiting: dict[Result, Tally] = field(default_factory=_blank)

    @staticmethod
    def of(parts: list["Tallies"]) -> "Tallies":
        return Tallies(
            settled={key: merged(part.settled[key] for part in parts) for key in RESULTS},
            waiting={key: merged(part.waiting[key] for part in parts) for key in RESULTS},
        )


class Idle(Struct, frozen=True):
    """In GPUs, or in GPU-seconds."""

    cluster: float = 0
    apportion: float = 0
    held_back: float = 0  # In use by pods that apportion would have kept waiting.


class Report(Struct, frozen=True, kw_only=True):
    since: str
    until: str  # The time of the last change that it covers.
    total: Tallies
    tenants: dict[str, Tallies]
    unjudged: int
    cluster_victims: int  # With those that belong to no judged pod.
    overdue: int
    idle_gpus: Idle
    idle_gpu_seconds: Idle
    differences: tuple[Comparison, ...] | None  # None unless pods may be named.
