"""A running pod's volumes decide where it could be moved to."""

from apportion.api import cluster_from_objects


def test_a_running_pod_keeps_a_claim_that_cannot_be_evaluated():
    owner = {"kind": "StatefulSet", "name": "db", "controller": True}
    spec = {
        "nodeName": "n1",
        "containers": [{"name": "c"}],
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}],
    }
    pod = {"kind": "Pod", "metadata": {"name": "db-0", "ownerReferences": [owner]}, "spec": spec}
    (cause,) = cluster_from_objects([pod]).tasks["default/db-0"].unsupported
    assert "data" in cause
