"""One leader among the replicas, chosen on a Lease, with an epoch that fences the old ones."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from apportion.adapters.kubeapi import ApiError, Client, KubeError

EPOCH_ANNOTATION = "apportion/epoch"
LEASE_NAME = "apportion"
_FENCE_MESSAGE = "a newer apportion leader has taken over"  # As in deploy/base/fence.yaml.

_log = logging.getLogger(__name__)

_Object = dict[str, Any]


class Timing(NamedTuple):
    lease: int = 15  # A follower takes a Lease that it has seen unchanged for this long.
    step_down: float = 10  # A leader that has not renewed for this long stops.
    retry: float = 2  # Between renewals, and between a follower's looks.
    settle: float = 1  # For the admission caches to learn of a new epoch.


class _Term(NamedTuple):
    epoch: int
    until: float
    settled: bool


def is_fenced(error: KubeError) -> bool:
    """Whether a write was refused because another replica has become leader since."""
    return isinstance(error, ApiError) and _FENCE_MESSAGE in error.message


def _now() -> float:
    """A clock that counts the time for which the machine was suspended, if there is one."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Election:
    """Campaigns on a thread of its own, from `start` until `stop`.

    Write only while `epoch` is not None, and put the epoch under which a decision was made on its
    writes, as EPOCH_ANNOTATION. List again whenever `epoch` takes a new value. `on_change` is
    called, on the election's thread, soon after it does or becomes None.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str = LEASE_NAME,
        *,
        identity: str | None = None,
        on_change: Callable[[], object] = lambda: None,
        timing: Timing = Timing(),  # noqa: B008
    ) -> None:
        self.identity = identity or f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.holder = ""  # As last seen.
        self.fence_works: bool | None = None  # As found when this replica last took over.
        self.error: KubeError | None = None
        self._client, self._namespace, self._name = client, namespace, name
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
        self._fence_path = f"/api/v1/namespaces/{namespace}/limitranges/{name}-fence"
        self._on_change, self._timing = on_change, timing
        self._term: _Term | None = None
        self._announced: int | None = None
        self._highest = self._abandoned = 0
        self._seen: object = None
        self._taken_until = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)

    @property
    def epoch(self) -> int | None:
        """Judged by the clock on every call, so a process that was paused knows at once."""
        term = self._term
        if term is None or not term.settled or self._stopping.is_set() or _now() >= term.until:
            return None
        return None if term.epoch == self._abandoned else term.epoch

    def abandon(self, epoch: int) -> None:
        """Goes on in a new epoch, so that the fence refuses writes that are still on their way."""
        self._abandoned = epoch

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Hands the Lease back, so that a follower need not wait for it to run out."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(self._timing.step_down)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._attempt(self._campaign)
            self._announce()
            due = [self._taken_until] if self._term is None else [self._term.until]
            left = [moment - _now() for moment in due if moment > _now()]
            self._stopping.wait(min([self._timing.retry, *left]))
            self._announce()
        self._attempt(self._release)

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == 409:
                return  # Somebody else wrote first, and the next look tells who.
            if str(error) != str(self.error):
                _log.warning("the Lease %s/%s: %s", self._namespace, self._name, error)
            self.error = error
        else:
            self.error = None

    def _announce(self) -> None:
        if (epoch := self.epoch) != self._announced:
            self._announced = epoch
            _log.info("no longer leading" if epoch is None else f"leading, in epoch {epoch}")
            self._on_change()

    def _campaign(self) -> None:
        lease = self._look()
        term = self._term if self._term and self._term.epoch != self._abandoned else None
        if term and self._is_ours(lease) and _epoch_of(lease) == term.epoch and _now() < term.until:
            until = self._write(lease, term.epoch)
            # A term that lapsed meanwhile stays over: its decisions may have been dropped.
            self._term = term._replace(until=until) if _now() < term.until else None
            return
        self._term = None
        if self._is_ours(lease) or _now() >= self._taken_until:
            self._acquire(lease)

    def _is_ours(self, lease: _Object) -> bool:
        return bool(lease["spec"].get("holderIdentity") == self.identity)

    def _look(self) -> _Object:
        try:
            lease: _Object = msgspec.json.decode(self._request("GET", self._path))
        except msgspec.DecodeError:
            raise ApiError(502, "", "the answer is not a Lease") from None
        except ApiError as error:
            if error.status != 404:
                raise
            lease = {"metadata": {"name": self._name}}
        spec = lease.setdefault("spec", {})
        self.holder = spec.get("holderIdentity") or ""
        self._highest = max(self._highest, _epoch_of(lease))
        # Only this replica's own clock is used, so clocks need not agree.
        if (seen := (self.holder, spec.get("renewTime"))) != self._seen:
            self._seen = seen
            if self.holder:
                duration = spec.get("leaseDurationSeconds") or self._timing.lease
                self._taken_until = _now() + duration
            elif _epoch_of(lease):  # Handed back. One that was made anew was not.
                self._taken_until = 0.0
        return lease

    def _acquire(self, lease: _Object) -> None:
        fence = self._read_fence()
        self._highest = max(self._highest, _epoch_of(fence))
        # A Lease without an epoch may have been made anew. The clock is past any count before it.
        epoch = max(self._highest + 1, 0 if _epoch_of(lease) else int(time.time()))
        spec = lease["spec"]
        spec["acquireTime"] = _stamp()
        spec["leaseTransitions"] = spec.get("leaseTransitions", -1) + 1
        term = _Term(epoch, self._write(lease, epoch), settled=False)
        self.holder, self._highest = self.identity, epoch
        self._write_fence(fence, epoch)
        self._term = term
        self._announce()
        self._stopping.wait(self._timing.settle)
        self.fence_works = self._refuses(epoch - 1)
        if not self.fence_works:  # It may only be slow.
            self._stopping.wait(self._timing.settle)
            self.fence_works = self._refuses(epoch - 1)
        if not self.fence_works:
            _log.warning("no admission policy fences an old leader: apply the one in deploy/")
        self._term = term._replace(settled=True)

    def _read_fence(self) -> _Object:
        """The parameter of the admission policy, which deploy/base/fence.yaml explains."""
        try:
            fence: _Object = msgspec.json.decode(self._request("GET", self._fence_path))
        except msgspec.DecodeError:
            raise ApiError(502, "", "the answer is not a LimitRange") from None
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            fence = {"metadata": {"name": self._fence_path.rpartition("/")[2]}}
        return fence

    def _write_fence(self, fence: _Object, epoch: int) -> None:
        """Conditional on the version that was read, so its epoch never falls."""
        fence["metadata"].setdefault("annotations", {})[EPOCH_ANNOTATION] = str(epoch)
        try:
            self._put(self._fence_path, fence)
        except ApiError as error:
            if error.status != 403:
                raise
            _log.warning("cannot tell the fence of the new epoch: %s", error)

    def _put(self, path: str, body: _Object) -> None:
        if "resourceVersion" in body["metadata"]:
            self._request("PUT", path, body)
        else:
            self._request("POST", path.rpartition("/")[0], body)

    def _refuses(self, epoch: int) -> bool:
        """A dry run, for a pod that need not exist: admission comes before the look-up."""
        pod = "apportion-fence-probe"
        binding = {
            "metadata": {"name": pod, "annotations": {EPOCH_ANNOTATION: str(epoch)}},
            "target": {"name": pod},
        }
        path = f"/api/v1/namespaces/{self._namespace}/pods/{pod}/binding?dryRun=All"
        try:
            self._request("POST", path, binding)
        except KubeError as error:
            return is_fenced(error)
        return False

    def _write(self, lease: _Object, epoch: int) -> float:
        """Conditional on the version that was read. Returns when the term ends, if not renewed."""
        began = _now()
        lease["metadata"].setdefault("annotations", {})[EPOCH_ANNOTATION] = str(epoch)
        lease["spec"].update(
            holderIdentity=self.identity,
            leaseDurationSeconds=self._timing.lease,
            renewTime=_stamp(),
        )
        self._put(self._path, lease)
        return began + self._timing.step_down

    def _release(self) -> None:
        if self._term is not None and self._is_ours(lease := self._look()):
            del lease["spec"]["holderIdentity"]
            self._request("PUT", self._path, lease)

    def _request(self, method: str, path: str, body: object = None) -> bytes:
        return self._client.request(method, path, body, timeout=self._timing.step_down / 3)


def _epoch_of(lease: _Object) -> int:
    text = lease["metadata"].get("annotations", {}).get(EPOCH_ANNOTATION, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else 0


def _stamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
