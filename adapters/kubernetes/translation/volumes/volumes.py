"""Applies a pod's volumes to its task, and knows which tasks a change of storage makes stale."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.objects import Object
from apportion.adapters.kubernetes.decoding.storage import (
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.volumes.attaching import (
    attach_limits,
    attachments,
    topology_keys,
)
from apportion.adapters.kubernetes.translation.volumes.claims import (
    Claims,
    OpenClaim,
    claims_of,
    class_of_volume,
    enter,
)
from apportion.adapters.kubernetes.translation.volumes.contention import PLENTY, Contention, Want
from apportion.adapters.kubernetes.translation.volumes.ephemeral import add_ephemeral_claims
from apportion.adapters.kubernetes.translation.volumes.excess import in_excess
from apportion.adapters.kubernetes.translation.volumes.exclusion import Exclusion, excluding
from apportion.adapters.kubernetes.translation.volumes.mounts import Mounts
from apportion.adapters.kubernetes.translation.volumes.reach import Reaches
from apportion.adapters.kubernetes.translation.volumes.supply import Supply
from apportion.spec.model.cluster import Node, Task
from apportion.spec.model.constraints import WHOLE_CLUSTER, Constraints

STORAGE_KINDS = (PersistentVolume, PersistentVolumeClaim, StorageClass, CSINode)


class Choice(NamedTuple):
    """What an open claim can have on one node."""

    claim: Entry[PersistentVolumeClaim]
    size: int
    volumes: list[str]  # The smallest first.
    can_provision: bool


class Volumes:
    """Tell it of each change with `put`, `put_pod` or `put_nodes`, and then `settle`."""

    def __init__(
        self, inventory: Inventory, nodes: Mapping[str, Node], pods: Iterable[LivePod]
    ) -> None:
        self.nodes = nodes  # With their counts of volumes. A change makes a new mapping.
        mounting = [pod for pod in pods if pod.spec.volumes]
        self._excess = in_excess(mounting)
        mounting = [pod for pod in mounting if pod.name not in self._excess]
        for pod in mounting:
            add_ephemeral_claims(inventory, pod)
        self._inventory, self._claims = inventory, Claims(inventory)
        self._reaches = Reaches(nodes)
        self._pods: dict[str, LivePod] = {}  # Those that mount storage.
        self._users: dict[str, set[str]] = {}  # By claim.
        self._mounters: dict[tuple[str, str], set[str]] = {}  # By claim and node.
        self._open: dict[str, OpenClaim] = {}  # Those that a waiting pod names.
        self._supplies: dict[str, Supply] = {}  # By class.
        self._contentions: dict[str, Contention] = {}
        self._limits: dict[str, dict[str, int]] = {}
        self._topologies: dict[str, frozenset[str]] = {}  # The keys of each driver.
        self._counts: list[dict[str, dict[str, int]]] | None = None  # Which `nodes` has.
        self._shared: dict[Constraints, Constraints] = {}
        # What has changed since it settled:
        self._stale: set[str] = set()
        self._changed_claims: set[str] = set()
        self._changed_classes: set[str] = set()
        self._limits_changed = True
        for pod in mounting:
            self.put_pod(pod.name, pod)
        self.settle()

    # Changes

    def put_nodes(self, nodes: Mapping[str, Node]) -> None:
        self._reaches, self._counts = Reaches(nodes), None
        for class_name in list(self._supplies):
            self._restock(class_name)

    def put_pod(self, name: str, pod: LivePod | None) -> None:
        old = self._pods.pop(name, None)
        if pod and pod.spec.volumes:
            self._pods[name] = pod
        for each, present in ((old, False), (pod, True)):
            for claim in claims_of(each) if each else ():
                self._changed_claims.add(claim)
                # It may have begun or ceased to be shared.
                if len(users := enter(self._users, claim, name, present=present)) <= 2:
                    self._stale |= users
                if each and (node := each.spec.node_name):
                    self._stale |= enter(self._mounters, (claim, node), name, present=present)

    def put(self, name: str, old: Object | None, new: Object | None) -> None:
        """For one of STORAGE_KINDS, once the inventory has the change."""
        for body, present in ((old, False), (new, True)):
            if isinstance(body, PersistentVolumeClaim):
                self._claims.index(name, body, present=present)
                self._touch([name])
                if volume := self._claims.volumes.get(body.spec.volume_name):
                    self._note_volume(volume.body)
            elif isinstance(body, PersistentVolume):
                self._claims.index(name, body, present=present)
                self._touch(self._claims.tied_to(name, body))
                self._note_volume(body)
            elif isinstance(body, StorageClass):
                self._touch(self._users)
                self._restock(name)
            elif isinstance(body, CSINode):
                self._limits_changed = True

    def _touch(self, claims: Iterable[str]) -> None:
        for claim in claims:
            self._changed_claims.add(claim)
            self._stale.update(self._users.get(claim, ()))

    def _note_volume(self, volume: PersistentVolume) -> None:
        if volume.spec.claim_ref is None:
            self._restock(class_of_volume(volume))

    def _restock(self, class_name: str) -> None:
        self._supplies.pop(class_name, None)
        self._changed_classes.add(class_name)

    def settle(self) -> set[str]:
        """Returns the pods whose tasks must be made again."""
        if self._limits_changed:
            before, self._limits = self._limits, attach_limits(self._inventory)
            self._stale.update(self._pods if before.keys() != self._limits.keys() else ())
            if (topologies := topology_keys(self._inventory)) != self._topologies:
                self._topologies = topologies
                for class_name in list(self._supplies):
                    self._restock(class_name)
        for name in self._changed_claims:
            found = self._claims.resolve(name) if self._waiting(name) else None
            for claim in (self._open.pop(name, None), found):
                if isinstance(claim, OpenClaim):
                    self._changed_classes.add(claim.class_name)
            if isinstance(found, OpenClaim):
                self._open[name] = found
        for class_name in self._changed_classes:
            self._contend(class_name)
        self._count_on_nodes()
        stale, self._stale, self._limits_changed = self._stale, set(), False
        self._changed_claims, self._changed_classes = set(), set()
        self._shared.clear()
        return stale

    def _waiting(self, claim: str) -> tuple[str, ...]:
        users = self._users.get(claim, ())
        return tuple(sorted(name for name in users if not self._pods[name].spec.node_name))

    def _supply(self, class_name: str) -> Supply:
        if class_name not in self._supplies:
            storage, free = self._claims.classes[class_name].body, self._claims.free(class_name)
            self._supplies[class_name] = Supply(
                storage, free, self._reaches, self._topologies, self._inventory.warn
            )
        return self._supplies[class_name]

    def _contend(self, class_name: str) -> None:
        claims = [claim for claim in self._open.values() if claim.class_name == class_name]
        before = self._contentions.pop(class_name, None)
        if not claims:
            self._supplies.pop(class_name, None)
            return
        supply = self._supply(class_name)
        offers = ((claim.name, supply.offer(claim)) for claim in claims)
        wants = sorted(Want(self._waiting(c), c, offer) for c, offer in offers if offer.volumes)
        if wants:
            nodes = supply.provisioning_nodes
            self._contentions[class_name] = Contention(class_name, wants, nodes, self._reaches)
        for claim in claims:
            if len(users := self._users[claim.name]) > 1 or wants or before:
                self._stale |= users

    def _count_on_nodes(self) -> None:
        free = [each.counts for _, each in sorted(self._contentions.items()) if each.counts]
        if self._counts == [self._limits, *free]:
            return
        self._counts, nodes = [self._limits, *free], {}
        for name, node in self._reaches.nodes.items():
            room = {resource: each.get(name, PLENTY) for resource, each in self._limits.items()}
            room |= {r: each.get(name, 0) for counts in free for r, each in counts.items()}
            if room := {resource: count for resource, count in room.items() if count}:
                node = replace(node, allocatable={**node.allocatable, **room})
            nodes[name] = self.nodes[name] if self.nodes.get(name) == node else node
        self.nodes = nodes

    # Questions, once it has settled

    def apply(self, pod: LivePod, task: Task) -> Task:
        """Raises InputError."""
        if not pod.spec.volumes:
            return task
        if cause := self._excess.get(pod.name):
            return replace(task, unsupported=(*task.unsupported, cause))
        request = {**task.request}
        claims, node = claims_of(pod), pod.spec.node_name
        if self._limits:
            # A volume is attached once to a node, so only the first of its pods there counts it.
            own = (c for c in claims if not node or min(self._mounters[c, node]) == pod.name)
            attached = attachments(pod, own, self._claims)
            request |= {resource: n for resource, n in attached.items() if resource in self._limits}
        shared = {claim for claim in claims if len(self._users.get(claim, ())) > 1}
        exclusions = {Exclusion(c, WHOLE_CLUSTER) for c in shared if self._claims.is_for_one_pod(c)}
        for class_name in {self._open[claim].class_name for claim in claims if claim in self._open}:
            if contention := self._contentions.get(class_name):
                request |= contention.requests.get(pod.name, {})
                exclusions |= contention.exclusions.get(pod.name, set())
        if request != task.request:
            task = replace(task, request=request)
        # Where a bound pod could go matters only if an owner could recreate it there.
        if not node or pod.metadata.owner_references:
            task = Mounts(pod, self._claims, self._supply, shared).constrain(task)
        if exclusions:
            task = excluding(task, exclusions)
        constraints = self._shared.setdefault(task.constraints, task.constraints)
        return replace(task, constraints=constraints)

    def is_awaited(self, pod: str) -> bool:
        """Whether the pod has a claim that is not bound yet."""
        names = claims_of(self._pods[pod]) if pod in self._pods else ()
        claims = (self._claims.claims.get(name) for name in names)
        return any(claim and not claim.body.spec.volume_name for claim in claims)

    def choices(self, pod: str, node: str) -> Iterator[Choice]:
        """For those of a waiting pod's claims that have no volume, and none on the way."""
        for name in claims_of(self._pods[pod]) if pod in self._pods else ():
            if (claim := self._open.get(name)) and not claim.selected_node:
                supply = self._supply(claim.class_name)
                volumes, can_provision = (
                    supply.offer(claim).at(node),
                    node in supply.provisioning_nodes,
                )
                yield Choice(self._claims.claims[name], claim.traits.size, volumes, can_provision)

    def version_of(self, volume: str) -> str | None:
        entry = self._claims.volumes.get(volume)
        return entry.body.metadata.resource_version if entry else None
