"""Which version of a kind an API server serves."""

import threading
import time
from collections.abc import Iterable

import msgspec

from apportion.adapters.kubeapi.client import Client
from apportion.adapters.kubeapi.errors import ApiError, KubeError, UnreachableError
from apportion.adapters.kubeapi.resources import RESOURCES, Resource

FRESH_SECONDS = 10.0


class UnreadableVersionError(KubeError):
    """A kind is served, but in no version that this program reads."""


class _Version(msgspec.Struct):
    version: str


class _Named(msgspec.Struct):
    name: str
    versions: tuple[_Version, ...] = ()  # Of a group, the preferred one first.


class _Index(msgspec.Struct):
    groups: tuple[_Named, ...] | None = None
    resources: tuple[_Named, ...] | None = None


def by_kind(resources: Iterable[Resource]) -> dict[str, list[Resource]]:
    """The versions of each kind, in the order of preference."""
    kinds: dict[str, list[Resource]] = {}
    for resource in dict.fromkeys(resources):
        kinds.setdefault(resource.name, []).append(resource)
    return kinds


class Discovery:
    """Safe to share between threads. Its methods raise KubeError.

    Answers are kept for `fresh_seconds`. One request covers all the groups that are absent.
    """

    def __init__(self, client: Client, fresh_seconds: float = FRESH_SECONDS) -> None:
        self._client, self._fresh_seconds = client, fresh_seconds
        self._lock = threading.Lock()
        self._answers: dict[str, tuple[float, _Index]] = {}

    def choose(self, versions: list[Resource]) -> Resource | None:
        """The first of one kind's versions that is served. None if the kind is not installed."""
        return next(iter(self.readable(versions)), None)

    def readable(self, versions: list[Resource]) -> list[Resource]:
        """All of one kind's versions that are served."""
        first = versions[0]
        if not first.optional:
            return [first]
        served = self._served(first.api_version.rpartition("/")[0], first.plural)
        if (found := [each for each in versions if each.api_version in served]) or not served:
            return found
        raise UnreadableVersionError(
            f"{first.name} is served only as {', '.join(served)}, and this apportion reads only"
            f" {', '.join(each.api_version for each in versions)}; its objects are left out"
        )

    def path_of(self, group: str, plural: str, name: str = "") -> str | None:
        """Of the object `namespace/name` or `name`, or else of the whole collection.

        None if the kind is not installed. A kind that is watched is found in a version that is
        read, and any other in the one that the server prefers.
        """
        if versions := by_kind(RESOURCES).get(f"{plural}.{group}".removesuffix(".")):
            api_version = chosen.api_version if (chosen := self.choose(versions)) else None
        else:
            api_version = next(iter(self._served(group, plural)), None) if group else "v1"
        if api_version is None:
            return None
        namespace, _, name = name.rpartition("/")
        scope = f"/namespaces/{namespace}" if namespace else ""
        path = f"/{'apis' if group else 'api'}/{api_version}{scope}/{plural}/{name}"
        return path.removesuffix("/")

    def _served(self, group: str, plural: str) -> list[str]:
        listed = (each for each in self._index("/apis").groups or () if each.name == group)
        versions = [f"{group}/{each.version}" for found in listed for each in found.versions]
        return [
            version
            for version in versions
            if any(each.name == plural for each in self._index(f"/apis/{version}").resources or ())
        ]

    def _index(self, path: str) -> _Index:
        with self._lock:
            known = self._answers.get(path)
            if known is None or time.monotonic() >= known[0]:
                index = self._fetch(path)
                known = self._answers[path] = time.monotonic() + self._fresh_seconds, index
            return known[1]

    def _fetch(self, path: str) -> _Index:
        try:
            return msgspec.json.decode(self._client.request("GET", path), type=_Index)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise UnreachableError(
                f"{self._client.address} does not answer as Kubernetes"
            ) from None
        except ApiError as error:
            if error.status != 404 or path == "/apis":
                raise
            return _Index()  # The version was removed since the groups were listed.
