"""Where each CSI driver's volumes attach, how many to a node, and how many a pod needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.storage import CSINode, StorageClass, VolumeSpec
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.volumes.claims import Claims
from apportion.spec.model.amounts import ATTACHABLE

# In-tree disks are served by CSI drivers: the field of a volume, the provisioner, and the driver.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVER_OF = {provisioner: driver for _, provisioner, driver in _MIGRATED}
ZONAL_DRIVERS = ("ebs.csi.aws.com", "disk.csi.azure.com", "pd.csi.storage.gke.io")


def driver_of(storage: StorageClass) -> str:
    return _DRIVER_OF.get(storage.provisioner, storage.provisioner)


def topology_keys(inventory: Inventory) -> dict[str, frozenset[str]]:
    """By driver, the labels of a node that say which of its volumes that node reaches."""
    keys: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    for entry in inventory.of(CSINode).values():
        for driver in entry.body.spec.drivers or ():
            keys[driver.name] |= frozenset(driver.topology_keys or ())
    return dict(keys)


def attach_limits(inventory: Inventory) -> dict[str, dict[str, int]]:
    """By resource and node. A node that is not listed has no limit."""
    limits: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for node, entry in inventory.of(CSINode).items():
        for driver in entry.body.spec.drivers or ():
            if driver.allocatable.count is not None:
                limits[_resource(driver.name)][node] = driver.allocatable.count
    return dict(limits)


def attachments(pod: LivePod, names: Iterable[str], claims: Claims) -> Counter[str]:
    """Of its inline disks and of these claims, by resource."""
    return Counter(_resource(driver) for driver, _ in set(_attached(pod, names, claims)) if driver)


def _attached(pod: LivePod, names: Iterable[str], claims: Claims) -> Iterator[tuple[str, str]]:
    """Each driver, with something that tells its volumes apart."""
    for volume in pod.spec.volumes:
        yield _in_tree_driver(volume), volume.name
    for name in names:
        if (claim := claims.claims.get(name)) is None:
            continue
        if bound := claims.volumes.get(claim.body.spec.volume_name):
            yield _source(bound.name, bound.body.spec)
        elif storage := claims.classes.get(claims.class_of(claim.body)):
            yield driver_of(storage.body), name


def _source(name: str, spec: VolumeSpec) -> tuple[str, str]:
    return (spec.csi.driver, spec.csi.volume_handle) if spec.csi else (_in_tree_driver(spec), name)


def _in_tree_driver(source: object) -> str:
    found = (driver for field, _, driver in _MIGRATED if getattr(source, field, None) is not None)
    return next(found, "")


def _resource(driver: str) -> str:
    return f"{ATTACHABLE}csi-{driver}"
