"""What a job gets from its agent."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from apportion.adapters.ledger import open_ledger
from apportion.spec.model.events import Checkpointed
from support.service.lab import TOKEN, Lab
from support.waiting import is_alive, lines_of, parent_of, until

GPU = "nvidia.com/gpu"
POLICY = """
version: 1
classes:
  urgent: {priority: 10}
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        (lab.folder / "policy.yaml").write_text(POLICY)
        lab.serve("--policy policy.yaml")
        flags = "--env FROM_AGENT=1 --env PASSED --label rack=r1"
        lab.first = lab.agent(flags=flags, env={"PASSED": "on", "OTHER_SECRET": "x"})
        yield lab


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines())


def test_a_job_gets_its_own_variables_and_none_unnamed(lab):
    own = {"MINE": "a=b", "CUDA_VISIBLE_DEVICES": "a", "APPORTION_FENCE": "0"}
    lab.submit("env", "env", environment=own, node_selector={"rack": "r1"})
    assert lab.ended("env").state == "succeeded"
    found = variables(lab.log("env"))
    expected = {
        "APPORTION_JOB": "env",
        "APPORTION_ATTEMPT": "1",
        "APPORTION_FENCE": str(lab.ended("env").attempts[0].fence),
        "CUDA_VISIBLE_DEVICES": "",
        "MINE": "a=b",
        "FROM_AGENT": "1",
        "PASSED": "on",
        "PWD": str(lab.folder),
    }
    assert found.items() >= expected.items()
    assert not {"APPORTION_TOKEN", "OTHER_SECRET", "RANK"} & found.keys()


def test_no_process_between_the_agent_and_the_job_shows_the_token(lab):
    lab.submit("peek", "echo $$ > peek; sleep 600")
    chain = [int(lines_of(lab.folder / "peek")[0])]
    while chain[-1] != lab.first.pid:
        chain.append(parent_of(chain[-1]))
    for pid in chain:
        if os.access(file := Path(f"/proc/{pid}/environ"), os.R_OK):
            assert TOKEN.encode() not in file.read_bytes()
    lab.client.cancel("lab", "peek")
    assert lab.ended("peek").state == "cancelled"


def test_a_gangs_tasks_get_distinct_gpus_and_find_each_other(lab):
    script = "env; echo >> met; until [ $(wc -l < met) = 2 ]; do sleep 0.05; done"
    lab.submit("gang", script, tasks=2, resources={GPU: 1})
    assert lab.ended("gang").state == "succeeded"
    first, second = (variables(lab.log("gang", task=rank)) for rank in (0, 1))
    assert {first["CUDA_VISIBLE_DEVICES"], second["CUDA_VISIBLE_DEVICES"]} == {"a", "b"}
    for name in ("RANK", "PET_NODE_RANK", "APPORTION_RANK", "APPORTION_LOCAL_RANK"):
        assert (first[name], second[name]) == ("0", "1")
    for name, value in {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        assert first[name] == second[name] == value
    assert first["MASTER_PORT"] == second["MASTER_PORT"] == second["PET_MASTER_PORT"]


def test_a_cancelled_job_ends_only_when_its_stubborn_daemon_has(lab):
    daemon = "(setsid bash -c 'echo $$ > daemon; sleep 600' &)"
    lab.submit("stubborn", f"trap '' TERM; {daemon}; sleep 600", grace=2)
    pid = lines_of(lab.folder / "daemon")[0]
    assert lab.client.cancel("lab", "stubborn").state == "stopping"
    assert lab.ended("stubborn").state == "cancelled"
    assert not is_alive(pid)


def test_a_victim_that_saves_and_exits_0_resumes_from_its_checkpoint(lab):
    script = """
    cd "$APPORTION_CHECKPOINT_DIR"
    [ -e step ] && exec echo resumed from $(cat step) under $APPORTION_FENCE
    trap 'echo 7 > step; touch "$APPORTION_CHECKPOINT_MARK"; exit 0' TERM
    echo begun; sleep 600 & wait
    """
    lab.submit("victim", script, resources={GPU: 2}, grace=30)
    chunks = lab.client.logs("lab", "victim", follow=True)
    assert next(chunks).data == b"begun\n"
    lab.submit("urgent", "sleep 1", class_name="urgent", resources={GPU: 2})
    (rest,), (first, second) = chunks, lab.ended("victim").attempts
    assert (rest.attempt, rest.data) == (2, b"resumed from 7 under %d\n" % second.fence)
    assert (first.outcome, second.outcome) == ("evicted", "succeeded")
    assert first.fence < second.fence


def test_a_reported_checkpoint_reaches_the_ledger(lab):
    lab.submit("saver", 'touch "$APPORTION_CHECKPOINT_MARK"; sleep 600', tenant="savers")

    def stored():
        with open_ledger(lab.folder / "ledger.db", read_only=True) as ledger:
            return [each.task for each in ledger.read() if isinstance(each, Checkpointed)]

    until(lambda: any(task.startswith("savers/") for task in stored()))
    lab.client.cancel("savers", "saver")


def test_a_long_log_is_whole_by_the_time_the_job_has_ended(lab):
    lab.submit("talker", "seq 300000")
    lab.ended("talker")
    assert lab.log("talker") == "".join(f"{n}\n" for n in range(1, 300_001))


def test_acknowledged_attempts_leave_nothing_behind(lab):
    lab.submit("brief", "true")
    lab.ended("brief")
    until(lambda: not any((lab.folder / "apportion/agents/n1/attempts").iterdir()))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_with_user_a_job_can_save_but_cannot_read_its_agent(lab):
    state = Path(tempfile.mkdtemp())
    state.chmod(0o711)
    try:
        agent = lab.agent("shut", f"--user nobody --state {state} --label kind=shut")
        script = f"""
        id -un; touch "$APPORTION_CHECKPOINT_DIR/x" && echo saved
        cat /proc/{agent.pid}/environ {state}/instance; ls {state}/attempts; true
        """
        lab.submit("who", script, node_selector={"kind": "shut"})
        lab.ended("who")
        lab.client.mark_node("shut", "cordon")
        lab.stop(agent)
    finally:
        shutil.rmtree(state)
    assert lab.log("who").startswith("nobody\nsaved\n")
    assert lab.log("who").count("Permission denied") == 3


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        ("--name n1", {}, "another agent uses this folder"),
        ("--name a/b", {}, "'a/b' is not a name"),
        ("--name x --resources memory=8GB", {}, "write 8G (decimal) or 8Gi (binary)"),
        ("--name x --resources nvidia.com/gpu=3", {}, "more than the 2"),
        ("--name x --user no-such-user", {}, "there is no user"),
        ("--name x --env APPORTION_TOKEN", {}, "is apportion's own"),
        ("--name x --max-pressure memry.full=5", {}, "write memory.full"),
        ("--name x", {"APPORTION_TOKEN": "wrong"}, "token"),
    ],
)
def test_an_agent_that_cannot_work_says_why(lab, flags, env, words):
    done = lab.run(f"agent {flags}", env)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr.splitlines()[-1]
