"""`apportion plan` and `apportion verify` with --kubeconfig."""

import json
import shlex
import subprocess
import sys

import pytest

from support.kube.cluster import node, pod
from support.kube.plane import HOST, free_ports
from support.kube.state import stored_state

NOW = "2040-01-01T00:00:00Z"
GANG = "scheduling.x-k8s.io/pod-group"


def plan(*arguments, output="json"):
    command = [sys.executable, "-m", "apportion.cli", "plan", "-o", output, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def planned(*arguments):
    done = plan(*arguments)
    assert done.returncode == 0
    assert all(line.startswith("apportion: policy: ") for line in done.stderr.splitlines())
    return json.loads(done.stdout)


def refusal(*arguments):
    done = plan(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    return done.stderr


def test_a_live_plan_is_that_of_the_dump_and_needs_only_to_read(
    cluster, shadow_kubeconfig, tmp_path
):
    cluster.install_pod_groups()
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    cluster.create(
        node("n", gpus=4, pods=1000),
        {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9},
        group | {"metadata": {"name": "g"}, "spec": {"minMember": 2}},
        pod("low", gpus=4, nodeName="n"),
        *(pod(name, gpus=2, priorityClassName="high", labels={GANG: "g"}) for name in "ab"),
    )
    cluster.create_many(pod(f"huge-{index}", gpus=9) for index in range(510))  # Over a page.
    kinds = "nodes,pods,namespaces,priorityclasses,podgroups.scheduling.x-k8s.io"
    (dump := tmp_path / "dump").write_text(cluster.plane.kubectl("get", kinds, "-A", "-ojson"))
    live = planned("--kubeconfig", shadow_kubeconfig, "--context", "test", "--now", NOW)
    dumped = planned(dump, "--now", NOW)
    assert [len(live[key]) for key in ("placements", "preemptions", "pending")] == [2, 1, 510]
    for key in ("placements", "preemptions", "pending", "tenants"):
        assert live[key] == dumped[key]


def test_files_are_added_to_the_live_cluster_with_its_defaults(cluster, tmp_path):
    limits = {"limits": [{"type": "Container", "defaultRequest": {"memory": "200Gi"}}]}
    cluster.create(node("n"), {"kind": "LimitRange", "metadata": {"name": "l"}, "spec": limits})
    (file := tmp_path / "more.json").write_text(json.dumps([pod("a"), pod("b")]))
    result = planned("--kubeconfig", cluster.plane.kubeconfig, file)
    assert (len(result["placements"]), len(result["pending"])) == (1, 1)
    assert cluster.list("Pod") == []


LIMITED = "version: 1\ntenants: {default: {limit: {nvidia.com/gpu: 0}}}"


def shown(*arguments):
    done = plan(*arguments, output="text")
    assert (done.returncode, done.stderr) == (0, "")
    return " ".join(done.stdout.split())


@pytest.mark.usefixtures("scheduler_kubeconfig")
def test_the_policy_in_force_is_used_and_named_unless_one_is_given(cluster, tmp_path):
    live = "--kubeconfig", cluster.plane.kubeconfig
    cluster.create(node("n"), pod("a", gpus=1))
    assert "Policy none, so no guarantees or limits: none is stored" in shown(*live)
    cluster.create(stored_state(LIMITED))
    named = "the one that `apportion kube` stored in ConfigMap apportion-system/apportion-state"
    done = plan(*live)
    assert done.stderr == f"apportion: policy: {named}\n"
    assert [each["reason"] for each in json.loads(done.stdout)["pending"]] == ["quota"]
    assert f"Policy {named}" in shown(*live, "--explain", "default/a")
    (file := tmp_path / "p.yaml").write_text("version: 1")
    assert "Start 1 pod" in (said := shown(*live, "--policy", file))
    assert f"Policy {file}" in said


@pytest.mark.usefixtures("scheduler_kubeconfig")
def test_a_policy_that_cannot_be_read_is_a_warning(cluster, shadow_kubeconfig):
    cluster.create(node("n"), pod("a", gpus=1), stored_state("version: 2"))
    for user, why in ((shadow_kubeconfig, "may not get"), (cluster.plane.kubeconfig, "version")):
        result = planned("--kubeconfig", user)
        assert len(result["placements"]) == 1
        assert result["warnings"][0].startswith("policy: none, so no guarantees or limits")
        assert why in result["warnings"][0]


def test_every_forbidden_kind_is_named_and_no_absent_one(plane):
    told = refusal("--kubeconfig", plane.write_kubeconfig({"token": plane.token, "as": "nobody"}))
    assert "may not list nodes, pods, " in told
    assert "poddisruptionbudgets.policy" in told
    assert "kueue" not in told


def test_bad_credentials_and_a_server_that_is_down_are_explained(plane):
    assert "401 Unauthorized" in refusal("--kubeconfig", plane.write_kubeconfig({"token": "no"}))
    server = f"https://{HOST}:{free_ports(1)[0]}"
    told = refusal("--kubeconfig", plane.write_kubeconfig({}, server=server))
    assert f"cannot reach {server}: Connection refused" in told


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ((), "there is no cluster to plan"),
        (("--context", "a", "file"), "--context: needs --kubeconfig"),
        (("--kubeconfig", ""), "needs the name of a file"),
        (("--kubeconfig", "lost"), "lost: cannot be read"),
    ],
)
def test_bad_flags_are_explained(arguments, told):
    assert told in refusal(*arguments)


POLICY = (
    "version: 1\ntenants: {{a: {{guarantee: {{nvidia.com/gpu: {}}}}}, "
    "b: {{guarantee: {{nvidia.com/gpu: {}}}}}}}"
)


def apportion(*arguments, feed=None):
    command = [sys.executable, "-m", "apportion.cli", *map(str, arguments), "-o", "json"]
    return subprocess.run(command, input=feed, capture_output=True, text=True, timeout=120)


def test_a_change_is_verified_on_the_live_nodes_and_replayed_there(
    cluster, shadow_kubeconfig, tmp_path
):
    (old := tmp_path / "old.yaml").write_text(POLICY.format(4, 4))
    (new := tmp_path / "new.yaml").write_text(POLICY.format(2, 6))
    (more := tmp_path / "more.json").write_text(json.dumps(node("planned", gpus=4)))
    live = ("--kubeconfig", shadow_kubeconfig, "--context", "test")
    assert "its cluster has no node" in apportion("verify", old, *live).stderr

    cluster.create(node("n", gpus=4))
    done = apportion("verify", old, *live)
    assert done.returncode == 1
    assert "the schedulable nodes have 4" in json.loads(done.stdout)["results"][0]["message"]
    added = apportion("verify", old, "--kubeconfig", cluster.plane.kubeconfig, "--cluster", more)
    assert added.returncode == 0

    cluster.create(node("m", gpus=4))
    done = apportion("verify", old, new, *live, "--counterexamples", tmp_path / "cases")
    (line,) = (line for line in done.stderr.splitlines() if "no-guarantee-lost-a" in line)
    dumping, replaying = (shlex.split(part)[1:] for part in line.split(" | "))
    replay = apportion(*replaying, feed=cluster.plane.kubectl(*dumping))
    (run,) = json.loads(replay.stdout)["runs"]
    evicted = [job for job in run["jobs"] if any(a["reason"] == "reclaim" for a in job["attempts"])]
    assert {job["tenant"] for job in evicted} == {"a"}
