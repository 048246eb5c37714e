"""The writes that stop a set of pods, in their order."""

import logging
from collections.abc import Callable, Container, Iterable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.service.kube.retrying import GONE_OR_TAKEN, Requests
from apportion.service.kube.stops.job_tracking import JobTracking
from apportion.service.kube.stops.owners import KINDS
from apportion.service.kube.stops.suspension import Suspension, Suspensions
from apportion.service.kube.writes import Note, Ref, Writer

_log = logging.getLogger(__name__)


class Stop(NamedTuple):
    pod: Ref
    grace: int
    note: Note
    forced: bool = False  # No disruption budget holds it back.
    ends: bool = False  # Its job is not meant to return.
    for_job: str = ""  # The unit that it makes room for.
    owner: str = ""  # Kind/name.
    going: frozenset[str] = frozenset()  # All that may go with it, if its owner has no other pod.
    has_budget: bool = False


class Stopper:
    def __init__(
        self,
        client: Client,
        writer: Writer,
        pool: Executor,
        *,
        leads: Callable[[], bool],
        announce: Callable[[Note], None],
    ) -> None:
        self.suspensions = Suspensions(client, writer, announce)
        self.tracking = JobTracking(client, writer)
        self._writer, self._requests, self._pool = writer, Requests(client, leads), pool
        self._leads, self._announce = leads, announce

    def stop(self, victims: Sequence[Stop], *, all_or_none: bool) -> dict[Ref, str]:
        """Returns those that run on, each with the cause if it was the one refused.

        A dry run reserves nothing, so even after one the evictions can stop half-way.
        """
        done, refused = set[Ref](), self._objections(victims, all_or_none)
        pods = {victim.pod for victim in victims}
        if not (refused and all_or_none):
            self._carry_out(victims, all_or_none, done, refused)
            self.tracking.settle(pods, left_running=pods - done)
        return {pod: refused.get(pod, "") for pod in pods - done}

    def _objections(self, victims: Sequence[Stop], all_or_none: bool) -> dict[Ref, str]:
        refused = {}
        for victim in victims if len(victims) > 1 or _is_of(victims[0], KINDS) else ():
            if not victim.forced and (cause := self._evict(victim, dry_run=True)):
                refused[victim.pod] = cause
                if all_or_none:
                    break
        return refused

    def _carry_out(
        self, victims: Sequence[Stop], all_or_none: bool, done: set[Ref], refused: dict[Ref, str]
    ) -> None:
        def stop_each(stops: Iterable[Stop]) -> None:
            for victim in stops:
                if victim.pod in done or victim.pod in refused or (refused and all_or_none):
                    continue
                cause, note = self._stop(victim)
                if cause and self._still_runs(victim):
                    refused[victim.pod] = cause
                else:
                    done.add(victim.pod)
                    self._announce(note)

        plans = [] if refused else self._plans(victims)
        covered = {name for plan, _ in plans for name in plan.pods}
        blameless = [
            victim.note
            for victim in victims
            if _is_of(victim, ("Job",)) and victim.pod not in refused
            if not victim.ends or victim.pod.name in covered
        ]
        if self._leads():
            list(self._pool.map(self.tracking.untrack, blameless))
        # A suspension asks no budget, so the pods that have one are evicted before it.
        stop_each(
            v for v in victims if not v.forced and (v.has_budget or v.pod.name not in covered)
        )
        suspended: set[str] = set()
        for plan, victim in () if refused else plans:
            suspended |= plan.pods if self._suspend(plan, victim) else set()
        # A controller would give each pod all its own grace, so they are stopped all the same.
        left = (v._replace(forced=True) if v.pod.name in suspended else v for v in victims)
        # The forced go last, or they could use up what a budget allows the others.
        stop_each(sorted(left, key=lambda victim: victim.forced))

    def _plans(self, victims: Sequence[Stop]) -> list[tuple[Suspension, Stop]]:
        """Each with a victim, whose Event the owner gets too."""
        plans, covered = [], set[str]()
        by_owner = {
            (victim.pod.name.partition("/")[0], victim.owner): victim
            for victim in victims
            if victim.going and _is_of(victim, KINDS)
        }
        for victim in (each for each in by_owner.values() if each.pod.name not in covered):
            try:
                if plan := self.suspensions.plan(victim.pod, victim.going, ends=victim.ends):
                    plans.append((plan, victim))
                    covered |= plan.pods
            except KubeError as error:
                _log.warning("cannot read the owner of %s: %s", victim.pod.name, error)
        return plans

    def _suspend(self, plan: Suspension, victim: Stop) -> bool:
        try:
            return self._leads() and self.suspensions.suspend(plan, victim.note)
        except KubeError as error:
            _log.warning("cannot suspend the owner of %s: %s", victim.pod.name, error)
            return False

    def _stop(self, victim: Stop) -> tuple[str, Note]:
        """Why it failed, if it did, and what to announce if it did not."""
        try:
            return self._evict(victim, raising=victim.forced), victim.note
        except ApiError as error:
            is_budget = "DisruptionBudget" in error.causes or "DisruptionBudget" in error.message
            why = "despite its disruption budget" if is_budget else f"as eviction failed ({error})"
            note = victim.note._replace(message=f"{victim.note.message}; deleted {why}")
        if cause := self._requests.send(lambda: self._writer.mark_disrupted(note), GONE_OR_TAKEN):
            _log.warning("cannot mark %s as disrupted: %s", victim.pod.name, cause)
        cause = self._requests.send(
            lambda: self._writer.delete(victim.pod, victim.grace), GONE_OR_TAKEN
        )
        return cause, note

    def _evict(self, victim: Stop, *, dry_run: bool = False, raising: bool = False) -> str:
        # A budget says 429, or 500 if there are several. The fence says 403, and is obeyed.
        return self._requests.send(
            lambda: self._writer.evict(victim.pod, victim.grace, dry_run=dry_run),
            GONE_OR_TAKEN,
            (429, 500) if raising else (),
        )

    def _still_runs(self, victim: Stop) -> bool:
        """A failed eviction may have been made all the same, and the watch may be behind."""
        pod = self._requests.look_up(victim.pod)
        return pod is not None and not pod.metadata.deletion_timestamp


def _is_of(victim: Stop, kinds: Container[str]) -> bool:
    return victim.owner.partition("/")[0] in kinds
