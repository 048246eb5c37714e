"""Where one pod's volumes let it run, or why that cannot be told."""

from collections.abc import Callable, Container

from msgspec.structs import replace

from apportion.adapters.fields import FieldError, printable
from apportion.adapters.kubernetes.decoding.objects import Volume
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.volumes.claims import Claims, OpenClaim, claim_of
from apportion.adapters.kubernetes.translation.volumes.reach import ANYWHERE, volume_filters
from apportion.adapters.kubernetes.translation.volumes.supply import Supply
from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import (
    NODE_NAME,
    STRONG_PREFERENCE,
    NodeFilter,
    Selector,
    Together,
)


class Mounts:
    def __init__(
        self, pod: LivePod, claims: Claims, supply: Callable[[str], Supply], shared: Container[str]
    ) -> None:
        """`supply` is that of a class. Other pods name the `shared` claims too."""
        self._pod, self._claims, self._supply, self._shared = pod, claims, supply, shared
        self._filters: list[NodeFilter] = []
        self._preferred: list[tuple[int, Selector]] = []
        self._together: list[Together] = []

    def constrain(self, task: Task) -> Task:
        """Raises InputError."""
        unsupported = []
        for index, volume in enumerate(self._pod.spec.volumes):
            field = f"spec.volumes[{index}]"
            if (claim := claim_of(self._pod, volume)) is not None:
                if cause := (volume.ephemeral and self._foreign(claim)) or self._mount(claim):
                    source = "ephemeral" if volume.ephemeral else "persistentVolumeClaim"
                    unsupported.append(printable(f"{field}.{source}: {cause}"))
            elif disk := _inline_disk(volume):
                unsupported.append(
                    f"{field}.{disk}: where an inline disk can be attached is not evaluated;"
                    " mount it through a claim"
                )
        own = task.constraints
        constraints = replace(
            own,
            node_filters=(*own.node_filters, *dict.fromkeys(self._filters)),
            together=(*own.together, *dict.fromkeys(self._together)),
            preferred_nodes=(*own.preferred_nodes, *self._preferred),
        )
        return replace(task, constraints=constraints, unsupported=(*task.unsupported, *unsupported))

    def _foreign(self, name: str) -> str | None:
        """A claim that merely has the name of an ephemeral volume holds somebody else's data."""
        claim, pod = self._claims.claims.get(name), self._pod.metadata
        if claim is None or not (claim.body.metadata.uid and pod.uid):
            return None
        owners = claim.body.metadata.owner_references
        is_own = any(each.kind == "Pod" and each.name == pod.name for each in owners)
        return None if is_own else f"the claim {name} was not made for this pod"

    def _mount(self, name: str) -> str | None:
        """Returns why it cannot be mounted, if it cannot."""
        found = self._claims.resolve(name)
        if isinstance(found, str):
            return found
        if isinstance(found, OpenClaim):
            return self._mount_open(found)
        try:
            self._filters += volume_filters(found.body)
        except FieldError as error:
            raise found.fault(error) from None
        return None

    def _mount_open(self, claim: OpenClaim) -> str | None:
        unbound = f"the claim {claim.name} is not bound yet"
        if self._pod.spec.node_name:
            return unbound
        supply = self._supply(claim.class_name)
        offer, selectors = supply.offer(claim), supply.provisioned_on
        if not offer.volumes and not selectors:
            lack = self._claims.missing("has no free volume that suits it", "pv")
            return f"{unbound}, its StorageClass {claim.class_name} makes no volumes, and {lack}"
        is_shared = claim.name in self._shared and not self._claims.is_for_one_pod(claim.name)
        keys = supply.shared_within(claim) if is_shared else (NODE_NAME,)
        if claim.selected_node:
            self._filters.append(NodeFilter("volume", (supply.around(claim.selected_node, keys),)))
        elif is_shared:
            self._together += (Together(f"claim {claim.name}", key) for key in keys)
        if selectors != ANYWHERE:
            existing = (offer.nodes,) if offer.volumes else ()
            self._filters.append(NodeFilter("volume", (*selectors, *existing)))
        if offer.volumes and selectors:
            self._preferred.append((STRONG_PREFERENCE, offer.nodes))
        return None


def _inline_disk(volume: Volume) -> str | None:
    """The sources that two pods on one node may not be able to share."""
    sources = {
        "awsElasticBlockStore": volume.aws_elastic_block_store,
        "gcePersistentDisk": volume.gce_persistent_disk,
        "iscsi": volume.iscsi,
        "rbd": volume.rbd,
    }
    return next((name for name, source in sources.items() if source is not None), None)
