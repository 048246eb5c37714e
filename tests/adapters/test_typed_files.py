"""Slips in files that people type. Each is read as it was meant, or refused with its cause."""

import json

import pytest

from apportion.adapters.job_file import load_job
from apportion.adapters.kubernetes import load_cluster
from apportion.adapters.policy.load import load_policy
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError
from support.kube.manifests import pod, thing

POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - name: main\n"
NBSP, OPENING, CLOSING = "\xa0", "\u201c", "\u201d"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "typed").write_text(text, encoding="utf-8")
        return tmp_path / "typed"

    return save


def refusal(load, file):
    with pytest.raises(InputError) as caught:
        load(file)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tenants: {a: {limit: {memory: 512m}}}", "Fix: write 512Mi"),
        ("tenants: {a: {limit: {memory: 64}}}", "64Mi or 64Gi"),
        ("tenants: {a: {limit: {cpu: 64Gi}}}", "has a unit of memory"),
        ("tenants: {a: {limit: {nvidia.com/GPU: 1}}}", "Fix: write nvidia.com/gpu"),
        ("tenants: {a: {limit: {cpu:4}}}", "a colon and a space"),
        ("tenants: {a: {<<: {weight: 2}, <<: {weight: 3}}}", "duplicate key '<<'"),
        ("tenants:\n  a:\n    classes:\n    - x,y", "'x,y' is not a name"),
        ("tenants: {a: {xyzzy: 1}}", "tolerations, weight."),
        ("classes: {a: {reclaims: never}}", "move it to a tenant"),
        ("tenants: {a: {evict_for_share: true}}", "move it to the top level"),
        ("tenants: {a: {pools: h100}}", "put it in brackets"),
        ("aging: false", "write never"),
        ("classes: !include {a: {}}", "the tag '!include'"),
        (f"pools: {{a: {{gpu: {OPENING}a100{CLOSING}}}}}", "curly quotes"),
        ("pools:\n  a:\n    gpu: a100,h100", "'a100,h100' is not a label"),
        ("pools:\n  a:\n    gpu: ${MODEL}", "'${MODEL}' is not a label"),
        ("pools:\n  a:\n    gpu: a100\n      zone b", "'a100 zone b' is not a label"),
        (f"tenants:\n  {OPENING}a{CLOSING}: {{}}", "curly quotes"),
        (f"tenants:\n{NBSP}{NBSP}a: {{}}", "no-break spaces"),
        (f"aging:{NBSP}1h\ntick: 1s", "no-break spaces"),
        ("aging: 1h\n```", "backquotes"),
        ("{{- if .Values.aging }}\naging: 1h", "render it first"),
    ],
)
def test_a_slip_in_a_policy(saved, text, words):
    assert words in refusal(load_policy, saved(f"version: 1\n{text}\n"))


def test_a_policy_as_helm_prints_it(saved):
    text = (
        "---\n# Source: chart/templates/policy.yaml\nversion: 1\ntenants:\n"
        "  no: &usual {weight: 2, limit: {cpu: 1e3, memory: 64Ki}}\n"
        "  010: {<<: *usual, weight: 3}\n  12:30:\n---\n# Source: chart/templates/empty.yaml\n"
    )
    tenants, limit = load_policy(saved(text)).tenants, {"cpu": 10**6, "memory": 2**16}
    found = {name: (each.weight, each.limit) for name, each in tenants.items()}
    assert found == {"no": (2, limit), "010": (3, limit), "12:30": (1, {})}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("resources: {cpu: 010}", "octal"),
        ("resources: {memory: 8}", "8Mi or 8Gi"),
        ("max_runtime: 12:30", "'12:30' is not a duration"),
        ("directory: ~/work", "needs a shell"),
        ("command: [cat, ~]", "put it in quotes"),
        ("node_selector: {zone: 'a '}", "is not a label"),
        ("apiVersion: batch/v1\nkind: Job", "a Kubernetes object"),
        ("name: a\n---\nname: b", "typed:3: a second document"),
        ('// by hand\n{"name": "a"}', "begin a comment with #"),
        ("", "the job is empty"),
    ],
)
def test_a_slip_in_a_job(saved, text, words):
    assert words in refusal(load_job, saved(text))


def test_a_jobs_words_stay_as_typed(saved):
    job = load_job(saved("command: [echo, no, 010, 1e3, 12:30, 1.10]\nenvironment: {A: off}"))
    assert " ".join(job["command"]) == "echo no 010 1e3 12:30 1.10"
    assert job["environment"] == {"A": "off"}


def test_a_job_in_json_may_escape_an_emoji(saved):
    words = ("\U0001f680", r"\ud83d\ude80")
    assert load_job(saved(json.dumps({"command": words})))["command"] == words


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("    resouces: {requests: {cpu: 1}}", "containers[0].resouces: unknown field"),
        ("    resources:\n    requests: {cpu: 1}", "move it under a container's `resources`"),
        ("    nodeSelector: {a: b}", "move it under the pod's `spec`"),
        ("tolerations: []", "move it under the pod's `spec`"),
        ("  nodeAffinity: {}", "move it under `affinity`"),
        ("  nodeSelecter: {a: b}", "Fix: write nodeSelector"),
        ("  priorityClass: high", "Fix: write priorityClassName"),
        (f"{NBSP}{NBSP}nodeSelector: {{a: b}}", "no-break spaces"),
        ("---\nkind: list\nitems: []", "Fix: write List"),
    ],
)
def test_a_slip_in_a_manifest(saved, more, words):
    assert words in refusal(load_cluster, [saved(POD + more)])


def test_real_fields_that_look_like_slips(saved):
    more = "    resizePolicy: []\n    restartPolicyRules: []\n  hostname: a\n  hostUsers: true\n"
    assert list(load_cluster([saved(POD + more)]).tasks) == ["default/p"]


@pytest.mark.parametrize("opening", ["items:\n", ""])
def test_the_items_of_a_list_are_handed_over_before_it_ends(opening):
    def endless():
        yield opening.encode()
        while True:
            yield b"- {kind: Pod}\n"

    assert next(read_yaml(endless(), "", early="items")).value == {"kind": "Pod"}


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (pod(nodeSelecter={"a": "b"}), "Pod ml/p: spec.nodeSelecter: unknown field"),
        (pod(containers=[{"name": "a", "requests": {}}]), "move it under a container's"),
        (thing("Node", "n", spec={"taint": []}), "Fix: write taints"),
    ],
)
def test_a_slip_in_json_is_refused_unless_that_is_a_dump(saved, manifest, words):
    stored = thing("Namespace", "ml", meta={"uid": "1"})
    for text in map(json.dumps, (manifest, {"kind": "List", "items": [stored, manifest]})):
        assert words in refusal(load_cluster, [saved(text.ljust(2**18))])
        cluster = load_cluster([saved(text.ljust(2**18 + 1))])
        assert len(cluster.tasks) + len(cluster.nodes) == 1
    dumped = {**manifest, "metadata": {**manifest["metadata"], "uid": "2"}}
    assert load_cluster([saved(json.dumps(dumped))]) == cluster


@pytest.mark.parametrize(
    ("version", "kind", "meant"),
    [
        ("policy/v1", "PodDisruptoinBudget", "PodDisruptionBudget"),
        ("v1", "Pdo", "Pod"),
        ("v1", "Nodde", "Node"),
        ("v1", "ResourceQouta", "ResourceQuota"),
        ("apps/v1", "Deploment", "Deployment"),
        ("batch/v1", "Jab", "Job"),
        ("scheduling.k8s.io/v1", "priorityclasses", "PriorityClass"),
        ("v1", "PodTemplate", None),
        ("batch/v1", "CronJob", None),
        ("example.com/v1", "Mode", None),
    ],
)
def test_a_kind_that_is_one_slip_from_ours_is_refused(saved, version, kind, meant):
    file = saved(f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: x}}\n")
    if meant:
        assert f"Fix: write {meant}." in refusal(load_cluster, [file])
    else:
        assert load_cluster([file]).skipped == {kind: 1}


@pytest.mark.parametrize(("memory", "warnings"), [("512m", 1), ("512", 1), ("1Mi", 0), ("0", 0)])
def test_memory_without_its_unit_is_warned_of(saved, memory, warnings):
    file = saved(f"{POD}    resources: {{requests: {{memory: {memory}}}}}\n")
    assert sum("next to no memory" in each for each in load_cluster([file]).warnings) == warnings
