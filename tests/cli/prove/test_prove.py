"""`apportion prove` as a process, on the real rules and on a copy with one of them loosened."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from apportion.proofs.results import mutants
from apportion.proofs.theorems import catalogue
from support.paths import ROOT

LAYERS = ("spec", "core", "solver", "proofs", "adapters", "sim", "service", "api", "cli")


def run(*arguments, source=None):
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    command = [sys.executable, "-m", "apportion.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def edited(source, path, before, after):
    for layer in LAYERS:
        shutil.copytree(
            ROOT / layer, source / "apportion" / layer, ignore=shutil.ignore_patterns("__pycache__")
        )
    text = (ROOT / path).read_text()
    assert text.count(before) == 1
    (source / "apportion" / path).write_text(text.replace(before, after))
    return source


def with_comparison(source, comparison):
    return edited(source, "spec/rules/capacity.py", "used + amount <= ceiling", comparison)


@pytest.fixture(scope="module")
def loosened(tmp_path_factory):
    return with_comparison(tmp_path_factory.mktemp("loosened"), "used + amount <= ceiling + 1")


@pytest.mark.long
@pytest.mark.parametrize(
    ("comparison", "words"),
    [
        ("isinstance(used, int) or used + amount <= ceiling", "a call of isinstance"),
        ("used + amount <= ceiling * 1.1", "in may_post"),
    ],
)
def test_a_rule_that_cannot_be_traced_is_undecided(tmp_path, comparison, words):
    done = run("prove", "--output", "json", source=with_comparison(tmp_path, comparison))
    theorems = {each["name"]: each for each in json.loads(done.stdout)["theorems"]}
    assert (done.returncode, done.stderr) == (3, "")
    assert theorems["quota-never-exceeded"]["verdict"] == "unknown"
    assert "in may_post" in theorems["quota-never-exceeded"]["obstacle"]
    assert words in theorems["bounded-wait"]["obstacle"]


@pytest.mark.long
def test_it_proves_and_writes_each_claim(tmp_path):
    done = run("prove", "--output", "json", "--smt2", tmp_path / "claims")
    theorems = json.loads(done.stdout)["theorems"]
    assert done.returncode == 0
    assert {(theorem["verdict"], theorem["bounded"]) for theorem in theorems} == {("proved", False)}
    files = list((tmp_path / "claims").iterdir())
    assert len(files) == sum(theorem["claims"] for theorem in theorems)
    assert all("(check-sat)" in file.read_text() for file in files)


@pytest.mark.long
def test_a_walk_that_skips_the_ancestors_fails_the_proof_at_its_line(tmp_path):
    step, path = "            tenant = self.limits.parents.get(tenant)\n", "core/gate/gate.py"
    line = (ROOT / path).read_text().splitlines(keepends=True).index(step) + 2
    done = run("prove", source=edited(tmp_path, path, step, f"{step}            break\n"))
    words = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "REFUTED: quota-never-exceeded" in words
    assert "In Gate.postings, on return, it can be false that every limit above a task" in words
    assert f"`break` at line {line}" in words


def test_a_folder_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    done = run("prove", "--smt2", tmp_path / "file")
    assert (done.returncode, done.stdout) == (2, "")
    assert "--smt2" in done.stderr


@pytest.mark.long
def test_a_loosened_quota_fails_the_proof_with_a_story(loosened):
    done = run("prove", source=loosened)
    assert done.returncode == 1
    assert "REFUTED: quota-never-exceeded" in done.stdout
    assert "it can be false that the starts fit together" in " ".join(done.stdout.split())


def test_the_same_edit_changes_what_plan_does(loosened, tmp_path):
    limits = {"nvidia.com/gpu": 1}
    template = {"spec": {"containers": [{"name": "c", "resources": {"limits": limits}}]}}
    objects = [
        {
            "kind": "Node",
            "metadata": {"name": "n1"},
            "status": {"allocatable": {"nvidia.com/gpu": 8}},
        },
        {
            "kind": "Deployment",
            "metadata": {"name": "d"},
            "spec": {"replicas": 5, "template": template},
        },
    ]
    (dump := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": objects}))
    (policy := tmp_path / "policy.yaml").write_text(
        "version: 1\ntenants: {default: {limit: {nvidia.com/gpu: 3}}}"
    )

    def started(source):
        done = run("plan", dump, "--policy", policy, "--output", "json", source=source)
        return json.loads(done.stdout)["summary"]["started"]

    assert (started(None), started(loosened)) == (3, 4)


@pytest.mark.long
def test_mutants_are_counted_and_the_survivors_listed(output_of, monkeypatch):
    """Of one rule, which no theorem covers: the whole hunt takes many minutes."""
    monkeypatch.setattr(mutants, "hunt", partial(mutants.hunt, "rates.loan_has_expired"))
    monkeypatch.setattr(catalogue, "THEOREMS", catalogue.THEOREMS[-1:])
    text = output_of("prove", "--mutants")
    survivors = text.count("survives rates.loan_has_expired: ")
    assert survivors > 0
    assert f"Mutants: 0 of {survivors} break a proof." in text
