"""Kubernetes as the loop's adapter: a leadership for each epoch in which this replica leads."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from apportion.adapters.kubeapi import Client, KubeError
from apportion.core.cycle import Outcome
from apportion.core.state.state import State
from apportion.service.kube.election import LEASE_NAME
from apportion.service.kube.leadership import KubeMetrics, Leadership
from apportion.service.kube.policies import News, Policies
from apportion.service.kube.stops.suspension import Suspensions
from apportion.service.kube.stored_state import TooLargeError
from apportion.service.kube.writes import Note, Ref, Writer
from apportion.service.metrics import Metrics
from apportion.spec.errors import InputError

_PAUSE_AFTER_FAILURE = 2.0
_DRAIN_SECONDS = 5.0
_LEASE = ("coordination.k8s.io/v1", "Lease")
_log = logging.getLogger(__name__)


class KubeAdapter:
    """`epoch` says whether this replica leads, and `writer` makes the writes of one epoch."""

    def __init__(
        self,
        client: Client,
        policies: Policies,
        metrics: Metrics,
        *,
        namespace: str,
        scheduler_name: str,
        epoch: Callable[[], int | None],
        writer: Callable[[int], Writer],
        wake: Callable[[], None],
        abandon: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._client, self._policies, self._metrics = client, policies, KubeMetrics(metrics)
        self._namespace, self._scheduler_name = namespace, scheduler_name
        self._epoch, self._writer, self._wake = epoch, writer, wake
        self._abandon = abandon
        self._leadership: Leadership | None = None
        self._retry_at = 0.0
        self.hindrance: str | None = None  # Why a replica that leads does not schedule.
        self.fatal: InputError | None = None  # The stored state cannot be read.

    def give_way(self) -> None:
        if self._leadership:
            self._leadership.give_way()

    def observe(self, now: int) -> State | None:
        if self._leadership and not self._leadership.leads():
            self._end("it leads no more")
        if (epoch := self._epoch()) is None or time.monotonic() < self._retry_at:
            return None
        try:
            leadership = self._leadership = self._leadership or self._begin(epoch)
            if leadership.binder.fault:
                raise leadership.binder.fault
            self.hindrance = leadership.informer.behind()
            if self.hindrance:
                return None
            leadership.policy_text, policy = self._policies.in_force
            leadership.earlier_policies = self._policies.earlier
            state = leadership.observe(now, policy)
            self._policies.cluster = state.cluster
        except InputError as error:
            self.fatal = error
        except (KubeError, TooLargeError) as error:
            self._fail(error)
        except Exception as error:
            self._fail(error)  # A change or a receipt may be lost, and would never come again.
            raise
        else:
            while self._policies.news:
                leadership.status_writer.announce(
                    self._about_the_policy(self._policies.news.popleft(), now)
                )
            return state
        return None

    def apply(self, outcome: Outcome) -> Outcome | None:
        if not self._leadership or not self._leadership.leads():
            return None
        try:
            return self._leadership.apply(outcome)
        except (KubeError, TooLargeError) as error:
            self._fail(error)
            return None
        except Exception as error:
            self._fail(error)  # The books may hold decisions that were never sent.
            raise

    def close(self) -> Suspensions | None:
        """Lets the writes under way finish, so that a gang is seldom left to the next leader.

        Returns what it has left suspended, if it led.
        """
        suspensions = self._leadership.binder.suspensions if self._leadership else None
        if self._leadership:
            self._leadership.wait_for_writes(0, _DRAIN_SECONDS)
            if self._leadership.leads() and not self.hindrance:
                with suppress(KubeError, TooLargeError):
                    self._leadership.observe(int(time.time()), self._policies.in_force[1])
        self._end("it is stopping")
        return suspensions

    def _begin(self, epoch: int) -> Leadership:
        leadership = Leadership(
            self._client,
            self._writer(epoch),
            self._metrics,
            namespace=self._namespace,
            scheduler_name=self._scheduler_name,
            leads=lambda: self._epoch() == epoch,
            wake=self._wake,
        )
        self._policies.resume(leadership.policy_text, leadership.earlier_policies)
        return leadership

    def _fail(self, error: Exception) -> None:
        cause = f"cannot keep the state: {error}"
        if cause != self.hindrance:
            _log.warning("%s; everything will be read anew", cause)
        if self._leadership and self._leadership.binder.backlog and self._leadership.leads():
            # One of those writes could land after the next leadership's list.
            self._abandon(self._epoch() or 0)
        self._end(cause)
        self._retry_at = time.monotonic() + _PAUSE_AFTER_FAILURE

    def _end(self, why: str) -> None:
        if self._leadership:
            self._leadership.close()
        self._leadership, self._policies.cluster, self.hindrance = None, None, why

    def _about_the_policy(self, news: News, now: int) -> Note:
        lease = Ref(f"{self._namespace}/{LEASE_NAME}", "")
        return Note(lease, news.reason, news.message, now, news.warning, _LEASE)
