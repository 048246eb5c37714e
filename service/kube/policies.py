"""The policy in force, which follows its file or ConfigMap as far as each change is sound."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from prometheus_client import Gauge

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.policy import MOST_BYTES, parse_policy
from apportion.adapters.source import read_chunks
from apportion.service.metrics import Metrics
from apportion.service.verifier import Findings, check
from apportion.spec.cluster import Cluster
from apportion.spec.errors import InputError
from apportion.spec.policy import Policy

POLICY_KEY = "policy.yaml"

_POLL_SECONDS = 1.0
_log = logging.getLogger(__name__)


class Source(NamedTuple):
    name: str
    read: Callable[[], str]  # Raises InputError or KubeError.


NO_SOURCE = Source("the default policy", lambda: "version: 1\n")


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


class Policies:
    def __init__(self, source: Source, metrics: Metrics, wake: Callable[[], None]) -> None:
        """Raises InputError for an invalid policy: there is no earlier one to keep."""
        self._source, self._wake = source, wake
        self._first = text = source.read()
        self.in_force = text, parse_policy(text, source.name)
        self.cluster: Cluster | None = None  # While this replica leads.
        self.news: deque[tuple[str, str]] = deque(maxlen=20)  # The reasons and messages of Events.
        self._as_started = True
        self._judged: str | None = None  # The last text, or error, that has had its answer.
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="policy", daemon=True)
        self._refused = Gauge(
            "apportion_policy_refused",
            "1 while the policy in force is not the one given.",
            registry=metrics.registry,
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def resume(self, stored: str | None) -> None:
        """If the policy has changed while another replica led, that one's verdicts stand."""
        if stored is not None and not self._as_started:
            with suppress(InputError):
                self.in_force = stored, parse_policy(stored, self._source.name)
                self._judged = stored

    def _run(self) -> None:
        unsettled = None
        while not self._stopped.wait(_POLL_SECONDS):
            try:
                found: str | InputError = self._source.read()
            except InputError as error:
                found = error
            except KubeError:
                continue
            self._as_started &= found == self._first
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
        if self._source is NO_SOURCE or (text == old_text and not self._as_started):
            self._refused.set(0)
            return
        findings = check(cluster, None if self._as_started else old, new, self._stopped)
        if self._stopped.is_set():
            return
        if self._as_started:
            self._warn(findings)
        elif findings.refuted:
            fix = "mend it, or name the result under `accept`"
            self._refuse(f"{name} newly breaks {'; '.join(findings.refuted)}. Fix: {fix}.")
        else:
            self.in_force = text, new
            self._refused.set(0)
            self._tell("PolicyLoaded", f"{name} is in force", logging.INFO)
            self._warn(findings)

    def _warn(self, findings: Findings) -> None:
        for verdict, results in (("refuted", findings.refuted), ("undecided", findings.unknown)):
            if results:
                message = f"{self._source.name} runs, though this is {verdict}: "
                self._tell("PolicyUnproved", message + "; ".join(results), logging.WARNING)

    def _refuse(self, cause: str) -> None:
        self._refused.set(1)
        self._tell("PolicyRefused", f"The old policy stays. {cause}", logging.WARNING)

    def _tell(self, reason: str, message: str, level: int) -> None:
        _log.log(level, "%s", message)
        self.news.append((reason, message))
        self._wake()
