import json

import pytest

CLUSTER = ("--cluster", "examples/changes/cluster.yaml")
BASE = "examples/changes/base.yaml"


def test_a_number_is_found(output_of):
    answer = json.loads(output_of("size", BASE, *CLUSTER, "--pool", "batch", "-o", "json"))
    assert (answer["nodes"], answer["today"], answer["failures_at"]) == (4, 6, 3)


def test_a_new_node_needs_no_cluster(output_of, dump, tmp_path):
    (terms := tmp_path / "p.yaml").write_text(
        "version: 1\ntenants: {lab: {guarantee: {nvidia.com/gpu: 20}}}"
    )
    text = output_of("size", terms, "--new-node", dump({"quoted": 8}, {}))
    assert text.startswith("FOUND: 3 nodes like quoted, 3 more than today\n")


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        (["examples/changes/limit-raised.yaml", "--like", "batch-2"], 1, "vision can hold 33"),
        ([BASE, "--pool", "batch", "--time-limit", "0"], 3, "The time limit came"),
        ([BASE], 2, "choose one kind"),
    ],
)
def test_the_status_tells_the_answer(command, words, status, shown):
    done = command("size", *words, *CLUSTER)
    assert done.returncode == status
    assert shown in (done.stderr if status == 2 else done.stdout)
    assert bool(done.stdout) == (status != 2)
