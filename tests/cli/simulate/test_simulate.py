import io
import json
import platform
import re
import sys
import time

import pytest

from apportion import api
from apportion.cli.app import app
from apportion.cli.terminal.progress import progress
from apportion.sim import engine
from apportion.sim.metrics.catalogue import METRICS
from apportion.sim.scenarios.built_in import BUILT_IN
from support.paths import ROOT

JOBS, CLUSTER, OLD, NEW = (
    f"examples/simulate/{name}" for name in ("jobs.csv", "cluster.yaml", "old.yaml", "new.yaml")
)
EXAMPLE = ("simulate", JOBS, "--cluster", CLUSTER)
BOTH = (*EXAMPLE, "--policy", OLD, "--policy", NEW)


@pytest.fixture
def runs_of(output_of):
    return lambda *words: json.loads(output_of(*words, "--output", "json"))["runs"]


def test_the_json_has_the_keys_of_the_interface_and_the_same_bytes_each_time(command):
    words = ("simulate", "-", "--cluster", CLUSTER, "--policy", NEW, "--output", "json")
    feed = (ROOT / JOBS).read_bytes()
    one, other = (command(*words, feed=feed, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert (one.returncode, one.stderr, one.stdout) == (0, "", other.stdout)
    [run] = json.loads(one.stdout)["runs"]
    assert (run["policy"], run["scheduler"]) == (NEW, "apportion")
    assert 0.5 < run["utilisation"]["nvidia.com/gpu"] <= 1
    assert run["fairness_index"] > 0
    assert run["preemptions"] > 0
    assert run["overall"]["billed"]["nvidia.com/gpu"] == pytest.approx(44 + 2 / 3)
    job = next(job for job in run["jobs"] if job["name"] == "eval-1")
    [attempt] = job["attempts"]
    assert (job["submit"], job["start_by"], len(attempt["nodes"])) == (1500, None, 1)
    assert (attempt["start"], attempt["end"], attempt["outcome"]) == (1530, 2130, "succeeded")


def test_a_regression_exits_1_with_the_verdict_first_and_still_writes_the_page(command, tmp_path):
    done = command(*BOTH, "--html", tmp_path / "page.html")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("Failed 2 of 12 checks")
    assert "FAIL  completion.p95: 2h48m -> " in done.stdout
    assert "speech" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_job_that_can_no_longer_start_fails_the_gate_and_says_why(command, tmp_path):
    rows = [f"j{n},a,{n},10,1" for n in range(30)] + ["large,vison,0,10,2"]
    (tmp_path / "jobs.csv").write_text("\n".join(["name,tenant,submit,duration,cpu", *rows]))
    (tmp_path / "old.yaml").write_text("version: 1\ntenants: {a: {}}")
    (tmp_path / "new.yaml").write_text("version: 1\ntenants: {a: {}, vison: {limit: {cpu: 1}}}")
    words = ("jobs.csv", "--cluster", ROOT / CLUSTER, "-p", "old.yaml", "-p", "new.yaml")
    done = command("simulate", *words, cwd=tmp_path)
    text = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "never_started" in text.partition("Simulated")[0]
    assert "The first pending job, large: quota" in text
    assert "The policy has no tenant vison" in text


def test_a_team_with_no_jobs_fails_no_gate_but_a_slip_is_bad_input(output_of, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"{(ROOT / NEW).read_text()}  org: {{}}\n  idle: {{parent: org}}\n")
    both = (*EXAMPLE, "-p", policy, "-p", policy)
    assert "idle" not in output_of(*both).partition("Simulated")[0]
    assert "it has no jobs" in output_of(*both, "--gate", "tenant=idle:wait.p95")
    for name in ("idel", "org"):
        with pytest.raises(api.InputError, match="no job has the tenant"):
            output_of(*both, "--gate", f"tenant={name}:wait.p95")


def test_two_clusters_are_compared_under_one_policy(command, output_of, dump, tmp_path):
    rows = [f"j{n},lab,0,3600,8" for n in range(4)]
    jobs = tmp_path / "jobs.csv"
    jobs.write_text("\n".join(["name,tenant,submit,duration,nvidia.com/gpu", *rows]))
    small = dump({"a": 8}, {}).rename(tmp_path / "small.json")
    large = dump({"b": 16, "c": 16, "d": 16, "e": 16}, {})
    page = tmp_path / "page.html"
    done = command("simulate", jobs, "--cluster", large, "--new-cluster", small, "--html", page)
    text = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "for apportion on the new cluster, against the old cluster" in text
    assert "FAIL tenant=lab:wait.p95: 0s -> 3h" in text
    assert "on the new cluster" in page.read_text(encoding="utf-8")
    grown = ("simulate", jobs, "--cluster", small, "--new-cluster", large, "--new-cluster", small)
    old, new = json.loads(output_of(*grown, "--lose", "e@10m", "-o", "json"))["runs"]
    assert [(r["cluster"], len(r["nodes"])) for r in (old, new)] == [("old", 1), ("new", 5)]
    assert (old["incidents"], new["incidents"][0]["nodes"]) == ([], ["e"])
    for more, words in ((("--nodes", 1), "two samples"), (("-p", NEW) * 3, "3 policies")):
        with pytest.raises(api.InputError, match=words):
            output_of(*grown, *more)


def test_a_policy_passes_against_itself(output_of):
    assert output_of(*EXAMPLE, "-p", NEW, "-p", NEW, "--threshold", "0%").startswith("Passed 12")


def test_beside_a_baseline_the_gate_judges_apportion(output_of):
    flags = ("--scheduler", "fifo", "--scheduler", "apportion", "--gate", "class=urgent:wait.p95")
    result = json.loads(output_of(*BOTH, *flags, "-o", "json"))
    assert [(run["policy"], run["scheduler"]) for run in result["runs"]] == [
        (policy, scheduler) for policy in (OLD, NEW) for scheduler in ("fifo", "apportion")
    ]
    gate = result["gate"]
    assert (gate["against"], gate["judged"]) == (1, 3)
    assert [(check["before"], check["after"]) for check in gate["checks"]] == [(5700, 30)]


def test_the_workload_and_the_cluster_can_be_reshaped(runs_of):
    flags = ("--repeat", 2, "--compress", 60, "--tenants", "a=3,b", "--nodes", 2, "--until", "1h")
    [run] = runs_of(*EXAMPLE, *flags)
    assert (len(run["jobs"]), len(run["nodes"]), run["seconds"]) == (32, 2, 3600)
    assert run["jobs"][15]["submit"] == 95
    assert [tenant["name"] for tenant in run["tenants"]] == ["a", "b"]
    assert run["tenants"][0]["jobs"] > run["tenants"][1]["jobs"]


def test_nodes_are_lost_and_the_policy_changes(runs_of):
    losses = ("--lose", "topology.kubernetes.io/zone=b@5m+10m", "--lose", "gpu-1@3h")
    [run] = runs_of(*EXAMPLE, "--policy", OLD, *losses, "--change", f"{NEW}@1h")
    assert run["incidents"] == [
        {"at": 300, "until": 900, "nodes": ["gpu-3", "gpu-4"]},
        {"at": 3600, "until": None, "nodes": []},
        {"at": 10800, "until": None, "nodes": ["gpu-1"]},
    ]
    attempts = [attempt for job in run["jobs"] for attempt in job["attempts"]]
    assert sum(each["outcome"] == "lost" and each["end"] == 300 for each in attempts) == 4
    assert min(each["end"] for each in attempts if each["outcome"] == "evicted") == 3630


def test_a_scenario_is_listed_and_runs_under_its_own_policy(output_of, runs_of):
    listed = output_of("simulate", "--list-scenarios").splitlines()
    assert [line.split()[0] for line in listed] == list(BUILT_IN)
    words = ("simulate", "--scenario", "five-pods", "--until", "1h")
    [one], [other] = runs_of(*words), runs_of(*words, "--seed", 1)
    assert (one["policy"], one["resource"], one["seconds"]) == (None, "cpu", 3600)
    assert one["jobs"] != other["jobs"]


def test_an_openb_node_list_serves_as_the_cluster(runs_of, tmp_path):
    (tmp_path / "n.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nbig,256000,999999,32,T4\n")
    [run] = runs_of("simulate", JOBS, "--cluster", tmp_path / "n.csv")
    assert (list(run["nodes"]), run["overall"]["wait"]["longest"]) == (["big"], 0)


def test_many_tenants_are_capped_unless_all_are_asked_for(output_of):
    words = (*EXAMPLE, "--repeat", 3, "--tenants", 30)
    capped, whole = output_of(*words), output_of(*words, "--all")
    assert len(set(re.findall(r"tenant-\d\d", capped))) == 12
    hidden = len(set(re.findall(r"tenant-\d\d", whole))) - 12
    assert f"Not shown: {hidden} others" in capped
    assert "Not shown" not in whole


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("simulate",), "no workload is given"),
        (("simulate", JOBS), "--cluster: is required"),
        (("simulate", "-", "--cluster", "-"), "stdin can hold only one file"),
        (("simulate", "--scenario", "flod"), "write flood"),
        ((*EXAMPLE, "--scenario", "flood"), "cannot go with a workload"),
        ((*EXAMPLE, "--scheduler", "fifi"), "write fifo"),
        ((*EXAMPLE, "--compress", "0"), "--compress: '0' is not a positive number"),
        ((*EXAMPLE, "--tenants", "0"), "'0' is not a count"),
        ((*EXAMPLE, "--tenants", "a,a"), "'a' is named twice"),
        ((*EXAMPLE, "--tenants", "a=x"), "'x' is not a positive number"),
        ((*EXAMPLE, "--nodes", "5"), "has 4 nodes"),
        ((*EXAMPLE, "--until", "soon"), "--until: 'soon' is not a duration"),
        ((*EXAMPLE, "--lose", "gpu-1"), "both what and when"),
        ((*EXAMPLE, "--lose", "gpu-9@1h"), "no node is named 'gpu-9'"),
        ((*EXAMPLE, "--lose", "topology.kubernetes.io/zone=c@1h"), "no node has the label"),
        ((*EXAMPLE, "--lose", "gpu-1@1h+0"), "'0' is no time at all"),
        ((*EXAMPLE, "--lose", "gpu-1@2h", "--until", "1h"), "2h is not before the end, at 1h"),
        ((*EXAMPLE, "--change", "none.yaml@1h"), "none.yaml: cannot be read"),
        ((*EXAMPLE, "--change", f"{OLD}@1h", "--change", f"{NEW}@60m"), "changes twice at 1h"),
        ((*EXAMPLE, "--time-limit", "-1"), "not a number of seconds"),
        ((*EXAMPLE, "--html", "no/such/folder.html"), "cannot write there"),
        ((*EXAMPLE, "--html", "examples"), "cannot write there"),
        ((*EXAMPLE, "--html", JOBS), "is also an input"),
        ((*EXAMPLE, "--gate", "wait.p95"), "compares two policies"),
        ((*BOTH, "--objective", "class=urgnt:wait.p95<=30s"), "write urgent"),
    ],
)
def test_bad_input_is_refused_before_any_run(words, message, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.delattr(engine, "run")
    with pytest.raises(api.InputError, match=re.escape(message)):
        app(list(words))
    assert capsys.readouterr().out == ""


def test_bad_input_leaves_no_page_and_spoils_none(output_of, tmp_path):
    (tmp_path / "old.html").write_text("kept")
    for name in ("old.html", "new.html"):
        with pytest.raises(api.InputError):
            output_of(*EXAMPLE, "--policy", "none.yaml", "--html", tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.html": "kept"}


def test_progress_runs_once_from_start_to_end_over_all_runs():
    scenario = api.Scenario(
        workload=api.load_workload(ROOT / JOBS), cluster=api.load_cluster([ROOT / CLUSTER])
    )
    told = []
    api.simulate(scenario, schedulers=["fifo", "priority"], progress=lambda *at: told.append(at))
    assert told == sorted(told)
    assert told[-1] == (32, 32)


def test_the_bar_is_drawn_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress("Simulating") as advance:
        advance(1, 10)
        for _ in range(6000):
            if "%" in terminal.getvalue():
                break
            time.sleep(0.01)
    assert f"Simulating [###{' ' * 27}] 10%" in terminal.getvalue()


def test_the_docs_name_every_metric_and_flag_and_their_python_runs(output_of, capsys):
    docs = (ROOT / "docs/simulate.md").read_text(encoding="utf-8")
    flags = set(re.findall(r"--[a-z-]+", output_of("simulate", "--help"))) - {"--help"}
    assert [word for word in (*METRICS, *flags) if f"`{word}" not in docs] == []
    python = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    exec(re.search(r"## Simulating\s+```python\n(.*?)```", python, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "old 5700\nnew 30\npassed\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 kernels of OpenBLAS")
@pytest.mark.long
def test_a_run_is_the_same_on_an_older_processor(command):
    words = ("simulate", "--scenario", "hot-policy", "--scheduler", "priority", "-o", "json")
    older = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4"}
    here, there = (json.loads(command(*words, env=env).stdout)["runs"] for env in ({}, older))
    assert here[0]["jobs"] == there[0]["jobs"]
