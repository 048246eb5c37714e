"""The claims that Kubernetes will make for the ephemeral volumes of pods that do not exist yet."""

from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.storage import PersistentVolumeClaim, StorageMetadata
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.volumes.claims import claim_of


def add_ephemeral_claims(inventory: Inventory, pod: LivePod) -> None:
    for volume in pod.spec.volumes if pod.is_manifest else ():
        template = volume.ephemeral.volume_claim_template if volume.ephemeral else None
        name = claim_of(pod, volume)
        if template and name and name not in inventory.of(PersistentVolumeClaim):
            metadata = StorageMetadata(name=name.partition("/")[2], namespace=pod.namespace)
            claim, origin = PersistentVolumeClaim(metadata=metadata, spec=template.spec), pod.origin
            inventory.put(Entry(claim, "PersistentVolumeClaim", name, origin.file, origin.line))
