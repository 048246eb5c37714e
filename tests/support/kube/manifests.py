"""Small Kubernetes objects for the adapters' tests."""

import pytest

from apportion.adapters.kubernetes import cluster_from_objects
from apportion.spec.errors import InputError

GPU = "nvidia.com/gpu"
GI = 2**30
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def thing(kind, name, api="v1", meta=None, **fields):
    metadata = {"name": name, "namespace": "ml", **(meta or {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


def container(requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": "main", "resources": resources, **fields}


def pod(name="p", meta=None, status=None, **spec):
    spec = {"containers": [container()], **spec}
    return thing("Pod", name, meta=meta, spec=spec, status=status or {})


def node(name="n1", **spec):
    return thing("Node", name, spec=spec, status={"allocatable": {"cpu": "8", GPU: "4"}})


def workload(kind, name="w", template=None, meta=None, status=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(**(template or {}))["spec"]}
    api = "batch/v1" if kind == "Job" else "apps/v1"
    return thing(kind, name, api, meta, spec={"template": template, **spec}, status=status)


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def load(*objects):
    return cluster_from_objects(objects)


def task(*objects):
    return load(*objects).tasks["ml/p"]


def refusal(*objects):
    with pytest.raises(InputError) as caught:
        load(*objects)
    return caught.value
