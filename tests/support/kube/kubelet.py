"""Stands in for every node's kubelet: it marks bound pods as running, and finishes deletions."""

import json
from datetime import UTC, datetime

from apportion.adapters.kubeapi import Watcher
from apportion.adapters.kubeapi.client import STRATEGIC_MERGE_PATCH
from support.kube.cluster import ignoring, path_of

_PODS, _BOUND = path_of("Pod", namespace=None), {"fieldSelector": "spec.nodeName!="}


def _is_of_a_job(metadata):
    return any(each["kind"] == "Job" for each in metadata.get("ownerReferences", ()))


class Kubelet:
    """A terminating pod whose name is in `lingering` stays until `release` is called."""

    def __init__(self, client):
        self.lingering = set()
        self._client = client
        self._watcher = Watcher(client, _PODS, self, query=_BOUND)

    def __enter__(self):
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._watcher.stop()

    def release(self):
        self.lingering.clear()
        self.replace(self._client.list_all(_PODS, _BOUND).items)

    def finish(self, name, namespace="default", phase="Succeeded"):
        self._set_status(path_of("Pod", name, namespace), {}, phase=phase)

    def replace(self, objects):
        for raw in objects:
            self.change("ADDED", raw)

    def change(self, type, raw):
        if type == "DELETED":
            return
        pod = json.loads(bytes(raw))
        metadata = pod["metadata"]
        path = path_of("Pod", metadata["name"], metadata["namespace"])
        # A conflict means that a newer version is on its way here.
        with ignoring(404, 409):
            if "deletionTimestamp" not in metadata:
                if pod["status"]["phase"] == "Pending":
                    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                    version = {"resourceVersion": metadata["resourceVersion"]}
                    self._set_status(path, version, phase="Running", startTime=now)
            elif metadata["name"] not in self.lingering:
                if pod["status"]["phase"] == "Running" and _is_of_a_job(metadata):
                    self._terminate(path, pod)
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._client.request("DELETE", path, options)

    def _terminate(self, path, pod):
        """The Job controller reads how a pod has ended."""
        ended = {"image": "none", "imageID": "", "ready": False, "restartCount": 0}
        ended["state"] = {"terminated": {"exitCode": 143}}
        statuses = [{"name": each["name"], **ended} for each in pod["spec"]["containers"]]
        uid = {"uid": pod["metadata"]["uid"]}
        with ignoring(422):  # Another pod has taken its name.
            self._set_status(path, uid, phase="Failed", containerStatuses=statuses)

    def _set_status(self, path, metadata, **status):
        ready = {"type": "Ready", "status": str(status["phase"] == "Running")}
        patch = {"metadata": metadata, "status": {**status, "conditions": [ready]}}
        self._client.request("PATCH", f"{path}/status", patch, content_type=STRATEGIC_MERGE_PATCH)
