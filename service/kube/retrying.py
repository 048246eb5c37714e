"""Requests that are made again when no answer comes, for as long as this replica leads."""

import time
from collections.abc import Callable, Sequence

import msgspec

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.kubernetes.decoding.objects import Pod
from apportion.adapters.kubernetes.served import read_served
from apportion.service.kube.writes import Ref

PAUSE = 1.0
ATTEMPTS = 3
GONE_OR_TAKEN = (404, 409)


class Requests:
    def __init__(self, client: Client, leads: Callable[[], bool]) -> None:
        self._client, self._leads = client, leads

    def send(
        self, write: Callable[[], None], harmless: Sequence[int], raised: Sequence[int] = ()
    ) -> str:
        """For a write that may be sent twice. Returns why it failed, or nothing."""
        cause = "this replica leads no more"
        for attempt in range(ATTEMPTS):
            time.sleep(PAUSE * attempt)
            if not self._leads():
                break
            try:
                write()
            except ApiError as error:
                if error.status in raised:
                    raise
                return "" if error.status in harmless else str(error)
            except KubeError as error:
                cause = str(error)
            else:
                return ""
        return cause

    def look_up(self, ref: Ref) -> Pod | None:
        """Asks until it is answered. None if the pod is gone."""
        while self._leads():
            try:
                raw = msgspec.Raw(self._client.request("GET", ref.path()))
            except KubeError as error:
                if status_of(error) == 404:
                    break
                time.sleep(PAUSE)
            else:
                pod = read_served(Pod, raw).body
                return pod if isinstance(pod, Pod) and pod.metadata.uid == ref.uid else None
        return None


def status_of(error: KubeError) -> int | None:
    return error.status if isinstance(error, ApiError) else None
