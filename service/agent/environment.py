"""Whom a task runs as, and the variables that it gets. Nothing is inherited unless named here."""

import os
import pwd
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from apportion.service.wire.agent import Start
from apportion.spec.errors import InputError

SAVED = ".saved"

_INHERITED = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "TZ", "USER")


@dataclass(frozen=True, kw_only=True)
class Account:
    identity: list[int] | None  # None is the agent's own.
    directory: str
    variables: Mapping[str, str]


def account_of(user: str | None, extra: Mapping[str, str]) -> Account:
    variables = {"PATH": os.defpath, "PYTHONUNBUFFERED": "1"}
    variables |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if user is None:
        return Account(identity=None, directory=str(Path.cwd()), variables={**variables, **extra})
    try:
        entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise InputError("", f"there is no user {user!r}", field="--user") from None
    if os.geteuid() != 0:
        fix = "start the agent as root, or leave --user out"
        raise InputError("", "only root can run jobs as another user", field="--user", fix=fix)
    variables |= {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
    return Account(
        identity=[entry.pw_uid, entry.pw_gid, *os.getgrouplist(entry.pw_name, entry.pw_gid)],
        directory=entry.pw_dir if Path(entry.pw_dir).is_dir() else "/",
        variables={**variables, **extra},
    )


def variables_for(
    start: Start, account: Account, devices: Sequence[str], checkpoints: Path
) -> dict[str, str]:
    """The job's own variables replace the agent's and torch's, but not apportion's."""
    return {
        **account.variables,
        **(_for_torch(start, len(devices)) if start.world_size > 1 else {}),
        **start.environment,
        "CUDA_VISIBLE_DEVICES": ",".join(devices),
        "APPORTION_JOB": start.job,
        "APPORTION_TENANT": start.tenant,
        "APPORTION_ATTEMPT": str(start.attempt),
        "APPORTION_FENCE": str(start.fence),
        "APPORTION_RANK": str(start.rank),
        "APPORTION_LOCAL_RANK": str(start.local_rank),
        "APPORTION_LOCAL_SIZE": str(start.local_world_size),
        "APPORTION_PEERS": ",".join(start.peers),
        "APPORTION_CHECKPOINT_DIR": str(checkpoints),
        "APPORTION_CHECKPOINT_MARK": str(checkpoints / SAVED),
    }


def _for_torch(start: Start, gpus: int) -> dict[str, str]:
    """`init_process_group` reads the plain names, and torchrun takes each flag from PET_FLAG.

    A task sees only its own GPUs, so to torch each is a node, even where two share a machine.
    """
    values: dict[str, object] = {
        "RANK": start.rank,
        "WORLD_SIZE": start.world_size,
        "LOCAL_RANK": 0,
        "LOCAL_WORLD_SIZE": 1,
        "GROUP_RANK": start.rank,
        "NODE_RANK": start.rank,
        "PET_NNODES": start.world_size,
        "PET_NODE_RANK": start.rank,
        "PET_NPROC_PER_NODE": max(gpus, 1),
    }
    if start.peers and start.port:
        for prefix in ("", "PET_"):
            values |= {f"{prefix}MASTER_ADDR": start.peers[0], f"{prefix}MASTER_PORT": start.port}
    return {name: str(value) for name, value in values.items()}
