"""The policy in force, which follows its file or ConfigMap as far as each change is sound."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from prometheus_client import Gauge

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.policy.load import MOST_BYTES, parse_policy
from apportion.adapters.source import read_chunks
from apportion.service.kube.writes import LONGEST_NOTE
from apportion.service.metrics import Metrics
from apportion.service.verifier import Findings, check
from apportion.sim.verification.fingerprints import fingerprint, latest
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy

POLICY_KEY = "policy.yaml"

_POLL_SECONDS = 1.0
_STORED = "the stored policy"
_NONE_GIVEN = "# No policy is given."  # As deploy/base/policy.yaml begins.
_log = logging.getLogger(__name__)


class Source(NamedTuple):
    name: str
    read: Callable[[], str]  # Raises InputError or KubeError.


NO_SOURCE = Source("the command line", lambda: f"{_NONE_GIVEN}\nversion: 1\n")


def is_given(text: str, policy: Policy) -> bool:
    """False of the shipped default, unless settings have been added to it."""
    return not text.startswith(_NONE_GIVEN) or policy != Policy()


def from_file(path: str) -> Source:
    def read() -> str:
        try:
            return b"".join(read_chunks(path, MOST_BYTES)).decode()
        except UnicodeDecodeError:
            raise InputError(path, "is not text") from None

    return Source(path, read)


def from_config_map(client: Client, namespace: str, name: str) -> Source:
    source = f"ConfigMap {namespace}/{name}"

    def read() -> str:
        try:
            found = client.request("GET", f"/api/v1/namespaces/{namespace}/configmaps/{name}")
        except ApiError as error:
            if error.status in (403, 404):
                raise InputError(source, f"cannot be read ({error})") from None
            raise
        if POLICY_KEY not in (data := msgspec.json.decode(found).get("data", {})):
            raise InputError(source, f"has no key {POLICY_KEY}", fix="put the policy under it")
        return str(data[POLICY_KEY])

    return Source(source, read)


class News(NamedTuple):
    """For an Event."""

    reason: str
    message: str
    warning: bool


class Policies:
    def __init__(
        self,
        source: Source,
        metrics: Metrics,
        wake: Callable[[], None],
        stored: Callable[[], str | None] = lambda: None,
    ) -> None:
        """Raises InputError for an invalid policy, unless a `stored` one can run in its place."""
        self._source, self._wake = source, wake
        self._is_refusing = False
        try:
            text = source.read()
            self.in_force = text, parse_policy(text, source.name)
        except InputError as error:
            if (fallback := _usable(stored)) is None:
                raise
            _log.error("The stored policy runs, since the one given cannot: %s", error)
            self.in_force, self._is_refusing = fallback, True
        self.earlier: tuple[str, ...] = ()  # The fingerprints of those before it, oldest first.
        self.cluster: Cluster | None = None  # While this replica leads.
        self.news: deque[News] = deque(maxlen=20)
        self._is_examined = not is_given(*self.in_force)  # Whether its faults have been told.
        self._lock = threading.Lock()  # A verdict must not overwrite what `resume` has found.
        self._judged: str | None = None  # The last text, or error, that has had its answer.
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="policy", daemon=True)
        self._refused = Gauge(
            "apportion_policy_refused",
            "1 while the policy in force is not the one given.",
            registry=metrics.registry,
        )
        self._refused.set_function(lambda: self._is_refusing)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def resume(self, stored: str | None, earlier: tuple[str, ...]) -> None:
        """The stored policy stays in force. A policy given that differs from it is a change.

        Raises InputError if it cannot be read, and none is given to take its place.
        """
        if stored is None:
            return
        try:
            policy = parse_policy(stored, _STORED)
        except InputError as error:
            if not is_given(*self.in_force):
                cause = f"this version cannot read it, and no other is given ({error})"
                raise InputError(_STORED, cause, fix="give a policy") from None
            self._tell("PolicyUnproved", f"{self._source.name} runs unchecked in place of {error}")
            return
        with self._lock:
            self.earlier = earlier
            if stored != self.in_force[0]:
                _log.info("the stored policy is in force")
                self.in_force, self._judged = (stored, policy), None

    def _run(self) -> None:
        unsettled = None
        while not self._stopped.wait(_POLL_SECONDS):
            try:
                found: str | InputError = self._source.read()
            except InputError as error:
                found = error
            except KubeError:
                continue
            # Two looks must agree, or a file could be taken when it is half written.
            if str(found) == unsettled != self._judged and (cluster := self.cluster):
                self._judged = str(found)
                try:
                    self._judge(found, cluster)
                except InputError as error:
                    self._refuse(str(error))
            unsettled = str(found)

    def _judge(self, text: str | InputError, cluster: Cluster) -> None:
        if isinstance(text, InputError):
            raise text
        name, (old_text, old) = self._source.name, self.in_force
        new: Policy = parse_policy(text, name)
        if not is_given(text, new):
            was_refusing, self._is_refusing = self._is_refusing, False
            if was_refusing or is_given(old_text, old):
                kept = f"{name} gives no policy, so the one in force stays."
                self._tell("PolicyLoaded", kept, warning=False)
            return
        is_change = text != old_text
        if not is_change and self._is_refusing:
            self._is_refusing = False
            self._tell("PolicyLoaded", f"{name} is the policy in force again", warning=False)
        if not is_change and self._is_examined:
            return
        found = check(cluster, old if is_change else None, new, self.earlier, self._stopped)
        past = (*self.earlier, fingerprint(old)) if is_change else self.earlier
        with self._lock:
            if self._stopped.is_set() or self.in_force[0] != old_text:
                return
            if is_change and found.refuted:
                details = *found.refuted, *_warnings(found), *_how(found)
                self._refuse(f"{name} newly breaks", *details)
                return
            self.earlier = latest(past)
            self.in_force, self._is_refusing, self._is_examined = (text, new), False, True
        if is_change or found.warnings:
            headline = f"{name} is in force."
            details = *found.summary, *_warnings(found)
            self._tell("PolicyLoaded", headline, *details, warning=bool(found.warnings))
        for verdict, lines in (
            ("refuted", (*found.refuted, *_how(found))),
            ("undecided", found.unknown),
        ):
            if lines:
                self._tell("PolicyUnproved", f"{name} runs, though this is {verdict}:", *lines)

    def _refuse(self, cause: str, *details: str) -> None:
        self._is_refusing = True
        self._tell("PolicyRefused", f"The old policy stays. {cause}", *details)

    def _tell(self, reason: str, *lines: str, warning: bool = True) -> None:
        for line in (lines[0], *(f"  {each}" for each in lines[1:])):
            _log.log(logging.WARNING if warning else logging.INFO, "%s", line)
        self.news.append(News(reason, _abridged(lines), warning))
        self._wake()


def _usable(stored: Callable[[], str | None]) -> tuple[str, Policy] | None:
    try:
        text = stored()
        return None if text is None else (text, parse_policy(text, _STORED))
    except (InputError, KubeError) as error:
        _log.warning("no stored policy can be read: %s", error)
        return None


def _warnings(found: Findings) -> list[str]:
    return [f"Warning: {each}" for each in found.warnings]


def _how(found: Findings) -> list[str]:
    return [f"If it is meant, put this in the policy: {found.accept}"] if found.accept else []


def _abridged(lines: Sequence[str]) -> str:
    """As one line that fits an Event. The last is kept whole, since it may be pasted."""
    if len(whole := " ".join(lines)) <= LONGEST_NOTE:
        return whole
    end = f"... (more in the log) {lines[-1] if len(lines[-1]) < LONGEST_NOTE // 2 else ''}"
    return whole[: LONGEST_NOTE - len(end)] + end
