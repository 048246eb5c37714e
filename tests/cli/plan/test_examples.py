"""Each example does what examples/README.md says."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest

from support.paths import ROOT

EXAMPLES = ROOT / "examples"
COMMANDS = [
    shlex.split(block.replace("\\\n", " "))
    for block in re.findall(r"```sh\n(.*?)```", (EXAMPLES / "README.md").read_text(), re.S)
]


@pytest.fixture
def plan_of(output_of):
    def run(example, *flags, policy):
        flags += ("--policy", EXAMPLES / example / "policy.yaml") if policy else ()
        text = output_of("plan", EXAMPLES / example / "cluster.yaml", *flags, "--output", "json")
        plan = json.loads(text)
        assert plan["warnings"] == []
        return plan

    return run


def victims(plan):
    return {preemption["victim"] for preemption in plan["preemptions"]}


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_the_readme_commands_run_and_fit_80_columns(output_of, words):
    assert words[0] == "apportion"
    hurry = () if words[1] == "verify" else ("--time-limit", 1)  # It would leave proofs unknown.
    assert max(map(len, output_of(*words[1:], *hurry).splitlines())) <= 80


def test_every_example_has_a_command():
    shown = {Path(words[2]).parent.name for words in COMMANDS}
    shown.add("ci")  # Its commands are in its workflow, which test_ci_examples.py runs.
    assert shown == {path.name for path in EXAMPLES.iterdir() if path.is_dir()}


def test_in_the_rush_the_api_recovers_and_batch_keeps_its_share(plan_of):
    plan = plan_of("gpu-rush", policy=True)
    assert Counter(p["tenant"] for p in plan["placements"]) == {"api": 4, "notebooks": 3}
    assert victims(plan) == {f"batch/worker-{index}" for index in range(5, 12)}
    assert {p["reason"] for p in plan["preemptions"] if p["for"].startswith("api/")} == {"reclaim"}
    waits = Counter((p["tenant"], p["reason"]) for p in plan["pending"])
    assert waits == {("notebooks", "quota"): 27}


def test_without_its_policy_the_rush_evicts_all_of_batch(plan_of):
    assert len(victims(plan_of("gpu-rush", "--time-limit", 1, policy=False))) == 12


def test_one_training_pod_makes_room_for_both_replicas(plan_of):
    plan = plan_of("inference-preempts-training", policy=True)
    assert [p["after"] for p in plan["placements"]] == [["training/finetune"]] * 2
    assert [(p["victim"], p["owner"]) for p in plan["preemptions"]] == [("training/finetune", None)]


def test_without_a_minimum_runtime_the_youngest_training_pod_goes(plan_of):
    assert victims(plan_of("inference-preempts-training", policy=False)) == {"training/distil"}


def test_the_gang_clears_the_three_cheapest_nodes(plan_of):
    plan = plan_of("gang-needs-victims", policy=False)
    assert {p["node"] for p in plan["preemptions"]} == {"gpu-2", "gpu-3", "gpu-4"}
    assert len(victims(plan)) == plan["solver"]["victims_lower_bound"] == 4
    assert [set(p["after"]) for p in plan["placements"]] == [victims(plan)] * 3


def test_the_starter_policy_promises_the_gang_a_start_and_backfills(plan_of):
    plan = plan_of("bounded-wait", policy=True)
    assert plan["waiting"]["bounded"]
    assert ([p["task"] for p in plan["placements"]], victims(plan)) == (["speech/eval"], set())
    assert {p["task"]: (p["reason"], p["start_by"]) for p in plan["pending"]} == {
        "vision/pretrain-0": ("capacity", "2025-03-03T10:00:50Z"),
        "vision/pretrain-1": ("capacity", "2025-03-03T10:00:50Z"),
        "speech/distil": ("claimed", None),
    }


def test_without_the_starter_policy_small_jobs_overtake_the_gang(plan_of):
    plan = plan_of("bounded-wait", policy=False)
    assert not plan["waiting"]["bounded"]
    assert {p["task"] for p in plan["placements"]} == {"speech/eval", "speech/distil"}
    assert [p["start_by"] for p in plan["pending"]] == [None, None]
