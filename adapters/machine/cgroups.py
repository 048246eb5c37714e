"""Control groups: the limits on this process, and a v2 group for each task below it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

_LEAF = "agent"
_CONTROLLERS = ("cpu", "memory")
_PERIOD = 100_000  # Microseconds.
_LEAST_QUOTA = 1000


def own_groups(controller: str = "", proc: Path = Path("/proc/self")) -> Iterator[Path]:
    """This process's group and those above it: v1's for a controller, or else v2's."""
    try:
        memberships = (proc / "cgroup").read_text().splitlines()
        mounts = (proc / "mountinfo").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controller not in controllers.split(","):
            continue
        for mount in mounts:
            head, _, tail = mount.partition(" - ")
            root, point = head.split()[3:5]
            kind, options = tail.split()[0], tail.split()[-1].split(",")
            wanted = kind == "cgroup" and controller in options if controller else kind == "cgroup2"
            if wanted and Path(path).is_relative_to(root) and ".." not in Path(path).parts:
                below = Path(path).relative_to(root)
                yield from (Path(point, each) for each in (below, *below.parents))
                return


def read_words(file: Path) -> list[str]:
    """None if the file is absent, as it is for a controller that is off."""
    try:
        return file.read_text().split()
    except OSError:
        return []


class Cgroup:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def delegated(cls) -> Self | None:
        """The group in which this process may make groups, if there is one.

        A group that hands controllers down may hold no process, so one that is alone there moves
        to a leaf. Among others it changes nothing, and its tasks get groups without limits.
        """
        own = next(own_groups(), None)
        if own is None:
            return None
        base = own.parent if own.name == _LEAF else own
        if not all(os.access(each, os.W_OK) for each in (base, base / "cgroup.procs")):
            return None
        with suppress(OSError):
            if read_words(base / "cgroup.procs") == [str(os.getpid())]:
                (base / _LEAF).mkdir(exist_ok=True)
                cls(base / _LEAF).enter()
            if not read_words(base / "cgroup.procs"):
                for name in set(_CONTROLLERS) & set(read_words(base / "cgroup.controllers")):
                    (base / "cgroup.subtree_control").write_text(f"+{name}")
        return cls(base)

    def enforces(self) -> list[str]:
        enabled = read_words(self.path / "cgroup.subtree_control")
        return [name for name in _CONTROLLERS if name in enabled]

    def limit(self, millicores: int, memory: int) -> None:
        """Zero is no limit. A setting that this kernel lacks is passed over."""
        settings = {}
        if millicores:
            settings["cpu.max"] = f"{max(millicores * _PERIOD // 1000, _LEAST_QUOTA)} {_PERIOD}"
        if memory:
            settings |= {"memory.max": str(memory), "memory.swap.max": "0", "memory.oom.group": "1"}
        for name, value in settings.items():
            if (self.path / name).exists():
                (self.path / name).write_text(value)

    def enter(self) -> None:
        (self.path / "cgroup.procs").write_text(str(os.getpid()))

    def kill(self) -> None:
        """Linux has this from 5.14. Callers also kill what they can find themselves."""
        with suppress(OSError):
            (self.path / "cgroup.kill").write_text("1")

    def members(self) -> list[int]:
        return [int(pid) for file in self.path.glob("**/cgroup.procs") for pid in read_words(file)]

    def is_populated(self) -> bool:
        return self._count("cgroup.events", "populated") > 0

    def ran_out_of_memory(self) -> bool:
        return self._count("memory.events", "oom_kill") > 0

    def remove(self) -> None:
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()

    def _count(self, file: str, key: str) -> int:
        words = read_words(self.path / file)
        return int(words[words.index(key) + 1]) if key in words else 0
