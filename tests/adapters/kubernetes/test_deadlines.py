"""An owner's deadline counts only for the pods that its controller would stop."""

import pytest

from support.kube.manifests import load
from support.kube.owners import job, kubeflow, member

ENDED = {"conditions": [{"type": "Complete", "status": "True"}]}


def left(owner, labels, **reference):
    pod = member("p", owner["kind"], labels)
    pod["metadata"]["ownerReferences"][0] |= {"uid": "u", **reference}
    return load(owner, pod).tasks["ml/p"].max_runtime


@pytest.mark.parametrize(
    ("change", "reference", "seconds"),
    [
        ({}, {}, 60),
        ({"managedBy": "kubernetes.io/job-controller"}, {}, 60),
        ({}, {"controller": False}, None),
        ({}, {"uid": "another"}, None),
        ({"status": ENDED}, {}, None),
        ({"suspend": True}, {}, None),
        ({"managedBy": "example.com/nobody"}, {}, None),
        ({"selector": {"matchLabels": {"app": "other"}}}, {}, None),
        ({"meta": {"uid": "u", "deletionTimestamp": "2026-03-02T12:00:00Z"}}, {}, None),
    ],
)
def test_a_jobs_deadline(change, reference, seconds):
    fields = {"meta": {"uid": "u"}, "selector": {"matchLabels": {"app": "w"}}, **change}
    assert left(job(1, activeDeadlineSeconds=60, **fields), {"app": "w"}, **reference) == seconds


def test_a_kubeflow_jobs_deadline():
    policy = {"activeDeadlineSeconds": 60}
    owner = kubeflow("PyTorchJob", {"Master": 1}, {"uid": "u"}, runPolicy=policy)
    labels = {"training.kubeflow.org/job-name": "w"}
    assert (left(owner, labels), left(owner, {})) == (60, None)
    assert left(owner | {"status": ENDED}, labels) is None
    assert load(owner).tasks["ml/w-master-0"].max_runtime == 60
