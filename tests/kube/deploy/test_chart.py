"""The Helm chart: what it renders, and its life on a real API server."""

import base64
import json
import re
import ssl
import sys
import tomllib

import pytest
import yaml

from apportion.adapters.kubeapi import ApiError, Client
from support.kube.chart import CHART, helm, render
from support.kube.cluster import NAMESPACE, SHADOW_NAMESPACE, Cluster, node, path_of, pod
from support.kube.plane import ROOT, ControlPlane, find_binary, run, wait_for
from support.kube.scheduler import Scheduler, policy_text, wait_for_event, wait_until_told

ON = {"enabled": True}
EVERYTHING = {"serviceMonitor": ON, "prometheusRule": ON, "dashboard": ON, "enrolment": ON}


def by_name(objects):
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def only(kind, objects):
    [found] = (each for each in objects if each["kind"] == kind)
    return found


@pytest.mark.parametrize("values", [{}, {"shadow": True}, EVERYTHING])
def test_it_passes_the_strict_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)


def test_its_version_is_the_program_s():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


@pytest.mark.parametrize(
    ("overlay", "namespace"), [("base", NAMESPACE), ("shadow", SHADOW_NAMESPACE)]
)
def test_it_renders_what_kustomize_does(overlay, namespace):
    text = run(find_binary("kubectl"), "kustomize", CHART / overlay)
    objects = json.dumps(list(yaml.safe_load_all(text)))
    # kustomize adds a blank line to folded text that is indented.
    plain = by_name(json.loads(objects.replace(r"\n\n ", r"\n ")))
    del plain["Namespace", namespace]
    charted = by_name(render(namespace, shadow=overlay == "shadow"))
    for each in (*plain.values(), *charted.values()):
        labels = each["metadata"].setdefault("labels", {})
        for key in ("name", "instance", "managed-by"):
            labels.pop(f"app.kubernetes.io/{key}", None)
    assert charted == plain


@pytest.mark.parametrize("namespace", ["elsewhere", "123"])
def test_nothing_is_left_in_the_usual_namespace(namespace):
    objects = render(namespace, **EVERYTHING)
    assert NAMESPACE not in json.dumps(objects)
    assert {each["metadata"].get("namespace") for each in objects} == {namespace, None}
    rules = only("PrometheusRule", objects)["spec"]["groups"][0]["rules"]
    assert all(f'namespace="{namespace}"' in rule["expr"] for rule in rules)
    assert SHADOW_NAMESPACE not in json.dumps(rules)


def test_the_values_reach_the_pods():
    placement = {
        "tolerations": [{"key": "control", "operator": "Exists"}],
        "nodeSelector": {"pool": "system"},
        "affinity": {"nodeAffinity": {}},
        "imagePullSecrets": [{"name": "pull"}],
    }
    text = '# {{ .Release.Name }} in apportion-system: "é"\nversion: 1\n'
    objects = render(
        "ns",
        image={"repository": "example.com/a", "tag": "7", "pullPolicy": "Always"},
        replicas=3,
        resources={"limits": {"memory": "8Gi"}},
        priorityClassName="",
        podLabels={"team": "ops", "app.kubernetes.io/name": "other"},
        showPods=True,
        extraArgs=["--time-limit", "2"],
        policy=text,
        **placement,
    )
    spec = only("Deployment", objects)["spec"]
    template, [container] = spec["template"], spec["template"]["spec"]["containers"]
    assert spec["replicas"] == 3
    assert template["metadata"]["labels"] == {"team": "ops", **spec["selector"]["matchLabels"]}
    assert {key: template["spec"][key] for key in placement} == placement
    assert "priorityClassName" not in template["spec"]
    assert (container["image"], container["imagePullPolicy"]) == ("example.com/a:7", "Always")
    assert container["resources"]["limits"] == {"memory": "8Gi"}
    assert container["args"][-3:] == ["--show-pods", "--time-limit", "2"]
    assert only("ConfigMap", objects)["data"] == {"policy.yaml": text}
    digest = "sha256:" + "0" * 64
    assert f'"apportion@{digest}"' in json.dumps(render("ns", image={"digest": digest}))


def test_the_network_policy_never_opens_the_port_to_all():
    def ingress(**values):
        return only("NetworkPolicy", render("ns", networkPolicy=values))["spec"].get("ingress")

    assert ingress(namespaces=[]) is None
    [rule] = ingress(namespaces=["a", "b"], podLabels={"app": "prometheus"})
    assert rule["from"] == [
        {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "podSelector": {"matchLabels": {"app": "prometheus"}},
        }
        for name in "ab"
    ]
    assert "NetworkPolicy" not in json.dumps(render("ns", networkPolicy={"enabled": False}))


def test_the_service_monitor_leads_to_the_pods_which_are_scraped_in_no_other_way():
    objects = render("ns", serviceMonitor=ON, dashboard=ON)
    monitor, service = only("ServiceMonitor", objects)["spec"], only("Service", objects)
    template, [port] = only("Deployment", objects)["spec"]["template"], service["spec"]["ports"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == port["name"]
    assert port["targetPort"] == template["spec"]["containers"][0]["ports"][0]["name"]
    assert template["metadata"]["annotations"] == {}
    shipped = by_name(objects)["ConfigMap", "apportion-dashboard"]["data"]["apportion.json"]
    assert shipped == (CHART / "dashboard.json").read_text()


def test_enrolment_is_by_a_policy_where_the_cluster_has_those():
    def kinds(*flags, **values):
        text = helm("template", "r", CHART, *flags, values={"enrolment": ON | values})
        return set(re.findall(r"^kind: (Mutating\w+|Secret)$", text, re.M))

    newer = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"
    policy = {"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"}
    assert kinds(newer) == kinds(method="policy") == policy
    assert kinds() == kinds(newer, method="webhook") == {"MutatingWebhookConfiguration", "Secret"}
    assert kinds(enabled=False) == set()
    with pytest.raises(RuntimeError, match="a shadow would never start"):
        render("ns", shadow=True, enrolment=ON)


def test_the_webhook_has_the_image_and_a_certificate_that_the_api_server_trusts(tmp_path):
    objects = render("ns", enrolment=ON, image={"repository": "mine"}, nodeSelector={"a": "b"})
    template = by_name(objects)["Deployment", "apportion-enrol"]["spec"]["template"]
    spec, secret = template["spec"], only("Secret", objects)
    assert spec["containers"][0]["image"].startswith("mine:")
    assert spec["nodeSelector"] == {"a": "b"}
    assert spec["volumes"][0]["secret"]["secretName"] == secret["metadata"]["name"]
    closed = only("NetworkPolicy", objects)["spec"]["podSelector"]["matchLabels"]
    assert not closed.items() <= template["metadata"]["labels"].items()
    config = only("MutatingWebhookConfiguration", objects)["webhooks"][0]["clientConfig"]
    for name, text in (secret["data"] | {"ca.crt": config["caBundle"]}).items():
        (tmp_path / name).write_bytes(base64.b64decode(text))
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
        tmp_path / "tls.crt", tmp_path / "tls.key"
    )
    host = "{name}.{namespace}.svc".format(**config["service"])
    checks = "-CAfile", tmp_path / "ca.crt", "-verify_hostname", host, "-purpose", "sslserver"
    run(find_binary("openssl"), "verify", *checks, tmp_path / "tls.crt")


@pytest.mark.parametrize(
    "values", [{"replicaz": 1}, {"shadow": "no"}, {"policy": {"version": 1}}], ids=str
)
def test_a_wrong_value_is_refused(values):
    with pytest.raises(RuntimeError, match=f"(?s)schema.*{next(iter(values))}"):
        render("ns", **values)


def test_a_packaged_chart_is_installed_upgraded_and_uninstalled_in_another_namespace(tmp_path):
    """On a control plane of its own, since a cluster has room for one release that schedules."""
    helm("package", CHART, "--destination", tmp_path)
    [package] = tmp_path.glob("*.tgz")
    with ControlPlane() as plane:
        cluster, where = Cluster(plane), ("--namespace=ops", f"--kubeconfig={plane.kubeconfig}")

        def release(**values):
            command = "upgrade", "--install", "--create-namespace", "gpus", package
            helm(*command, *where, values=values)

        def left():
            kinds = ",".join({each["kind"] for each in render("ops", enrolment=ON)})
            selector = "--selector=app.kubernetes.io/instance=gpus"
            return plane.kubectl("get", kinds, "--all-namespaces", selector, "--output=name")

        def limit(gpus):
            return policy_text(f"tenants: {{default: {{limit: {{GPU: {gpus}}}}}}}")

        def given(name="apportion-policy"):
            return cluster.get("ConfigMap", name, "ops")["data"]["policy.yaml"]

        release(shadow=True, policy=limit(0))
        release(shadow=True, image={"tag": "2"})
        assert given("apportion-policy-shadow") == limit(0)
        assert "apportion-read-shadow" in left()
        release(enrolment=ON)
        assert "shadow" not in left()
        cluster.create(node("n1"), pod("a", gpus=1))
        scheduler = Scheduler(kubeconfig := plane.kubeconfig_for("ops", "apportion"), tmp_path)
        try:
            scheduler.start(None, "--namespace", "ops", "--policy-configmap", "apportion-policy")
            wait_until_told(cluster, "a", "of its 0")
            wait_for(lambda: is_fenced(kubeconfig), "the fence")
            before = what_must_last(cluster)
            release(policy=limit(1), enrolment=ON, replicas=3)
            cluster.wait_until_bound("a")
            assert what_must_last(cluster) == before
        finally:
            assert scheduler.stop() == 0, scheduler.log
        helm("uninstall", "gpus", *where)
        wait_for(lambda: not left(), "the release to be gone")
        assert cluster.get("Lease", "apportion", "ops") is None
        assert cluster.get("ConfigMap", "apportion-state", "ops")


def test_an_upgrade_that_leaves_the_policy_out_keeps_it_and_plan_finds_it(tmp_path):
    with ControlPlane() as plane:
        cluster, where = Cluster(plane), ("--namespace=ops", f"--kubeconfig={plane.kubeconfig}")

        def release(*flags):
            helm("upgrade", "--install", "--create-namespace", "gpus", CHART, *where, *flags)
            return cluster.get("ConfigMap", "apportion-policy", "ops")["data"]["policy.yaml"]

        def plan():
            command = "-m", "apportion.cli", "plan", "--kubeconfig", plane.kubeconfig
            return " ".join(run(sys.executable, *command).split())

        text = policy_text("tenants: {lab: {guarantee: {GPU: 4}}, default: {limit: {GPU: 0}}}")
        (file := tmp_path / "mine.yaml").write_text(text)
        release()
        cluster.create(node("n1", gpus=8), pod("first", gpus=1))
        scheduler = Scheduler(plane.kubeconfig_for("ops", "apportion"), tmp_path)
        try:
            scheduler.start(None, "--namespace", "ops", "--policy-configmap", "apportion-policy")
            cluster.wait_until_bound("first")
            assert "has been given none" in plan()
            release(f"--set-file=policy={file}")
            wait_for(lambda: "first policy" in scheduler.log)
            assert release("--set=image.tag=0.2.0") == text
            helm("rollback", "gpus", "1", *where)  # To the shipped default.
            wait_for(lambda: "so the one in force stays" in scheduler.log)
            cluster.create(pod("a", gpus=1))
            wait_until_told(cluster, "a", "of its 0")
            assert scheduler.metric("policy_refused") == 0
            assert "stored in ConfigMap ops/apportion-state" in (said := plan())
            assert "1 quota" in said
            file.write_text("version: 1\n")
            release(f"--set-file=policy={file}")
            assert "no-guarantee-lost:lab" in wait_for_event(cluster, "PolicyRefused")
        finally:
            assert scheduler.stop() == 0, scheduler.log


def what_must_last(cluster):
    lease = cluster.get("Lease", "apportion", "ops")
    epoch = lease["metadata"]["annotations"]["apportion/epoch"]
    certificate = cluster.get("Secret", "apportion-enrol-tls", "ops")["data"]
    return lease["spec"]["holderIdentity"], epoch, certificate


def is_fenced(kubeconfig):
    metadata = {"name": "a", "annotations": {"apportion/epoch": "0"}}
    body = {"metadata": metadata, "target": {"name": "n1"}}
    with Client.from_kubeconfig(kubeconfig) as client:
        try:
            client.request("POST", path_of("Pod", "a/binding"), body, query={"dryRun": "All"})
        except ApiError as error:
            return "a newer apportion leader" in str(error)
    return False
