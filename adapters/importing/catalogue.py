"""The objects of the input, each once, by kind and name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from apportion.adapters.fields import show
from apportion.adapters.importing.cursor import Field, Origin
from apportion.adapters.importing.findings import Finding
from apportion.adapters.kubernetes.decoding.documents import Documents, Type, metadata_text
from apportion.adapters.kubernetes.decoding.inventory import with_scalars_as_text
from apportion.adapters.policy.values import namespace as check_namespace
from apportion.spec.errors import InputError

_KUEUE = "kueue.x-k8s.io"
_GROUPS = {
    "ClusterQueue": _KUEUE,
    "Cohort": _KUEUE,
    "LocalQueue": _KUEUE,
    "ResourceFlavor": _KUEUE,
    "WorkloadPriorityClass": _KUEUE,
    "Queue": "scheduling.volcano.sh",
    "ResourceQuota": "",
    "PriorityClass": "scheduling.k8s.io",
    "Namespace": "",
}
_VERSIONS = {_KUEUE: ("v1beta1", "v1beta2", "v1alpha1"), "scheduling.volcano.sh": ("v1beta1",)}
_NAMESPACED = ("LocalQueue", "ResourceQuota")
_BOOKKEEPING = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "generateName"),
    *("finalizers", "ownerReferences", "managedFields", "deletionGracePeriodSeconds"),
)
NO_BEARING = "it has no bearing on a policy"


class Catalogue:
    def __init__(self) -> None:
        self._by_kind: defaultdict[str, dict[str, Field]] = defaultdict(dict)
        self._all: list[Field] = []

    @property
    def has_terms(self) -> bool:
        return any(objects for kind, objects in self._by_kind.items() if kind != "Namespace")

    def of(self, kind: str) -> dict[str, Field]:
        """By name, with its namespace if it has one, and sorted."""
        return dict(sorted(self._by_kind[kind].items()))

    def read(self, chunks: Iterable[bytes], file: str) -> None:
        start = next(rest := iter(chunks), b"")
        if start.lstrip().startswith(b"{{"):
            fix = "render it first, as with `helm template`"
            raise InputError(file, "is a template, not JSON or YAML", fix=fix)
        _Reader(self, file).read_text(chain([start], rest))

    def findings(self) -> Iterator[Finding]:
        return (finding for each in self._all for finding in each.findings())

    def pass_over(self, origin: Origin, line: int | None, why: str) -> None:
        self._whole(origin, line).unsupported(why)

    def add(self, tree: Mapping[str, object], of: Type, file: str, line: int | None) -> None:
        kind, name = of.kind, metadata_text(tree, "name")
        group, _, version = of.api_version.rpartition("/")
        namespace = metadata_text(tree, "namespace")
        if kind in _NAMESPACED:
            name = f"{namespace or 'default'}/{name}"
        elif kind not in _GROUPS and namespace:
            name = f"{namespace}/{name}"
        origin = Origin(file, f"{kind[:253]} {name}".strip())
        if kind not in _GROUPS:
            return self.pass_over(origin, line, "objects of this kind are not imported")
        if of.api_version and group != _GROUPS[kind]:
            why = f"this kind is imported only from the API group {show(_GROUPS[kind])}"
            return self.pass_over(origin, line, why)
        root = Field(origin, "", tree, line)
        _read_header(root, kind, version)
        if (other := self._by_kind[kind].get(name)) is not None:
            if not _supersedes(root, other):
                return self._whole(origin, line).exact("another copy of it is imported")
            self._all.remove(other)
            self._whole(other.origin, other.line).exact("a newer copy of it is imported")
        self._by_kind[kind][name] = root
        return self._all.append(root)

    def _whole(self, origin: Origin, line: int | None) -> Field:
        self._all.append(Field(origin, "", None, line))
        return self._all[-1]


class _Reader(Documents):
    def __init__(self, catalogue: Catalogue, file: str) -> None:
        super().__init__(file)
        self._catalogue = catalogue

    def _add_object(self, tree: Mapping[str, object], of: Type, line: int | None) -> None:
        self._catalogue.add(tree, of, self._file, line)


def _read_header(root: Field, kind: str, version: str) -> None:
    root["kind"].exact("this kind is imported")
    if version in ("", *_VERSIONS.get(_GROUPS[kind], ("v1",))):
        root["apiVersion"].exact("this version is known")
    else:
        root["apiVersion"].approximated("this version is unknown, and read as the known ones are")
    metadata = root["metadata"]
    metadata["name"].name()
    metadata["name"].exact("it names the object")
    metadata["namespace"].exact(NO_BEARING)
    if kind in _NAMESPACED:
        namespace = metadata["namespace"].read(str, "") or "default"
        with metadata["namespace"].faults():
            check_namespace(namespace)
        metadata["namespace"].exact("it names the object")
    for key in _BOOKKEEPING:
        metadata[key].exact(NO_BEARING)
    if metadata["deletionTimestamp"].given:
        metadata["deletionTimestamp"].approximated("it is being deleted, but is imported")
    for marks in (metadata["labels"], metadata["annotations"]):
        for key, mark in marks.entries().items():
            if key.partition("/")[0].endswith((_KUEUE, "volcano.sh")):
                mark.unsupported("it may steer Kueue or Volcano, and is ignored")
            else:
                mark.exact(NO_BEARING)
    root["status"].exact(NO_BEARING)


def _supersedes(new: Field, old: Field) -> bool:
    versions = [each["metadata"]["resourceVersion"].read(str, "") for each in (new, old)]
    if all(map(str.isdecimal, versions)) and versions[0] != versions[1]:
        return (len(versions[0]), versions[0]) > (len(versions[1]), versions[1])
    if _content(new) == _content(old):
        return False
    place = old.origin.file if old.line is None else f"{old.origin.file}:{old.line}"
    cause = f"differs from its copy in {place}, and no resourceVersion tells which is newer"
    raise new.fault(cause, "keep one of them")


def _content(root: Field) -> object:
    assert isinstance(root.value, Mapping)
    header = ("apiVersion", "kind", "metadata", "status")
    body = {key: value for key, value in root.value.items() if key not in header}
    return with_scalars_as_text([body, root["metadata"]["labels"].value or {}])
