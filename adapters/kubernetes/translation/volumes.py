"""Where a waiting pod's volumes let it run, or why that cannot be told."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.objects import Volume
from apportion.adapters.kubernetes.decoding.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.selectors import node_terms
from apportion.spec.model.constraints import NODE_NAME, ZONE, NodeFilter, Requirement

_REGION = "topology.kubernetes.io/region"
_CURRENT_LABEL = {
    ZONE: ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _CURRENT_LABEL)


class Volumes:
    def __init__(self, inventory: Inventory, pods: Iterable[LivePod]) -> None:
        self._missing = inventory.missing
        self._claims = inventory.of(PersistentVolumeClaim)
        self._volumes = inventory.of(PersistentVolume)
        self._classes = inventory.of(StorageClass)
        self._users = Counter(
            claim
            for pod in (pods if self._claims or self._volumes else ())
            for claim in claims_of(pod)
        )

    @cached_property
    def _by_claim_ref(self) -> dict[str, Entry[PersistentVolume]]:
        return {
            f"{reference.namespace or 'default'}/{reference.name}": entry
            for _, entry in sorted(self._volumes.items())
            if (reference := entry.body.spec.claim_ref) is not None
            # A released volume still names the claim that it once served.
            and entry.body.status.phase not in ("Released", "Failed")
        }

    def of(self, pod: LivePod) -> tuple[tuple[NodeFilter, ...], tuple[str, ...]]:
        """The filters that its volumes impose, and the fields that cannot be evaluated."""
        filters: list[NodeFilter] = []
        unsupported = []
        for index, volume in enumerate(pod.spec.volumes):
            field = f"spec.volumes[{index}]"
            if (claim := _claim_of(pod, volume)) is not None:
                found = self._reach(claim)
                if isinstance(found, str):
                    source = "ephemeral" if volume.ephemeral else "persistentVolumeClaim"
                    unsupported.append(f"{field}.{source}: {found}")
                else:
                    filters += found
            elif disk := _inline_disk(volume):
                unsupported.append(
                    f"{field}.{disk}: where an inline disk can be attached is not evaluated;"
                    " mount it through a claim"
                )
        return tuple(dict.fromkeys(filters)), tuple(unsupported)

    def _reach(self, name: str) -> Iterable[NodeFilter] | str:
        """Where the claim's volume is or can be made, or else why the pod cannot be planned."""
        claim = self._claims[name].body if name in self._claims else None
        if claim is not None and claim.metadata.deletion_timestamp is not None:
            return f"the claim {name} is being deleted"
        if claim is not None and claim.spec.volume_name:
            if (volume := self._volumes.get(claim.spec.volume_name)) is None:
                return self._missing(f"lacks the volume of the claim {name}", "pv")
        elif (volume := self._by_claim_ref.get(name)) is None:
            if claim is None:
                return self._missing(f"has no volume bound to the claim {name}", "pvc,pv")
            if cause := self._cannot_provision(claim):
                return f"the claim {name} is not bound yet, and {cause}"
        modes = (claim and claim.spec.access_modes) or (
            volume.body.spec.access_modes if volume else ()
        )
        if "ReadWriteOncePod" in modes and self._users[name] > 1:
            return f"the claim {name} is ReadWriteOncePod, and another pod uses it too"
        if claim is not None and volume is None:
            return _provisioning_filters(
                claim, self._classes[claim.spec.storage_class_name or ""].body
            )
        return _filters(volume) if volume else ()

    def _cannot_provision(self, claim: PersistentVolumeClaim) -> str | None:
        if not (name := claim.spec.storage_class_name):
            return "it has no StorageClass"
        if name not in self._classes:
            return self._missing(f"lacks its StorageClass {name}", "storageclasses")
        if self._classes[name].body.volume_binding_mode == "Immediate":
            return f"its StorageClass {name} binds before a node is chosen"
        if self._classes[name].body.provisioner == _NO_PROVISIONER:
            return "the choice among existing volumes is not evaluated; set its volumeName"
        return None


def claims_of(pod: LivePod) -> set[str]:
    return {claim for volume in pod.spec.volumes if (claim := _claim_of(pod, volume))}


def _provisioning_filters(claim: PersistentVolumeClaim, kind: StorageClass) -> Iterator[NodeFilter]:
    if node := claim.metadata.annotations.selected_node:
        yield NodeFilter("volume", ((Requirement(NODE_NAME, "In", (node,)),),))
    if kind.allowed_topologies:
        terms = (
            tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
            for term in kind.allowed_topologies
        )
        yield NodeFilter("volume", tuple(filter(None, terms)))


def _claim_of(pod: LivePod, volume: Volume) -> str | None:
    if volume.persistent_volume_claim is not None:
        return f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"
    return None if volume.ephemeral is None else f"{pod.name}-{volume.name}"


def _inline_disk(volume: Volume) -> str | None:
    """The sources that two pods on one node may not be able to share."""
    sources = {
        "awsElasticBlockStore": volume.aws_elastic_block_store,
        "gcePersistentDisk": volume.gce_persistent_disk,
        "iscsi": volume.iscsi,
        "rbd": volume.rbd,
    }
    return next((name for name, source in sources.items() if source is not None), None)


def _filters(volume: Entry[PersistentVolume]) -> Iterator[NodeFilter]:
    if (required := volume.body.spec.node_affinity.required) is not None:
        try:
            yield NodeFilter("volume", node_terms(required, "spec.nodeAffinity.required"))
        except FieldError as error:
            raise volume.fault(error) from None
    for key, current in _CURRENT_LABEL.items():
        zones = tuple(zone.strip() for zone in volume.body.metadata.labels.get(key, "").split("__"))
        if not all(zones):
            continue
        # As in kube-scheduler, a node in no zone passes, and a new label stands in for the old.
        choices = [(Requirement(key, "In", zones),), _IN_NO_ZONE]
        if key != current:
            choices.append((Requirement(key, "DoesNotExist"), Requirement(current, "In", zones)))
        yield NodeFilter("volume", tuple(choices))
