"""`apportion verify --kubeconfig`."""

import json
import shlex
import subprocess
import sys

from support.kube_cluster import node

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
