"""From flags to an agent that is ready to run."""

import logging
import math
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from apportion.adapters.fields import suggest
from apportion.adapters.machine.cgroups import Cgroup
from apportion.adapters.machine.linux import hide_secrets
from apportion.service.agent.attempts import Attempts
from apportion.service.agent.environment import Account, account_of
from apportion.service.agent.home import Home
from apportion.service.agent.loop import Agent
from apportion.service.agent.offer import PRESSURE_LIMITS, Reporter, survey
from apportion.service.client.failover import Servers
from apportion.service.client.jobs import route
from apportion.service.wire.common import TOKEN_VARIABLE, token_file
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import total
from apportion.spec.output.units import show_amounts

_SYSTEM_FOLDER = Path("/var/lib/apportion")
_STALLS = [f"{what}.{who}" for what in ("cpu", "memory", "io") for who in ("some", "full")]

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    servers: list[str]
    ca_file: str | None
    name: str
    resources: dict[str, int]
    labels: dict[str, str]
    user: str | None
    variables: dict[str, str]
    state: Path | None
    checkpoints: Path | None
    address: str | None
    max_pressure: dict[str, str]


def assemble(settings: Settings) -> Agent:
    name = settings.name
    route(name)
    servers = Servers(settings.servers, ca_file=settings.ca_file)
    hide_secrets(TOKEN_VARIABLE)
    limits = PRESSURE_LIMITS | {key: _percent(key, v) for key, v in settings.max_pressure.items()}
    account = account_of(settings.user, settings.variables)
    offer = survey(name, settings.resources, settings.labels, os.getenv("CUDA_VISIBLE_DEVICES"))
    base = _SYSTEM_FOLDER if settings.user else token_file(0).parent
    home = Home(settings.state or base / "agents" / name, settings.checkpoints)
    _check_reach(home.checkpoints, account)
    cgroup = Cgroup.delegated()

    _log.info("%s offers %s; its folder is %s", name, show_amounts(offer.resources), home.path)
    enforced = " and ".join(cgroup.enforces() if cgroup else ()) or "nothing"
    _log.info("jobs run as %s; cgroups limit %s", settings.user or "this agent's user", enforced)
    if (account.identity[0] if account.identity else os.geteuid()) == 0:
        _log.warning("that is root, so whoever may submit a job owns this machine; see --user")
    reporter = Reporter(offer, settings.address, limits)
    attempts = Attempts(home, account, offer.devices, cgroup)
    _warn_of_shortfall(offer.resources, attempts)
    return Agent(servers, name, home, reporter, attempts)


def _warn_of_shortfall(offered: dict[str, int], attempts: Attempts) -> None:
    held = total(attempt.record.request for attempt in attempts)
    if over := {key: amount for key, amount in held.items() if amount > offered.get(key, 0)}:
        _log.warning(
            "the adopted tasks hold %s, which is more than this agent offers; "
            "give it the --resources that the last one had",
            show_amounts(over),
        )


def _percent(key: str, text: str) -> float:
    if key not in _STALLS:
        fix = suggest(key, _STALLS)
        raise InputError("", f"{key!r} is not a kind of stall", field="--max-pressure", fix=fix)
    try:
        percent = float(text)
    except ValueError:
        percent = math.nan
    if not 0 < percent <= 100:
        cause = f"{text!r} is not a percentage above 0"
        raise InputError("", cause, field="--max-pressure")
    return percent


def _check_reach(checkpoints: Path, account: Account) -> None:
    if account.identity is None:
        return
    uid, *groups = account.identity
    for folder in (checkpoints.resolve(), *checkpoints.resolve().parents):
        found = folder.stat()
        bit = stat.S_IXGRP if found.st_gid in groups else stat.S_IXOTH
        if uid and not found.st_mode & (stat.S_IXUSR if found.st_uid == uid else bit):
            cause = "is closed to the jobs' user, so they could not reach their checkpoints"
            raise InputError(str(folder), cause, fix="give --checkpoints another folder")
