import json
import shlex
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from apportion import api
from apportion.cli.app import app
from apportion.cli.verify import command as verify_command
from support.build import GPU
from support.paths import ROOT

CHANGES = ROOT / "examples" / "changes"
BASE, CUT = CHANGES / "base.yaml", CHANGES / "guarantee-cut.yaml"
CLUSTER = ("--cluster", CHANGES / "cluster.yaml")


@pytest.fixture
def verify(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            app(["verify", *map(str, arguments)])
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "status", "start"),
    [
        ((BASE,), 0, "PROVED: "),
        ((BASE, "--survive", "zone"), 1, "REFUTED: "),
        ((BASE, "--time-limit", 0), 3, "UNKNOWN: "),
        ((BASE, CHANGES / "limit-lowered.yaml", "-o", "markdown"), 1, "## Policy refuted: 1 ref"),
        ((BASE, CUT, "--accept", "no-guarantee-lost:vision"), 1, "REFUTED: 1 refuted"),
        ((BASE, CUT, "--accept", "*:speech"), 0, "PROVED: 1 accepted"),
    ],
)
def test_the_status_follows_the_verdict(verify, arguments, status, start):
    code, stdout, _ = verify(*arguments, *CLUSTER)
    assert (code, stdout[: len(start)]) == (status, start)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("base", "guarantee-cut"),
        ("base", "pool-opened"),
        ("base", "overcommitted"),
        ("kueue-base", "kueue-quota-moved"),
    ],
)
def test_the_hint_on_accepting_works_as_it_is_printed(verify, tmp_path, old, new):
    old, new = CHANGES / f"{old}.yaml", CHANGES / f"{new}.yaml"
    code, stdout, _ = verify(old, new, *CLUSTER, "--all")
    assert code == 1
    hint = stdout.partition("If all of this is intended")[2].splitlines()[1].strip()
    if hint.startswith("--accept"):
        assert verify(old, new, *CLUSTER, *shlex.split(hint))[0] == 0
    else:
        (tmp_path / "new.yaml").write_text(f"{new.read_text()}\n{hint}\n")
        assert verify(old, tmp_path / "new.yaml", *CLUSTER)[0] == 0


def test_a_report_begins_with_what_changes(verify):
    raised = CHANGES / "limit-raised.yaml"
    said = "vision may hold 40 GPUs, up from 32"
    assert verify(BASE, raised, *CLUSTER)[1].split("\n\n")[1] == f"What changes\n  - {said}"
    assert "  - It changes nothing." in verify(BASE, BASE, *CLUSTER)[1]
    inputs = ((BASE, raised), (BASE, BASE), (BASE,))
    found = [json.loads(verify(*each, *CLUSTER, "-o", "json")[1])["changes"] for each in inputs]
    assert found == [[{"message": said, "subjects": ["vision"]}], [], None]


def test_a_change_that_the_import_cannot_follow_is_told(verify, tmp_path):
    old, new = CHANGES / "kueue-base.yaml", tmp_path / "new.yaml"
    assert "  namespaceSelector: {}" in old.read_text()
    checked = "  admissionChecks: [budget]\n  namespaceSelector: {}"
    new.write_text(old.read_text().replace("  namespaceSelector: {}", checked, 1))
    changes = json.loads(verify(old, new, *CLUSTER, "-o", "json")[1])["changes"]
    assert any("admissionChecks is now unsupported" in each["message"] for each in changes)


def test_two_clusters_are_compared_under_one_policy(verify, output_of, dump, tmp_path):
    policy = tmp_path / "policy.yaml"
    halves = "{a: {guarantee: {GPU: 64}}, b: {guarantee: {GPU: 64}}}".replace("GPU", GPU)
    policy.write_text(f"version: 1\ntenants: {halves}")
    large = dump({f"n{n}": 8 for n in range(16)}, {}).rename(tmp_path / "large.json")
    small = dump({f"n{n}": 8 for n in range(12)}, {})
    shrunk = (policy, "--cluster", large, "--new-cluster", small)
    code, stdout, _ = verify(*shrunk, "--counterexamples", tmp_path / "out", "--all")
    assert code == 1
    assert "  - the cluster has 12 nodes, down from 16: 96 GPUs, down from 128" in stdout
    assert "Refuted guarantees-fit:cluster" in stdout
    words = shlex.split(stdout.partition("Replay: ")[2].splitlines()[0])
    assert words[3:5] == ["--cluster", str(small)]
    assert "never started" in " ".join(output_of(*words[1:]).split())
    hint = stdout.partition("If all of this is intended")[2].splitlines()[1]
    assert verify(*shrunk, *shlex.split(hint))[0] == 0
    assert verify(policy, "--cluster", small, "--new-cluster", large)[0] == 0


def test_nobody_is_told_to_accept_what_ran_out_of_time(verify):
    code, stdout, _ = verify(BASE, *CLUSTER, "--time-limit", 0)
    assert (code, "raise `--time-limit`" in stdout, "accept: [" in stdout) == (3, True, False)


def test_a_policy_that_claims_nothing_says_so(verify, tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\ntenants: {a: {limit: {cpu: 4}}}")
    code, stdout, _ = verify(tmp_path / "p.yaml", *CLUSTER)
    assert (code, stdout.partition(":")[0]) == (0, "NOTHING TO PROVE")
    found = json.loads(verify(tmp_path / "p.yaml", *CLUSTER, "-o", "json")[1])
    assert (found["verdict"], found["results"]) == ("proved", [])


def test_reading_counts_towards_the_time_limit(verify, monkeypatch):
    given, decide = [], api.verify
    clock = SimpleNamespace(monotonic=count(0, 4).__next__)
    monkeypatch.setattr(verify_command, "time", clock)
    monkeypatch.setattr("apportion.cli.options.time", clock)
    monkeypatch.setattr(api, "verify", lambda *a, **k: given.append(k["time_limit"]) or decide(*a))
    for limit in (10, 3, 0):
        verify(CHANGES / "kueue-base.yaml", *CLUSTER, "--time-limit", limit)
    assert given == [5.5, 1, 0]


def test_junit_counts_what_fails(verify):
    _, stdout, _ = verify(BASE, CHANGES / "limit-raised.yaml", *CLUSTER, "-o", "junit")
    failing = ElementTree.fromstring(stdout).findall(".//testcase[failure]")
    assert [(each.get("classname"), each.get("name")) for each in failing] == [
        ("expect", "vision-budget")
    ]


@pytest.mark.parametrize(
    "files", [(BASE, CUT), (CHANGES / "kueue-base.yaml", CHANGES / "kueue-quota-moved.yaml")]
)
def test_the_command_that_is_shown_replays_the_eviction(verify, output_of, tmp_path, files):
    folder = tmp_path / "a folder"
    _, stdout, stderr = verify(*files, *CLUSTER, "--counterexamples", folder, "-o", "json")
    (lost,) = (r for r in json.loads(stdout)["results"] if r["subject"] == "speech" and r["fix"])
    (words,) = (shlex.split(line) for line in stderr.splitlines() if "speech" in line)
    assert Path(words[2]).read_text() == lost["counterexample"]["workload"]
    (run,) = json.loads(output_of(*words[1:], "-o", "json"))["runs"]
    evicted = [job for job in run["jobs"] if any(a["reason"] == "reclaim" for a in job["attempts"])]
    assert {job["tenant"] for job in evicted} == {"speech"}


def test_a_verdict_on_queues_says_what_it_is_about(verify):
    code, stdout, _ = verify(CHANGES / "kueue-base.yaml", *CLUSTER)
    assert code == 0
    assert "about apportion's rules under the imported policy" in stdout.splitlines()[2]
    assert "Approximated: ClusterQueue vision, speech: spec.fairSharing.weight" in stdout


def test_the_cluster_may_come_in_parts_and_a_policy_from_stdin(command, dump):
    more = ("--cluster", dump({"extra": 8}, {}))
    done = command("verify", "-", BASE, *CLUSTER, *more, feed=BASE.read_bytes())
    assert done.returncode == 0
    assert "The change from <stdin> to" in done.stdout
    assert "9 nodes" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("absent.yaml", *CLUSTER), "absent.yaml: cannot be read"),
        ((BASE, "--cluster", CHANGES / "kueue-base.yaml"), "holds no node"),
        ((BASE, *CLUSTER, "--new-cluster", CHANGES / "kueue-base.yaml"), "--new-cluster: holds no"),
        ((BASE,), "there is no cluster to verify on"),
        ((BASE, *CLUSTER, "--context", "a"), "--context: needs --kubeconfig"),
        ((BASE, "--kubeconfig", "lost"), "lost: cannot be read"),
        (("-", "-", *CLUSTER), "stdin can hold only one file"),
        ((BASE, *CLUSTER, "--time-limit", "soon"), "--time-limit"),
        ((BASE, CUT, *CLUSTER, "--counterexamples", BASE / "out"), "--counterexamples"),
    ],
)
def test_bad_input_is_an_input_error(verify, capsys, arguments, words):
    with pytest.raises(api.InputError, match=words):
        verify(*arguments)
    assert capsys.readouterr().out == ""


def test_the_api_checks_its_arguments():
    cluster, policy = api.load_cluster([CLUSTER[1]]), api.load_policy(BASE)
    for wrong in (
        {"accept": "a:b"},
        {"new_policy": "new.yaml"},
        {"time_limit": None},
        {"new_cluster": "c"},
    ):
        with pytest.raises(TypeError):
            api.verify(cluster, policy, **wrong)
    for bad in ({"survive": "rack"}, {"time_limit": -1}):
        with pytest.raises(api.InputError):
            api.verify(cluster, policy, **bad)
    with pytest.raises(api.InputError, match="holds no node"):
        api.verify(api.Cluster(), policy)
