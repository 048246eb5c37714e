"""The demand and the moves, as the command prints them."""

import json

import pytest


@pytest.fixture
def fragmented(dump):
    pods = {"a/x": (4, {"nodeName": "m"}), "a/y": (4, {"nodeName": "n"}), "a/big": (8, {})}
    path = dump({"m": 8, "n": 8}, pods)
    objects = json.loads(path.read_text())
    objects["items"][2]["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "x"}]
    path.write_text(json.dumps(objects))
    return path


def test_the_text_ends_with_the_demand_and_the_moves(output_of, fragmented):
    assert output_of("plan", fragmented, "--defragment").splitlines()[-6:] == [
        "Demand  1 more node would start 1 pod: 1 like m",
        "",
        "Defragment",
        "  a/big: starts on m after 1 move, the fewest",
        "  MOVE  FROM  TO",
        "  a/x   m     n",
    ]


def test_the_json_has_the_demand_always_and_the_moves_when_asked(output_of, fragmented):
    plain = json.loads(output_of("plan", fragmented, "-o", "json"))
    room = {"cpu": 64000, "nvidia.com/gpu": 8}
    kind = {"like": "m", "count": 1, "pods": 1, "allocatable": room, "labels": {}, "taints": []}
    assert plain["demand"] == {"nodes": [kind], "pods": 1, "limited_by": None}
    assert plain["defragment"] is None
    move = {"task": "a/x", "from": "m", "to": "n"}
    assert json.loads(output_of("plan", fragmented, "-o", "json", "--defragment"))[
        "defragment"
    ] == [{"job": "a/big", "moves": [move], "starts": {"a/big": "m"}, "fewest": True}]


def test_defragment_does_not_go_with_explain(command, fragmented):
    result = command("plan", fragmented, "--defragment", "--explain", "a/big")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--defragment" in result.stderr
