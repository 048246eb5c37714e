"""`apportion kube --shadow`, put together. It has no writer, no Lease and no stored state."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from apportion.adapters.kubeapi import Client
from apportion.service.kube.informer import Informer
from apportion.service.kube.policies import Policies, Source
from apportion.service.kube.probes import Answer, listen
from apportion.service.kube.shadow.buffer import ChangeBuffer
from apportion.service.kube.shadow.gauges import ShadowCollector
from apportion.service.kube.shadow.replayer import Replayer
from apportion.service.kube.shadow.report import Report
from apportion.service.kube.shadow.text import summary
from apportion.service.metrics import Metrics

_REST_SECONDS, _LONGEST_SLEEP = 0.1, 1.0  # The buffer loses nothing meanwhile.
_STALLED_AFTER = 120.0
_SUMMARY_SECONDS = 3600.0
_LAST_TURN_SECONDS = 15
_log = logging.getLogger(__name__)


class Shadow:
    def __init__(
        self, client: Client, source: Source, time_limit: float, *, show_pods: bool
    ) -> None:
        if not client.read_only:
            raise ValueError("the shadow takes only a read-only client")
        self._woken, self._metrics, self._show_pods = threading.Event(), Metrics(), show_pods
        self._policies = Policies(source, self._metrics, self._woken.set)
        self._buffer = buffer = ChangeBuffer(self._woken.set)
        self._mirror = Informer(client, None, lambda: None, buffer.relay)
        self._replayer = Replayer(buffer, self._mirror, self._policies, self._metrics, time_limit)
        self._metrics.registry.register(ShadowCollector(lambda: self._replayer.report))
        self._turned_at = time.monotonic()

    def run(self, addresses: Sequence[tuple[str, int]], stopped: threading.Event) -> None:
        """Until `stopped` is set."""
        pages = {
            "/shadow": partial(self._page, lambda report: Answer(summary(report).encode())),
            "/shadow.json": partial(self._page, _as_json),
        }
        with listen(addresses, self._metrics, self._not_alive, self._not_ready, pages) as probes:
            _log.info("shadowing: nothing is written to the cluster; see /shadow on that port")
            following = threading.Thread(target=self._follow, args=[stopped], daemon=True)
            following.start()
            self._policies.start()
            while not stopped.wait(_SUMMARY_SECONDS):
                self._log_summary()
            following.join(_LAST_TURN_SECONDS)
            self._log_summary()
            self._policies.stop()
            self._mirror.stop()
            probes.shutdown()

    def _follow(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            self._woken.clear()
            try:
                self._replayer.turn()
            except Exception:
                _log.exception("a change could not be followed; please report this")
                self._metrics.failed("shadow")
                stopped.wait(_LONGEST_SLEEP)
            else:
                self._turned_at = time.monotonic()
            if not self._buffer.entries or self._replayer.report is None:
                self._woken.wait(_LONGEST_SLEEP)
                stopped.wait(_REST_SECONDS)

    def _log_summary(self) -> None:
        if report := self._replayer.report:
            for line in filter(None, summary(replace(report, differences=None)).splitlines()):
                _log.info("%s", line)

    def _page(self, show: Callable[[Report], Answer]) -> Answer:
        if (report := self._replayer.report) is None:
            return Answer(f"{self._not_ready()}\n".encode(), status=503)
        return show(report if self._show_pods else replace(report, differences=None))

    def _not_alive(self) -> str | None:
        return None if time.monotonic() < self._turned_at + _STALLED_AFTER else "it has stalled"

    def _not_ready(self) -> str | None:
        replayer = self._replayer
        return replayer.hindrance or (None if replayer.report else "it is starting")


def _as_json(report: Report) -> Answer:
    return Answer(msgspec.json.encode(report) + b"\n", "application/json")
