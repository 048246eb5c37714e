"""Kueue's, Volcano's and KAI's objects, for the importer."""

import yaml

from support.kube.manifests import GPU, thing

KUEUE, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"


def flavor(name, spec=None, **labels):
    return thing("ResourceFlavor", name, KUEUE, spec={"nodeLabels": labels, **(spec or {})})


def queue(name, quotas=None, resource=GPU, **spec):
    flavors = [
        {"name": each, "resources": [{"name": resource, "nominalQuota": amount}]}
        for each, amount in (quotas or {"any": 4}).items()
    ]
    groups = [{"coveredResources": [resource], "flavors": flavors}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups, **spec}
    return thing("ClusterQueue", name, KUEUE, spec=spec)


def local(name, target, namespace="ml", **spec):
    meta = {"namespace": namespace}
    return thing("LocalQueue", name, KUEUE, meta, spec={"clusterQueue": target, **spec})


def cohort(name, parent):
    return thing("Cohort", name, KUEUE, spec={"parentName": parent})


def configuration(version="v1beta2", **fields):
    return {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **fields}


def volcano(name, **spec):
    return thing("Queue", name, VOLCANO, spec=spec)


def volcano_scheduler(actions, *tiers):
    """Each tier is a list of plugins, by name or in full."""
    plugins = [[{"name": p} if isinstance(p, str) else p for p in tier] for tier in tiers]
    text = yaml.safe_dump({"actions": actions, "tiers": [{"plugins": each} for each in plugins]})
    return thing("ConfigMap", "volcano-scheduler-configmap", data={"volcano-scheduler.conf": text})


def kai(name, gpus=0, most=-1, weight=1, resources=None, **spec):
    unbounded = {"quota": -1, "limit": -1, "overQuotaWeight": weight}
    gpu = {"quota": gpus, "limit": most, "overQuotaWeight": weight}
    every = {"gpu": gpu, "cpu": unbounded, "memory": dict(unbounded), **(resources or {})}
    return thing("Queue", name, "scheduling.run.ai/v2", spec={"resources": every, **spec})


def said(imported, subject, field):
    (found,) = (f for f in imported.findings if (f.object, f.field) == (subject, field))
    return f"{found.fidelity}: {found.note}"


def doubted(imported, claim, cluster=None):
    """The tenants for which a gap bears on a claim; `*` stands for all."""
    gaps = imported.gaps if cluster is None else imported.gaps_on(cluster)
    return {name for gap in gaps if claim in gap.claims for name in gap.tenants or "*"}
