"""What has become of each claim: it has a volume, it waits for its first pod, or it is unusable."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.objects import Volume
from apportion.adapters.kubernetes.decoding.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.volumes.matching import (
    Traits,
    selector_of,
    traits_of,
)
from apportion.spec.model.constraints import Selector

_Key = TypeVar("_Key")


class OpenClaim(NamedTuple):
    """One whose volume the scheduler must choose, or ask for."""

    name: str
    class_name: str
    traits: Traits
    selector: Selector
    selected_node: str  # For which a volume is being made.


def claim_of(pod: LivePod, volume: Volume) -> str | None:
    if volume.persistent_volume_claim is not None:
        return f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"
    return None if volume.ephemeral is None else f"{pod.name}-{volume.name}"


def claims_of(pod: LivePod) -> list[str]:
    return sorted({claim for volume in pod.spec.volumes if (claim := claim_of(pod, volume))})


def class_of_volume(volume: PersistentVolume) -> str:
    older = volume.metadata.annotations.storage_class
    return volume.spec.storage_class_name if older is None else older


def enter(index: dict[_Key, set[str]], key: _Key, name: str, *, present: bool) -> set[str]:
    """Adds a name under a key, or takes it out. Returns those that are there now."""
    names = index.setdefault(key, set())
    (names.add if present else names.discard)(name)
    return names or index.pop(key)


def _claim_ref(volume: PersistentVolume) -> str | None:
    to = volume.spec.claim_ref
    return None if to is None else f"{to.namespace or 'default'}/{to.name}"


class Claims:
    """Indexes of an inventory, which must be told of each change to it."""

    def __init__(self, inventory: Inventory) -> None:
        self.claims = inventory.of(PersistentVolumeClaim)
        self.volumes = inventory.of(PersistentVolume)
        self.classes = inventory.of(StorageClass)
        self.missing = inventory.missing
        self._reserved: dict[str, set[str]] = {}  # Volumes, by claimRef.
        self._naming: dict[str, set[str]] = {}  # Claims, by volumeName.
        self._unclaimed: dict[str, set[str]] = {}  # Volumes, by class.
        for entries in (self.claims, self.volumes):
            for name, entry in entries.items():
                self.index(name, entry.body, present=True)

    def index(
        self, name: str, body: PersistentVolume | PersistentVolumeClaim, *, present: bool
    ) -> None:
        if isinstance(body, PersistentVolumeClaim):
            index, key = self._naming, body.spec.volume_name
        elif claim := _claim_ref(body):
            index, key = self._reserved, claim
        else:
            index, key = self._unclaimed, class_of_volume(body)
        enter(index, key, name, present=present)

    def tied_to(self, name: str, volume: PersistentVolume) -> set[str]:
        """The claims that name a volume, or that it names."""
        return {*self._naming.get(name, ()), *filter(None, [_claim_ref(volume)])}

    def free(self, class_name: str) -> Iterator[Entry[PersistentVolume]]:
        """A new volume is Pending for a moment, in which no empty one must be made in its place."""
        for name in self._unclaimed.get(class_name, ()):
            entry = self.volumes[name]
            if (
                entry.body.status.phase in ("", "Pending", "Available")
                and entry.body.metadata.deletion_timestamp is None
                and name not in self._naming
            ):
                yield entry

    def class_of(self, claim: PersistentVolumeClaim) -> str:
        for name in (claim.metadata.annotations.storage_class, claim.spec.storage_class_name):
            if name is not None:
                return name
        if claim.metadata.uid:
            return ""
        # Admission gives a manifest the newest default.
        defaults = [
            (-made.timestamp() if (made := metadata.creation_timestamp) else 0, name)
            for name, entry in self.classes.items()
            if (metadata := entry.body.metadata).annotations.is_default == "true"
        ]
        return min(defaults, default=(0, ""))[1]

    def is_for_one_pod(self, name: str) -> bool:
        entry = self.claims.get(name) or next(self._reserved_for(name), None)
        return entry is not None and "ReadWriteOncePod" in entry.body.spec.access_modes

    def resolve(self, name: str) -> Entry[PersistentVolume] | OpenClaim | str:
        """Text says why no pod can start with it."""
        claim = self.claims[name].body if name in self.claims else None
        if claim is None:
            lack = self.missing(f"has no volume bound to the claim {name}", "pvc,pv")
            return next(self._reserved_for(name), lack)
        if claim.metadata.deletion_timestamp is not None:
            return f"the claim {name} is being deleted"
        try:
            return self._named(name, claim) if claim.spec.volume_name else self._open(name, claim)
        except FieldError as error:
            return f"the claim {name} cannot be matched with a volume: {error}"

    def _named(self, name: str, claim: PersistentVolumeClaim) -> Entry[PersistentVolume] | str:
        if (volume := self.volumes.get(claim.spec.volume_name)) is None:
            return self.missing(f"lacks the volume of the claim {name}", "pv")
        if _claim_ref(volume.body) not in (None, name):
            return f"the volume of the claim {name} belongs to another claim"
        if claim.status.phase == "Lost":
            return f"the claim {name} has lost its volume"
        is_done = claim.metadata.annotations.bind_completed is not None
        if claim.metadata.uid and not is_done and claim.status.phase == "Pending":
            return f"the claim {name} is not bound yet to the volume that it names"
        return volume

    def _open(
        self, name: str, claim: PersistentVolumeClaim
    ) -> Entry[PersistentVolume] | OpenClaim | str:
        traits, unbound = traits_of(claim), f"the claim {name} is not bound yet, and"
        for volume in self._reserved_for(name):
            to = volume.body.spec.claim_ref
            if to and to.uid in ("", claim.metadata.uid) and traits_of(volume.body).suit(traits):
                return volume
        if not (class_name := self.class_of(claim)):
            return f"{unbound} it has no StorageClass"
        if class_name not in self.classes:
            lack = self.missing(f"lacks its StorageClass {class_name}", "storageclasses")
            return f"{unbound} {lack}"
        # One that does not exist yet will be bound, to a volume like these, once it is created.
        if claim.is_stored and self.classes[class_name].body.volume_binding_mode == "Immediate":
            return (
                f"{unbound} its StorageClass {class_name} binds before a node is chosen;"
                " the claim's events say what holds that up"
            )
        node = claim.metadata.annotations.selected_node
        return OpenClaim(name, class_name, traits, selector_of(claim), node)

    def _reserved_for(self, claim: str) -> Iterator[Entry[PersistentVolume]]:
        for name in sorted(self._reserved.get(claim, ())):
            volume = self.volumes[name].body
            # A released volume still names the claim that it once served.
            is_over = volume.status.phase in ("Released", "Failed")
            if not is_over and volume.metadata.deletion_timestamp is None:
                yield self.volumes[name]
