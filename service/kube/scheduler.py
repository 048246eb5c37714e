"""`apportion kube`, put together."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.service.kube.adapter import KubeAdapter
from apportion.service.kube.effects.hold_marks import is_led, release_unless_led
from apportion.service.kube.election import Election
from apportion.service.kube.policies import Policies, Source
from apportion.service.kube.probes import listen
from apportion.service.kube.status import StatusPage
from apportion.service.kube.stored_state import Store
from apportion.service.kube.writes import ApiWriter
from apportion.service.loop import Loop
from apportion.service.metrics import Metrics
from apportion.spec.model.cluster import SCHEDULER_NAME

_LOOK_SECONDS = 0.25
_LAST_CYCLE_SECONDS = 15
_log = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self, client: Client, namespace: str, source: Source, time_limit: float, *, show_pods: bool
    ) -> None:
        self._client, self._namespace = client, namespace
        self._metrics = metrics = Metrics()
        self._may_make_namespace = True
        self._policies = Policies(source, metrics, self._wake, self._stored_policy)
        self._election = election = Election(client, namespace, on_change=self._wake)
        self._adapter = KubeAdapter(
            client,
            self._policies,
            metrics,
            namespace=namespace,
            scheduler_name=SCHEDULER_NAME,
            epoch=lambda: election.epoch,
            writer=partial(ApiWriter, client, namespace),
            wake=self._wake,
            abandon=election.abandon,
        )
        status = StatusPage(self._adapter)
        self._pages = {"/": status.page} if show_pods else {}
        self._loop = Loop(status, metrics, time_limit=time_limit, give_way=self._adapter.give_way)

    def run(self, addresses: Sequence[tuple[str, int]], stopped: threading.Event) -> None:
        """Until `stopped` is set. Raises InputError if the stored state cannot be read."""
        probing = self._not_alive, self._not_ready
        with listen(addresses, self._metrics, *probing, self._pages) as probes:
            cycling = threading.Thread(target=self._loop.run, name="loop", daemon=True)
            cycling.start()
            self._election.start()
            self._policies.start()
            was_ready = False
            while not self._adapter.fatal and not stopped.wait(_LOOK_SECONDS):
                if self._loop.ready and not was_ready:
                    _log.info("scheduling the pods whose schedulerName is %s", SCHEDULER_NAME)
                if not (was_ready := self._loop.ready):
                    self._wake()  # Nothing else tells it that a watch is back.
                    self._make_namespace()
            self._loop.stop()
            cycling.join(_LAST_CYCLE_SECONDS)
            suspensions = None if cycling.is_alive() else self._adapter.close()
            self._policies.stop()
            self._election.stop()
            has_successor = cache(partial(is_led, self._client, self._namespace))
            release_unless_led(self._client, self._namespace, has_successor)
            if suspensions:
                suspensions.resume_all(has_successor)
            probes.shutdown()
        if self._adapter.fatal:
            raise self._adapter.fatal

    def _stored_policy(self) -> str | None:
        writer = ApiWriter(self._client, self._namespace, 0)  # Loading writes nothing.
        return Store(self._client, writer, self._namespace).load().policy

    def _make_namespace(self) -> None:
        """For an administrator who tries it before applying any manifest."""
        error = self._election.error
        if self._may_make_namespace and isinstance(error, ApiError) and error.status == 404:
            self._may_make_namespace = False
            with suppress(KubeError):
                body = {"metadata": {"name": self._namespace}}
                self._client.request("POST", "/api/v1/namespaces", body)
                _log.info("made the namespace %s, for the Lease and the state", self._namespace)

    def _wake(self) -> None:
        self._loop.wake()

    def _not_alive(self) -> str | None:
        return None if self._loop.alive else "the loop has stalled"

    def _not_ready(self) -> str | None:
        """A standby is ready if it could take over."""
        election = self._election
        if self._loop.ready and election.epoch is not None:
            return None
        if election.error:
            return f"the Lease: {election.error}"
        if election.holder in ("", election.identity):
            return self._adapter.hindrance or "it is starting"
        return None
