"""Storage objects that an API server accepts."""

from support.kube.cluster import pod
from support.kube.scheduler import thing

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
DRIVER, NO_PROVISIONER = "disks.example.com", "kubernetes.io/no-provisioner"
SELECTED = "volume.kubernetes.io/selected-node"


def storage_class(name="disks", provisioner=NO_PROVISIONER, zones=(), **fields):
    if zones:
        fields["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}]
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return thing("StorageClass", name, "storage.k8s.io/v1", None, **fields)


def volume(name, size=10, *, on=None, zone=None, labels=None, **spec):
    spec = {
        "storageClassName": "disks",
        "capacity": {"storage": f"{size}Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": name},
        **spec,
    }
    if on or zone:
        where = {"key": HOSTNAME if on else ZONE, "operator": "In", "values": [on or zone]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [where]}]}}
    body = thing("PersistentVolume", name, namespace=None, spec=spec)
    body["metadata"]["labels"] = labels or {}
    return body


def claim(name, size=10, **spec):
    spec = {
        "storageClassName": "disks",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{size}Gi"}},
        **spec,
    }
    return thing("PersistentVolumeClaim", name, spec=spec)


def bound_claim(name, mode="ReadWriteOnce", **options):
    """A volume, and a claim that names it. On a server, the controller completes the binding."""
    modes = {"accessModes": [mode]}
    return volume(name, **modes, **options), claim(name, volumeName=name, **modes)


def csi_node(name, count, topology_keys=()):
    driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": count}}
    driver["topologyKeys"] = list(topology_keys)
    return thing("CSINode", name, "storage.k8s.io/v1", None, spec={"drivers": [driver]})


def mounts(*claims):
    return [
        {"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}}
        for index, name in enumerate(claims)
    ]


def mounting(name, *claims, **options):
    return pod(name, volumes=mounts(*claims), **options)


def claimant(name, size=10, **options):
    """A claim, and a pod of the same name that mounts it."""
    return claim(name, size), mounting(name, name, **options)
