"""`make demo-service`: borrowing, preemption and resumption, with real processes.

Its GPUs are made up, so none is needed or touched. It writes only in a temporary folder.
"""

import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).parent
APPORTION = [sys.executable, "-m", "apportion.cli"]
PATIENCE = 120
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

daemons: dict[str, subprocess.Popen[bytes]] = {}


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def start(name: str, line: str, cleanup: ExitStack) -> None:
    """In a session of its own, so that Ctrl-C reaches only the demo, which then ends it in turn."""
    print(f"$ apportion {line} &", flush=True)
    with Path(f"{name}.log").open("w") as log:
        daemons[name] = subprocess.Popen(
            [*APPORTION, *shlex.split(line)], stdout=log, stderr=log, start_new_session=True
        )
    cleanup.callback(end, daemons[name])


def end(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()


def show(line: str) -> None:
    print(f"$ apportion {line}", flush=True)
    subprocess.run([*APPORTION, *shlex.split(line)], check=True)


def ask(line: str) -> str:
    return subprocess.run([*APPORTION, *line.split()], capture_output=True, text=True).stdout


def wait_for(what: str, has_happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not has_happened():
        for name, process in daemons.items():
            if process.poll() is not None:
                sys.exit(f"{name} has ended:\n{Path(f'{name}.log').read_text()}")
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.2)


def submit(job: str, until: str) -> None:
    tenant, name = job.split("/")
    flags = f"--tenant {tenant} --name {name} --resources nvidia.com/gpu=2"
    show(f"submit {flags} -- python train.py {until}")
    wait_for(f"{job} to start", lambda: "attempt 1" in ask(f"logs {job}"))


def story(port: int, cleanup: ExitStack) -> None:
    say("A server, and two nodes of 2 GPUs. `speech` and `vision` are each guaranteed 2.")
    start("serve", f"serve --listen 127.0.0.1:{port} --policy policy.yaml", cleanup)
    for node in ("n1", "n2"):
        flags = "--resources cpu=4,nvidia.com/gpu=2 --checkpoints checkpoints"
        start(node, f"agent --name {node} {flags}", cleanup)
    wait_for("both nodes", lambda: ask("node list --output json").count('"address"') == 2)

    say("`vision` takes its own 2 GPUs, and borrows the 2 that `speech` leaves idle.")
    submit("vision/resnet", "converged")
    submit("vision/sweep", "converged")
    show("status")

    say("`speech` wants its guarantee. The borrower gets SIGTERM, saves its work, and makes way.")
    submit("speech/asr", "transcribed")
    show("status")
    jobs = json.loads(ask("status --state pending --output json"))["jobs"]
    victim = f"{jobs[0]['tenant']}/{jobs[0]['name']}"
    show(f"logs {victim}")

    say("`speech` finishes. The borrower starts again, from its checkpoint.")
    Path("transcribed").touch()
    wait_for(f"{victim} to resume", lambda: "attempt 2" in ask(f"logs {victim}"))
    Path("converged").touch()
    show(f"logs --follow {victim}")
    wait_for("all to succeed", lambda: ask("status --output json").count('"succeeded"') == 3)
    show(f"status {victim}")


def interrupt(number: int, _: object) -> None:
    for each in SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    for each in SIGNALS:
        signal.signal(each, interrupt)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as cleanup:
        cleanup.callback(say, "The server, the agents, their jobs and their files are gone.")
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="apportion-demo-"))
        for name in ("policy.yaml", "train.py"):
            shutil.copy(HERE / name, folder)
        os.chdir(folder)
        os.environ |= {
            "APPORTION_SERVER": f"http://127.0.0.1:{port}",
            "APPORTION_TOKEN": secrets.token_urlsafe(),
            "CUDA_VISIBLE_DEVICES": "fake-0,fake-1",
            "XDG_STATE_HOME": folder,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        story(port, cleanup)


if __name__ == "__main__":
    main()
