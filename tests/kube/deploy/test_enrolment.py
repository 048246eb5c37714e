"""deploy/enrol, as a webhook and as an admission policy."""

import base64
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from support.kube.beside import DRY_RUN, other
from support.kube.cluster import NAMESPACE, Cluster, path_of
from support.kube.plane import HOST, ROOT, ControlPlane, find_binary, free_ports, wait_for

ENROL = ROOT / "deploy/enrol"
LABELLED = ("enrolled", "kube-system", NAMESPACE)
DEFAULT = "default-scheduler"
RESTRICTED = {  # As apportion's own namespace demands.
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def _scheduler_of(cluster, namespace="enrolled", metadata=None, **spec):
    """What a new pod would get."""
    body = other("p", namespace=namespace)
    del body["spec"]["schedulerName"]
    body["spec"] |= spec
    body["spec"]["containers"][0]["securityContext"] = RESTRICTED
    body["metadata"] |= metadata or {}
    made = cluster.request("POST", path_of("Pod", "", namespace), body, query=DRY_RUN)
    return made["spec"]["schedulerName"]


def _label(cluster, value):
    for name in LABELLED:
        if not cluster.get("Namespace", name):
            cluster.request("POST", path_of("Namespace"), {"metadata": {"name": name}})
        cluster.patch("Namespace", name, {"metadata": {"labels": {"apportion/enrol": value}}})


def _check_which_pods_are_enrolled(cluster):
    def owned_by(kind):
        return {
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": "1"}]
        }

    wait_for(lambda: _scheduler_of(cluster) == "apportion", "enrolment to take effect")
    assert _scheduler_of(cluster, metadata=owned_by("ReplicaSet")) == "apportion"
    assert _scheduler_of(cluster, schedulerName="volcano") == "volcano"
    assert _scheduler_of(cluster, metadata=owned_by("DaemonSet")) == DEFAULT
    static = {"annotations": {"kubernetes.io/config.mirror": "x"}}
    assert _scheduler_of(cluster, metadata=static, nodeName="n1") == DEFAULT
    for namespace in ("default", "kube-system", NAMESPACE):
        assert _scheduler_of(cluster, namespace) == DEFAULT


def _renew_certificate(cluster, folder):
    """Runs the shipped script, and mounts its Secret as a kubelet would."""
    programs = os.pathsep.join(
        str(Path(find_binary(name)).parent) for name in ("kubectl", "openssl")
    )
    flags = [f"--kubeconfig={cluster.plane.kubeconfig}", f"--cache-dir={folder / 'cache'}"]
    environment = os.environ | {"PATH": programs + os.pathsep + os.environ["PATH"]}
    subprocess.run([ENROL / "certificate", *flags], env=environment, check=True)
    secret = cluster.get("Secret", "apportion-enrol-tls", NAMESPACE)["data"]

    def mount():
        for name in ("tls.key", "tls.crt"):
            (folder / name).write_bytes(base64.b64decode(secret[name]))

    return mount


@contextmanager
def _serving(folder, port):
    """With the Deployment's own arguments, but for the folder and the address."""
    deployment = next(yaml.safe_load_all((ENROL / "server.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    local = {container["volumeMounts"][0]["mountPath"]: folder, "0.0.0.0:8443": f"{HOST}:{port}"}
    assert local.keys() <= set(container["args"])
    arguments = [local.get(each, each) for each in container["args"]]
    with subprocess.Popen([sys.executable, "-m", "apportion.cli", *arguments]) as process:
        try:
            yield
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_webhook_enrols_pods_and_never_stops_one(cluster, scheduler_kubeconfig, tmp_path):
    kubectl, (port,) = cluster.plane.kubectl, free_ports(1)
    # No pod runs here, so the Service leads to this machine from the start.
    local = {"type": "ExternalName", "externalName": "localhost", "ports": [{"port": port}]}
    manifests = list(yaml.safe_load_all(kubectl("kustomize", ENROL)))
    kubectl("apply", "--dry-run=server", "-k", ENROL)
    for each in manifests:
        if each["kind"] == "Service":
            each["spec"] = local
        elif each["kind"] == "MutatingWebhookConfiguration":
            each["webhooks"][0]["clientConfig"]["service"]["port"] = port
    kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(manifests))
    try:
        _label(cluster, "true")
        _renew_certificate(cluster, tmp_path)()
        with _serving(tmp_path, port):
            _check_which_pods_are_enrolled(cluster)
            for _ in range(2):  # After the second, the first certificate is no longer trusted.
                mount = _renew_certificate(cluster, tmp_path)
                assert _scheduler_of(cluster) == "apportion"
                mount()
                wait_for(lambda: _scheduler_of(cluster) == "apportion", "the new certificate")
        assert _scheduler_of(cluster) == DEFAULT
    finally:
        kubectl("delete", "-k", ENROL)
        _label(cluster, None)


class _PlaneWithPolicies(ControlPlane):
    def start(self, name, *flags):
        if name == "kube-apiserver":
            flags += (
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            )
        super().start(name, *flags)


def test_the_admission_policy_enrols_the_same_pods():
    """The tests' Kubernetes has it only in beta."""
    with _PlaneWithPolicies() as plane:
        manifests = plane.kubectl("kustomize", ENROL / "policy")
        plane.kubectl("apply", "-f", "-", stdin=manifests.replace("k8s.io/v1", "k8s.io/v1beta1"))
        _label(cluster := Cluster(plane), "true")
        _check_which_pods_are_enrolled(cluster)
