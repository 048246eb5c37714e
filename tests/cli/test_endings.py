"""Ctrl-C and closed streams, for each kind of work that a command does."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support.service.lab import Lab
from support.waiting import until

CLUSTER, POLICY = "examples/changes/cluster.yaml", "examples/changes/base.yaml"
SIMULATE = "simulate examples/simulate/jobs.csv --cluster examples/simulate/cluster.yaml"

# The command, but its first question to Z3 is about 20 pigeons in 19 holes.
ENDLESS_PROOF = """
import itertools, threading, z3
from apportion.cli.main import main

real_check = z3.Solver.check

def check(solver, *_):
    seats = [z3.BoolVector(f"pigeon{n}", 19, solver.ctx) for n in range(20)]
    solver.reset()
    solver.add(*map(z3.Or, seats))
    for one, other in itertools.combinations(seats, 2):
        solver.add(*(z3.Or(z3.Not(a), z3.Not(b)) for a, b in zip(one, other)))
    z3.Solver.check = real_check
    threading.Timer(0.5, print, ["proving"], {"flush": True}).start()
    return real_check(solver)

z3.Solver.check = check
main()
"""

# As a shell starts a command. A test run in the background would hand down an ignored SIGINT.
IN_FOREGROUND = {
    "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    "process_group": 0,
}


def interrupt(command, process):
    os.killpg(process.pid, signal.SIGINT)
    done = command.finish(process)
    return done.returncode, done.stderr


@pytest.mark.parametrize("line", ["prove", f"verify {POLICY} --cluster {CLUSTER}"])
def test_ctrl_c_inside_z3(command, line):
    process = command.start(*line.split(), program=("-c", ENDLESS_PROOF), **IN_FOREGROUND)
    assert process.stdout.readline() == b"proving\n"
    assert interrupt(command, process) == (-signal.SIGINT, "")


@pytest.mark.parametrize(
    "line",
    [
        "plan -",
        "import -",
        f"verify - --cluster {CLUSTER}",
        f"simulate - --cluster {CLUSTER}",
        "submit --file -",
    ],
)
def test_ctrl_c_while_reading(command, line):
    process = command.start(*line.split(), **IN_FOREGROUND)
    process.stdin.write(b"#\n" * 2**17)  # More than a pipe holds, so it returns once that is read.
    process.stdin.flush()
    assert interrupt(command, process) == (-signal.SIGINT, "")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.serve()
        lab.agent()
        lab.submit("long", "echo begun; sleep 600")
        until(lambda: lab.client.job("lab", "long").state == "running" and lab.log("long"))
        yield lab


@pytest.mark.parametrize(
    ("line", "stream"),
    [
        ("logs --follow lab/long", "stdout"),
        ("submit --tenant lab --name b --wait -- sleep 600", "stderr"),
    ],
)
def test_ctrl_c_while_waiting_for_a_server(command, lab, line, stream):
    process = command.start(*line.split(), env=lab.environment, **IN_FOREGROUND)
    assert getattr(process, stream).readline()
    assert interrupt(command, process) == (-signal.SIGINT, "")


def children(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    with suppress(OSError):
        return [child for file in files for child in file.read_text().split()]
    return []


def test_ctrl_c_while_a_server_starts_a_worker(command, tmp_path):
    """A terminal sends it to the server's children too, even to one that is still importing."""
    with Lab(tmp_path) as lab:
        words = ("serve", "--state", tmp_path / "db", "--listen", f"127.0.0.1:{lab.port}")
        process = command.start(*words, env=lab.environment, **IN_FOREGROUND)
        try:
            assert any(b"listening" in line for line in process.stderr)
            lab.start(["policy", "apply", str(Path(POLICY).resolve())])
            until(lambda: any(map(is_importing, children(process.pid))))
        finally:
            status, said = interrupt(command, process)
    assert status == 0
    assert "Traceback" not in said


def is_importing(pid):
    with suppress(OSError):
        is_new = "forkserver" in Path(f"/proc/{pid}/cmdline").read_text()
        return is_new and "msgspec" in Path(f"/proc/{pid}/maps").read_text()
    return False


EVERY_WRITER = [
    "--help",
    "--version",
    "node list -h",
    "schema",
    "import examples/kueue/queues.yaml",
    f"verify {POLICY} --cluster {CLUSTER} --time-limit 0 -o junit",
    f"{SIMULATE} -o json",
    "status",
    "logs --follow lab/long",
    "policy show",
]


@pytest.mark.parametrize("line", EVERY_WRITER)
def test_a_full_disk(command, lab, line):
    with Path("/dev/full").open("w") as full:
        done = command(*line.split(), stdout=full, env=lab.environment)
    assert done.returncode == 74
    assert done.stderr == "apportion: cannot write the output: No space left on device.\n"


@pytest.mark.parametrize("line", ["plan absent", "plan --absent"])
def test_an_error_keeps_its_status_when_stderr_is_full(command, line):
    with Path("/dev/full").open("w") as full:
        assert command(*line.split(), stderr=full, env={"PYTHONUNBUFFERED": ""}).returncode == 2


@pytest.mark.parametrize("line", EVERY_WRITER)
def test_a_closed_pipe(command, lab, line):
    reader, writer = os.pipe()
    os.close(reader)
    done = command(*line.split(), stdout=writer, env=lab.environment)
    os.close(writer)
    assert done.returncode in (-signal.SIGPIPE, 128 + signal.SIGPIPE)
    assert done.stderr == ""


def test_without_stderr_an_error_stays_off_stdout(command):
    done = command("plan", "absent", stderr=subprocess.DEVNULL, preexec_fn=lambda: os.close(2))
    assert (done.returncode, done.stdout) == (2, "")
