"""Running a whole command, and the yardstick tools, as a user would."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

APPORTION = str(Path(sys.executable).with_name("apportion"))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(title: str, *names: str) -> None:
    print(f"\n### {title}\n")
    row(*names)
    row(*("---" for _ in names))


@dataclass(frozen=True)
class Run:
    output: dict[str, Any]
    seconds: float
    mebibytes: float
    cpu_seconds: float


def timed(command: list[str], stdout: Path, statuses: tuple[int, ...] = (0,)) -> Run:
    """Time and peak resident memory of a command that prints one JSON document."""
    with stdout.open("wb") as file:
        begin = time.perf_counter()
        process = subprocess.Popen(command, stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - begin
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        sys.exit(f"{' '.join(command)} exited with status {process.returncode}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Run(json.loads(stdout.read_bytes()), seconds, usage.ru_maxrss / 1024, cpu_seconds)


@dataclass(frozen=True)
class Yardsticks:
    """The folder that holds snapshots.py, peer.py and check_plan.py, and one for their files."""

    tools: Path
    scratch: Path

    def dump(self, arguments: str) -> Path:
        path = self.scratch / f"{arguments.replace(' ', '')}.json"
        if not path.exists():
            with path.open("wb") as file:
                subprocess.run(
                    self._tool("snapshots.py", *arguments.split()), stdout=file, check=True
                )
        return path

    def plan(self, dump: Path, *flags: str) -> Run:
        """A run of `apportion plan`, once the independent checker has passed its plan."""
        path = self.scratch / "plan.json"
        run = timed([APPORTION, "plan", str(dump), *flags, "--output", "json"], path)
        check = self._tool("check_plan.py", "--dump", str(dump), "--plan", str(path))
        verdict = subprocess.run(check, capture_output=True, text=True, check=False)
        if verdict.returncode or run.output["solver"]["refusals"]:
            sys.exit(f"the plan for {dump.name} is wrong:\n{verdict.stdout}{verdict.stderr}")
        return run

    def peer(self, dump: Path, profile: str = "default") -> dict[str, Any]:
        script = Path(__file__).with_name("patient_peer.py")
        command = [sys.executable, "-B", str(script), str(self.tools), str(dump)]
        command += ["--profile", profile, "--timeout", "400"]
        # Now and then kube-scheduler never settles.
        for _ in range(3):
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if not done.returncode:
                return dict(json.loads(done.stdout))
        sys.exit(done.stderr)

    def _tool(self, name: str, *arguments: str) -> list[str]:
        return [sys.executable, str(self.tools / name), *arguments]
