"""The commands that speak to a server, against a real one."""

import json
import re
import subprocess
import sys

import pytest

from apportion.adapters.job_file import KEYS
from support.paths import ROOT
from support.ports import reserve_port
from support.service.lab import Lab
from support.waiting import lines_of, until

DOCS = ROOT / "docs"
OWN = "version: 1\ntenants:\n  lab: {guarantee: {nvidia.com/gpu: %d}}\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.serve()
        lab.agent()
        yield lab


def test_the_first_four_commands_need_no_set_up(tmp_path):
    with Lab(tmp_path, token=None) as lab:
        del lab.environment["APPORTION_SERVER"], lab.environment["CUDA_VISIBLE_DEVICES"]
        server = f"--server {lab.url}"
        lab.serve()
        lab.start(f"agent {server} --name n1 --resources cpu=4,memory=8Gi")
        for _ in range(2):
            line = f"submit {server} --tenant lab --name a --resources cpu=1 -- sleep 600"
            assert lab.run(line).returncode == 0
        until(lambda: lab.json(f"status {server}")["jobs"][0]["state"] == "running")
        (job,) = lab.json(f"status {server}")["jobs"]
        assert job.items() >= {"name": "a", "tenant": "lab", "attempt": 1}.items()


@pytest.mark.parametrize(("script", "status"), [("true", 0), ("exit 9", 9), ("kill $$", 143)])
def test_wait_exits_as_the_job_does(lab, script, status):
    done = lab.run(f"submit --tenant lab --name exit-{status} --wait -- sh -c '{script}'")
    assert done.returncode == status
    assert done.stdout.startswith(f"lab/exit-{status} {'failed' if status else 'succeeded'}")


def test_the_same_job_runs_again_only_when_asked(lab):
    line = "submit --tenant lab --name twice --wait {} -- sh -c 'echo >> twice'"
    lab.run(line.format(""))
    assert "--again" in lab.run(line.format("")).stderr
    assert len(lines_of(lab.folder / "twice")) == 1
    assert lab.run(line.format("--again")).stdout == "lab/twice (run 2) succeeded\n"
    assert len(lines_of(lab.folder / "twice")) == 2


def test_a_commands_words_arrive_as_they_are(lab):
    words = ["-a\nb", "--name", "$HOME", "é 日本", ""]
    flags = ["--tenant", "lab", "--name", "odd ?#%name", "--wait"]
    assert lab.run(["submit", *flags, "--", "printf", "[%s]", *words]).returncode == 0
    assert lab.run(["logs", "odd ?#%name"]).stdout == "".join(f"[{word}]" for word in words)


def test_the_documented_file_is_read_and_flags_override_it(lab):
    text = re.search(r"```yaml\n(.*?)```", (DOCS / "jobs.md").read_text(), re.S)[1]
    line = "submit -f - --tenant filed --env B=2 --tasks 1 --selector a=b -o json"
    done = lab.run(line, feed=text)
    job = json.loads(done.stdout)["submission"]
    assert (job["tenant"], job["tasks"], job["max_runtime"]) == ("filed", 1, 12 * 3600)
    assert job["environment"] == {"SEED": "7", "B": "2"}
    assert lab.json(f"cancel filed/{job['name']} --wait")["state"] == "cancelled"
    assert [key for key in KEYS if f"`{key}`" not in (DOCS / "jobs.md").read_text()] == []


def test_explain_says_why_a_job_waits(lab):
    lab.submit("choosy", "true", node_selector={"rack": "none"})
    until(lambda: lab.client.job("lab", "choosy").reason)
    assert "constraint" in lab.run("explain lab/choosy").stdout
    assert re.search(r"lab/choosy +pending .*constraint", lab.run("status --state pending").stdout)
    assert lab.run("cancel choosy --tenant lab").stdout.startswith("lab/choosy cancelled")


def test_follow_prints_as_the_job_writes_and_ends_with_it(lab):
    lab.submit("slow", "echo one; until [ -e more ]; do sleep 0.05; done; echo two")
    with lab.popen("logs -f lab/slow", stdout=subprocess.PIPE) as follower:
        assert follower.stdout.readline() == b"one\n"
        (lab.folder / "more").touch()
        assert follower.stdout.read() == b"two\n"
    assert follower.returncode == 0


def test_a_jobs_control_codes_reach_a_pipe_but_not_a_terminal(lab, command):
    noise = "\x1b]0;title\x07\x1b[2J\x1b[31mred\n"
    lab.submit("noisy", f"printf %s '{noise}'")
    lab.ended("noisy")
    assert lab.run("logs lab/noisy").stdout == noise
    _, shown = command.on_terminal("logs", "lab/noisy", env=lab.environment)
    assert shown == "\\x1b]0;title\\x07\\x1b[2J\x1b[31mred\n"
    assert "\x1b" not in lab.run("status lab/noisy").stdout


def test_a_token_works_for_its_tenant_until_it_is_revoked(lab):
    made = lab.json("token create --tenant guest --note visitor")
    guest = {"APPORTION_TOKEN": made["secret"]}
    assert lab.run("submit --name mine --wait -- true", guest).stdout == "guest/mine succeeded\n"
    assert lab.run("node cordon n1", guest).returncode == 2
    assert re.search(rf"{made['id']} +tenant +guest .*visitor", lab.run("token list").stdout)
    assert lab.run(f"token revoke {made['id']}").returncode == 0
    assert lab.run("status", guest).returncode == 2


def test_a_node_is_cordoned_drained_and_removed(lab):
    agent = lab.agent("n2", "--label spare=yes")
    lab.submit("mover", "echo > mover; sleep 600", node_selector={"spare": "yes"})
    lines_of(lab.folder / "mover")
    assert lab.run("node cordon n2").stdout == "n2 cordoned\n"
    assert lab.run("node uncordon n2").stdout == "n2 ready\n"
    assert lab.json("node drain n2 --wait")["state"] == "drained"
    assert lab.client.cancel("lab", "mover").attempts[0].outcome == "evicted"
    assert re.search(r"n2 +drained", lab.run("node list").stdout)
    lab.stop(agent)
    assert lab.run("node remove n2").returncode == 0
    assert [node["name"] for node in lab.json("node list")["nodes"]] == ["n1"]


def test_a_policy_is_verified_applied_and_rolled_back(lab):
    before = lab.run("policy show").stdout
    refuted = lab.run("policy apply -", feed=OWN % 99)
    assert (refuted.returncode, "Nothing changed" in refuted.stdout) == (1, True)
    applied = lab.run("policy apply - --force --note trial --rollback-on share", feed=OWN % 1)
    assert (applied.returncode, "Applied as version 2" in applied.stdout) == (0, True)
    assert lab.run("policy show").stdout == OWN % 1
    assert "restores version 1" in lab.run("policy rollback").stdout
    assert lab.run("policy show").stdout == before
    assert re.search(r"\n +2 .*trial\n", lab.run("policy history").stdout)


@pytest.mark.parametrize(
    ("line", "feed", "words"),
    [
        ("submit --tenant lab -- true", None, "give --name"),
        ("submit --tenant lab --name x", None, "-- COMMAND"),
        ("submit --name x -- true", None, "tenant"),
        ("submit --name x --resources gpu=1 -- true", None, "nvidia.com/gpu"),
        ("submit --name x --tasks 5000 -- true", None, "tasks: expected int <= 1024"),
        ("submit --name x --env A=\udcff -- true", None, "not valid Unicode"),
        ("submit -f -", "name: x\ncomand: [a]\n", "<stdin>:2: comand: unknown key"),
        ("submit -f -", "name: x\ncommand: a b\n", "[sh, -c"),
        ("logs lab/absent", None, "absent"),
        ("cancel absent", None, "there is no job 'absent'"),
        ("explain lab/..", None, "'..' is not a name"),
        ("status --server localhost:7700", None, "write it as in http://"),
        ("policy apply -", "version: 1\nagin: 1m\n", "<stdin>:2: agin"),
        ("token create", None, "--tenant, --node and --admin"),
    ],
)
def test_bad_input_gets_one_clear_line(lab, line, feed, words):
    done = lab.run(line, feed=feed)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_a_server_that_is_not_there_is_named(lab):
    done = lab.run(f"status --server {(url := f'http://127.0.0.1:{reserve_port()}')}")
    assert done.returncode == 69
    assert f"{url}: Connection refused" in done.stderr


def test_the_python_example_runs(lab):
    example = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S)
    code = next(each for each in example if "api.Client" in each)
    words = [sys.executable, "-c", code.replace("http://127.0.0.1:7700", lab.url)]
    assert subprocess.check_output(words, env=lab.environment) == b"hello\nsucceeded\n"


def test_client_commands_import_nothing_heavy(lab):
    for line in ("status", "submit --tenant lab --name light -- true"):
        done = lab.run(line, {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
        assert done.returncode == 0
        assert "msgspec" in imported
        assert not imported & {"ortools", "z3", "numpy", "jinja2", "yaml", "starlette", "pynvml"}


def test_a_misspelt_tenant_is_warned_of_and_a_cancellation_is_told_once(tmp_path):
    (tmp_path / "policy.yaml").write_text(OWN % 1)
    with Lab(tmp_path) as lab:
        lab.serve("--policy policy.yaml")
        for line in ("token create --tenant lba", "submit --tenant lba --name a -- true"):
            done = lab.run(line)
            assert (done.returncode, "no tenant 'lba'" in done.stderr) == (0, True)
        assert lab.run("cancel lba/a").stdout == "lba/a cancelled\n"
