"""The gangs of a set of pods, kept up to date. A dump is read as one round of changes."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding import groups
from apportion.adapters.kubernetes.decoding.annotations import NO_ANNOTATIONS
from apportion.adapters.kubernetes.decoding.frameworks import TrainingRuntime
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import Object
from apportion.adapters.kubernetes.decoding.workloads import BatchJob, PodOwner
from apportion.adapters.kubernetes.translation.gangs.forming import (
    CouldRunWhole,
    Formed,
    Seat,
    form,
)
from apportion.adapters.kubernetes.translation.gangs.lookup import EVERY, Key, Lookup
from apportion.adapters.kubernetes.translation.gangs.membership import Membership
from apportion.adapters.kubernetes.translation.gangs.reading import Reading, read_pod
from apportion.adapters.kubernetes.translation.gangs.runs import Member
from apportion.adapters.kubernetes.translation.pods import LivePod

GANG_KINDS = (
    *(PodOwner, TrainingRuntime, groups.HyperNode, groups.KueueTopology, groups.KaiTopology),
    *(groups.CoschedulingGroup, groups.VolcanoGroup, groups.NativeGroup, groups.KaiGroup),
)
"""With their subclasses, the kinds that bear on pods only through their gangs and owners."""

OWNER_WAIT = 30.0
"""Seconds for which a pod waits for an owner that no watch has brought, as one soon may."""

_NOTHING, _NO_SEAT = Reading(), Seat()


class _Readers:
    """Who has read which objects."""

    def __init__(self) -> None:
        self._read: dict[str, frozenset[Key]] = {}
        self._readers: defaultdict[Key, set[str]] = defaultdict(set)

    def note(self, reader: str, keys: frozenset[Key] = frozenset()) -> None:
        for key in self._read.pop(reader, ()):
            self._readers[key].discard(reader)
            if not self._readers[key]:
                del self._readers[key]
        if keys:
            self._read[reader] = keys
            for key in keys:
                self._readers[key].add(reader)

    def of(self, kind: type[Object], name: str) -> set[str]:
        return self._readers.get((kind, name), set()) | self._readers.get((kind, EVERY), set())


class Gangs:
    def __init__(self, inventory: Inventory, clock: Callable[[], float] | None = None) -> None:
        """Without a clock it is of a dump, to which nothing more will come."""
        self.sizes: dict[str, int | None] = {}
        self._inventory, self._clock = inventory, clock
        self._pods: dict[str, LivePod] = {}  # Those that have succeeded too.
        self._readings: dict[str, Reading] = {}
        self._members: defaultdict[str, dict[str, Member]] = defaultdict(dict)  # By group.
        self._formed: dict[str, Formed] = {}
        self._pod_readers, self._group_readers = _Readers(), _Readers()
        self._unread: set[str] = set()
        self._unformed: set[str] = set()
        self._patience: dict[str, float] = {}  # Until when each pod waits for its owner.
        self._awaiting: set[str] = set()
        self._foreign: set[str] = set()  # The pods that wait for another scheduler.

    def reading(self, pod: str) -> Reading:
        return self._readings.get(pod, _NOTHING)

    def seat(self, pod: str) -> Seat:
        formed = self._formed.get(self._readings.get(pod, _NOTHING).membership.group)
        return formed.seats.get(pod, _NO_SEAT) if formed else _NO_SEAT

    def put(self, name: str, pod: LivePod | None, *, is_foreign: bool = False) -> None:
        (self._foreign.add if is_foreign else self._foreign.discard)(name)
        old = self._pods.pop(name, None)
        if old and (pod is None or pod.metadata.uid != old.metadata.uid):
            self._patience.pop(name, None)
        if pod and _may_say_something(pod):
            self._pods[name] = pod
        if old or name in self._pods:
            self._unread.add(name)

    def note_change(
        self, kind: type[Object], name: str, old: Object | None = None, new: Object | None = None
    ) -> None:
        """Of an object other than a pod."""
        self._unformed |= self._group_readers.of(kind, name)
        if not (isinstance(old, BatchJob) and isinstance(new, BatchJob)) or _terms(old) != _terms(
            new
        ):
            self._unread |= self._pod_readers.of(kind, name)

    def refresh(self, could_run_whole: CouldRunWhole) -> set[str]:
        """Returns the pods whose reading or seat may have changed."""
        lookup, now = Lookup(self._inventory), self._clock() if self._clock else 0.0
        changed, self._unread = self._unread, set()
        changed |= {name for name in self._awaiting if self._patience.get(name, 0) <= now}
        alike: dict[Hashable, tuple[Reading, frozenset[Key]]] = {}
        for name in changed:
            self._forget(name)
            if pod := self._pods.get(name):
                if (likeness := _likeness(pod)) not in alike:
                    alike[likeness] = read_pod(pod, lookup), lookup.take_keys()
                self._remember(pod, *alike[likeness], now)
        while self._unformed:
            changed |= self._form(self._unformed.pop(), lookup, could_run_whole)
        return changed

    def _forget(self, name: str) -> None:
        if (reading := self._readings.pop(name, None)) is None:
            return
        self._pod_readers.note(name)
        self._awaiting.discard(name)
        if reading.membership.is_gang:
            del self._members[reading.membership.group][name]
            self._unformed.add(reading.membership.group)

    def _remember(self, pod: LivePod, reading: Reading, keys: frozenset[Key], now: float) -> None:
        if self._clock:
            self._pod_readers.note(pod.name, keys)
            is_early = reading.awaits_owner and not pod.spec.node_name
            if is_early and now < self._patience.setdefault(pod.name, now + OWNER_WAIT):
                self._awaiting.add(pod.name)
                unsized = Membership(group=reading.lineage.group, is_gang=True)
                reading = reading._replace(membership=unsized)
        self._readings[pod.name] = reading
        if (says := reading.membership).is_gang:
            job = next(
                (each for each in reading.lineage.bodies if isinstance(each, BatchJob)), None
            )
            name = f"{pod.namespace}/{job.metadata.name}" if job else ""
            top = next(iter(reading.lineage.bodies), None)
            self._members[says.group][pod.name] = Member(pod, says, name, top)
            self._unformed.add(says.group)

    def _form(self, group: str, lookup: Lookup, could_run_whole: CouldRunWhole) -> set[str]:
        old, new = self._formed.pop(group, Formed({}, {})), Formed({}, {})
        if members := self._members[group]:
            ours = (each for name, each in members.items() if name not in self._foreign)
            new = self._formed[group] = form(group, ours, lookup, could_run_whole)
            if other := min(filter(self._foreign.__contains__, members), default=""):
                for name, seat in new.seats.items():
                    new.seats[name] = seat._replace(terms=replace(seat.terms, elsewhere=other))
        else:
            del self._members[group]
        self._group_readers.note(group, lookup.take_keys())
        for name in old.sizes.keys() - new.sizes.keys():
            del self.sizes[name]
        self.sizes.update(new.sizes)
        return {name for name in members if old.seats.get(name) != new.seats.get(name)}


def _may_say_something(pod: LivePod) -> bool:
    own = pod.metadata
    return bool(
        own.labels
        or own.owner_references
        or pod.spec.scheduling_group
        or own.annotations != NO_ANNOTATIONS
    )


def _likeness(pod: LivePod) -> Hashable:
    """Replicas share their labels, so most of them need no reading of their own."""
    own = pod.metadata
    labels = id(own.labels) if own.labels else None
    return (
        pod.namespace,
        labels,
        id(own.annotations),
        own.owner_references,
        pod.spec.scheduling_group,
    )


def _terms(job: BatchJob) -> BatchJob:
    """Without the counts, which change with every pod and bear only on the gang as a whole."""
    return replace(job, status=replace(job.status, succeeded=0, failed_indexes=""))
