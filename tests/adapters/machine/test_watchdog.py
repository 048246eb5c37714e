"""Real tasks under real watchdogs, with this process as their agent."""

import os
import signal
import uuid
from pathlib import Path

import pytest

from apportion.adapters.machine.cgroups import Cgroup
from apportion.adapters.machine.linux import boot_time
from apportion.adapters.machine.orders import Launch, Result, Term
from apportion.adapters.machine.process import Process
from support.waiting import is_alive, lines_of, parent_of, until

LONG = 600_000
NOBODY = [65534, 65534]
# Writes the pids of itself, a child, and a daemon in a session of its own. All ignore SIGTERM.
FAMILY = """
trap '' TERM
echo $$ >> pids
sleep 600 & echo $! >> pids
(setsid {wrap} sh -c 'echo $$ >> pids; exec sleep 600' >/dev/null 2>&1 200<&- &)
wait
"""


def term(lease, grace):
    return Term(boot_time() + lease, boot_time() + lease + grace)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(script, lease=LONG, grace=LONG, **changes):
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        launch = Launch(["bash", "-c", script], {"PATH": os.defpath}, str(tmp_path), grace, 2**20)
        started.append(Process.start(folder, launch._replace(**changes), term(lease, grace)))
        return started[-1]

    yield start
    for process in started:
        process.stop(0)
        until(process.result)


@pytest.fixture
def family(start, tmp_path):
    def family(wrap="env -i", **options):
        process = start(FAMILY.format(wrap=wrap), **options)
        return process, [int(pid) for pid in lines_of(tmp_path / "pids", 3)]

    return family


def watchdog_of(task):
    keeper = parent_of(task)
    return {"keeper": keeper, "guard": parent_of(keeper)}


def test_a_task_gives_its_exit_code_and_both_streams(start):
    process = start("echo out; echo err >&2; read nothing; exit 3")
    assert until(process.result) == Result("exited", 3)
    assert process.log.read_text() == "out\nerr\n"


def test_a_task_leads_its_own_group_and_has_default_signals(start):
    process = start(
        "echo $$ $(cut -d' ' -f5,6 /proc/$$/stat); grep -E 'Sig(Ign|Blk)' /proc/self/status"
    )
    until(process.result)
    ids, *masks = process.log.read_text().splitlines()
    assert len(set(ids.split())) == 1
    assert [int(mask.split()[1], 16) & (2**31 - 1) for mask in masks] == [0, 0]


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ({"command": ["no-such"]}, 127, "cannot run 'no-such': No such file or directory"),
        ({"command": ["/etc/passwd"]}, 126, "cannot run '/etc/passwd': Permission denied"),
        ({"command": ["true", "a\0b"]}, 126, "cannot run 'true': embedded null byte"),
        ({"directory": "/no"}, 127, "cannot enter the folder '/no': No such file or directory"),
    ],
)
def test_a_task_that_cannot_start_says_why(start, change, code, message):
    process = start("", **change)
    assert until(process.result) == Result("exited", code, message)
    assert message in process.log.read_text()


def test_a_stop_is_one_sigterm_and_no_success_even_if_the_task_exits_0(start, tmp_path):
    process = start("trap 'echo term; exit 0' TERM; echo > up; sleep 600 & wait")
    lines_of(tmp_path / "up")
    process.stop(LONG)
    process.stop(LONG)
    assert until(process.result) == Result("stopped", 0)
    assert process.log.read_text() == "term\n"


def test_what_ignores_sigterm_is_killed_after_its_grace_daemons_too(family):
    process, pids = family()
    asked = boot_time()
    process.stop(500)
    assert until(process.result).how == "stopped"
    assert boot_time() - asked >= 500
    assert not any(map(is_alive, pids))


def test_a_task_is_not_gone_while_its_daemon_lives(start, tmp_path):
    daemon = "trap 'echo term >> seen' TERM; echo \\$\\$ >> seen; while :; do sleep 0.1; done"
    process = start(f'(setsid sh -c "{daemon}" &); until [ -s seen ]; do sleep 0.02; done')
    pid, _ = lines_of(tmp_path / "seen", 2)
    assert process.result() is None
    process.stop(0)
    assert until(process.result) == Result("exited", 0)
    assert not is_alive(pid)


@pytest.mark.parametrize("paused", [None, "keeper", "guard"])
def test_a_task_dies_by_its_deadline_with_no_help(start, tmp_path, paused):
    process = start(
        "trap '' TERM; echo $$ > pid; while :; do cat /proc/uptime >> beats; sleep 0.02; done",
        lease=2000,
        grace=500,
    )
    deadline = boot_time() + 2500
    task = int(lines_of(tmp_path / "pid")[0])
    half = watchdog_of(task).get(paused)
    if half:
        os.kill(half, signal.SIGSTOP)
    until(lambda: not is_alive(task))
    if paused == "guard":
        os.kill(half, signal.SIGCONT)
    assert until(process.result).how == "lost"
    last = float(lines_of(tmp_path / "beats")[-1].split()[0]) * 1000
    assert last <= deadline + 1000  # The margin that the leader allows at the least.


def test_a_renewal_by_another_handle_keeps_it_running(start, tmp_path):
    first = start("echo > up; until [ -e done ]; do sleep 0.05; done", lease=1500, grace=0)
    lapse = boot_time() + 1500
    second = Process(first.folder)
    second.renew(term(LONG, 0))
    second.renew(term(1, 0))  # A late, older lease shortens nothing.
    until(lambda: boot_time() > lapse + 300)
    assert second.result() is None
    (tmp_path / "done").touch()
    assert until(second.result) == Result("exited", 0)
    assert Process(first.folder).result() == Result("exited", 0)


def test_nothing_starts_on_a_lapsed_lease(start, tmp_path):
    assert until(start("touch ran", lease=-1).result).how == "lost"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("half", ["keeper", "guard"])
def test_the_task_dies_with_either_half_of_its_watchdog(family, half):
    process, pids = family()
    os.kill(watchdog_of(pids[0])[half], signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)))
    assert until(process.result).how == "lost"


def kill_both_halves(task):
    halves = watchdog_of(task).values()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for half in halves:
            os.kill(half, number)


def test_with_both_halves_killed_linux_kills_the_group_and_the_agent_the_daemon(family):
    process, (task, child, daemon) = family(wrap="")
    kill_both_halves(task)
    until(lambda: not is_alive(task) and not is_alive(child))
    assert until(process.result).how == "lost"
    assert not is_alive(daemon)


def test_a_cgroup_finds_even_a_daemon_without_the_mark(family):
    base = Cgroup.delegated()
    if base is None:
        pytest.skip("no cgroup v2 that this user may write")
    group = base.path / f"apportion-test-{uuid.uuid4().hex}"
    group.mkdir()
    process, pids = family(cgroup=str(group))
    assert set(pids) <= set(Cgroup(group).members())
    kill_both_halves(pids[0])
    until(process.result)
    assert not any(map(is_alive, pids))
    assert not group.exists()


def test_a_watchdog_that_is_asked_to_end_gives_the_task_its_grace(start, tmp_path):
    process = start("trap 'echo saved; exit' TERM; echo $$ > pid; sleep 600 & wait")
    os.kill(watchdog_of(int(lines_of(tmp_path / "pid")[0]))["guard"], signal.SIGTERM)
    assert until(process.result).how == "lost"
    assert process.log.read_text() == "saved\n"


def test_a_long_log_keeps_its_beginning_and_its_end(start):
    process = start("seq 1 200000", most_log_bytes=2**16)
    assert until(process.result) == Result("exited", 0)
    log = process.log.read_text()
    assert len(log) <= 2**16
    assert log.startswith("1\n2\n") and log.endswith("\n199999\n200000\n")
    assert "bytes are left out" in log


def test_the_watchdog_has_no_secret_of_its_agent(start, tmp_path, monkeypatch):
    monkeypatch.setenv("APPORTION_TOKEN", "hunter2")
    start("echo $$ > pid; sleep 600")
    task = int(lines_of(tmp_path / "pid")[0])
    for pid in (task, *watchdog_of(task).values()):
        assert b"hunter2" not in Path(f"/proc/{pid}/environ").read_bytes()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_a_task_of_another_user_cannot_signal_its_watchdog(start):
    script = "id -u; id -G; kill -0 $PPID 2>/dev/null || echo refused > /dev/stdout"
    process = start(script, identity=NOBODY, directory="/")
    assert until(process.result) == Result("exited", 0)
    assert process.log.read_text() == "65534\n65534\nrefused\n"


def test_a_start_that_fails_leaves_no_descriptor_open(start, monkeypatch):
    monkeypatch.setattr("sys.executable", "/no/such/python")
    before = set(Path("/proc/self/fd").iterdir())
    with pytest.raises(FileNotFoundError):
        start("true")
    assert set(Path("/proc/self/fd").iterdir()) <= before
