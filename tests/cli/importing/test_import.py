import json

from support.paths import ROOT

EXAMPLE = ROOT / "examples" / "kueue"
QUEUES, POLICY = EXAMPLE / "queues.yaml", EXAMPLE / "policy.yaml"


def test_the_policy_goes_to_stdout_and_the_findings_to_stderr(command):
    result = command("import", "-", feed=QUEUES.read_bytes())
    assert (result.returncode, result.stdout) == (0, POLICY.read_text())
    assert "ClusterQueue research: spec.queueingStrategy" in result.stderr
    assert "nominalQuota" not in result.stderr


def test_all_lists_exact_fields_with_their_lines_and_strict_fails(command):
    result = command("import", "examples/kueue/queues.yaml", "--all", "--strict")
    assert (result.returncode, result.stdout) == (1, POLICY.read_text())
    assert "queues.yaml:16: ClusterQueue serving: spec.cohortName" in result.stderr


def test_json_holds_both(output_of):
    document = json.loads(output_of("import", QUEUES, "--output", "json"))
    assert document["policy"] == POLICY.read_text()
    (strategy,) = (each for each in document["findings"] if "Strategy" in each["field"])
    assert (strategy["file"], strategy["fidelity"]) == (str(QUEUES), "approximated")


def test_strict_passes_what_is_exact(output_of, tmp_path):
    (tmp_path / "class.yaml").write_text("{kind: PriorityClass, metadata: {name: a}, value: 1}")
    assert output_of("import", tmp_path, "--strict") == "version: 1\nclasses:\n  a: {priority: 1}\n"


def test_bad_input_leaves_stdout_empty(command):
    result = command("import", "-", feed=QUEUES.read_bytes().replace(b"1Ti", b"1TB"))
    assert (result.returncode, result.stdout) == (2, "")
    assert "<stdin>:46: ClusterQueue research: spec.resourceGroups[0].flavors[0]" in result.stderr
    assert "write 1T (decimal) or 1Ti (binary)" in result.stderr


def test_the_sweep_gets_its_own_gpus_and_those_that_are_lent(output_of):
    plan = json.loads(output_of("plan", EXAMPLE / "cluster.yaml", "-p", POLICY, "-o", "json"))
    assert (len(plan["placements"]), len(plan["pending"]), plan["warnings"]) == (6, 2, [])


def test_the_kai_example_is_its_import_and_ends_at_the_fair_shares(command, output_of):
    example = ROOT / "examples" / "kai"
    result = command("import", example / "queues.yaml")
    assert result.stdout == (example / "policy.yaml").read_text()
    assert "verify does not prove makes-progress, never_evicted." in result.stderr
    words = example / "cluster.yaml", "-p", example / "policy.yaml", "-o", "json"
    plan = json.loads(output_of("plan", *words))
    assert (len(plan["placements"]), len(plan["preemptions"]), plan["warnings"]) == (5, 3, [])
