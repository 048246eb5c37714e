"""The objects of the input, each once, by kind and name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from apportion.adapters.fields import show
from apportion.adapters.importing.bearing import EVERY_CLAIM, Bearing, Reach, nothing, on
from apportion.adapters.importing.cursor import Doubt, Field, Origin
from apportion.adapters.importing.findings import Finding
from apportion.adapters.kubernetes.decoding.documents import Documents, Type, metadata_text
from apportion.adapters.kubernetes.decoding.inventory import with_scalars_as_text
from apportion.adapters.policy.values import namespace as check_namespace
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError

KAI_QUEUE = "KAI's Queue"
VOLCANO_SCHEDULER = "Volcano's scheduler"

_KUEUE, _KUEUE_CONFIG, _KAI = "kueue.x-k8s.io", "config.kueue.x-k8s.io", "scheduling.run.ai"
_GROUPS = {
    "ClusterQueue": _KUEUE,
    "Cohort": _KUEUE,
    "LocalQueue": _KUEUE,
    "ResourceFlavor": _KUEUE,
    "WorkloadPriorityClass": _KUEUE,
    "Configuration": _KUEUE_CONFIG,
    "Queue": "scheduling.volcano.sh",
    KAI_QUEUE: _KAI,
    "ResourceQuota": "",
    "PriorityClass": "scheduling.k8s.io",
    "Namespace": "",
}
_VERSIONS = {
    _KUEUE: ("v1beta1", "v1beta2", "v1alpha1"),
    _KUEUE_CONFIG: ("v1beta1", "v1beta2"),
    "scheduling.volcano.sh": ("v1beta1",),
    _KAI: ("v2",),
}
_SCHEDULERS = (_KUEUE, "volcano.sh", "run.ai", "kai.scheduler")
# The schedulers' kinds that are work, or that act only through a field which names them.
_PASSIVE_KINDS = (
    *("Workload", "AdmissionCheck", "ProvisioningRequestConfig", "Topology", "HyperNode"),
    *("MultiKueueConfig", "MultiKueueCluster", "PodGroup", "Job", "CronJob", "BindRequest"),
)
_KUEUE_CONFIG_TEXT = re.compile(r"apiVersion\W{1,9}config\.kueue\.x-k8s\.io/")
_NAMESPACED = ("LocalQueue", "ResourceQuota")
_BOOKKEEPING = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "generateName"),
    *("finalizers", "ownerReferences", "managedFields", "deletionGracePeriodSeconds"),
)
NO_BEARING = "it has no bearing on a policy"
NOT_BUILT = (
    "kustomize is not run, so its patches are not applied",
    on(EVERY_CLAIM, Reach.ALL, fix="pipe in what `kustomize build` prints"),
)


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

    def doubts(self) -> Iterator[Doubt]:
        return (doubt for each in self._all for doubt in each.doubts())

    def pass_over(self, origin: Origin, line: int | None, why: str, bearing: Bearing) -> None:
        self._whole(origin, line).unsupported(why, bearing)

    def add(self, tree: Mapping[str, object], of: Type, file: str, line: int | None) -> None:
        kind, name = of.kind, metadata_text(tree, "name")
        group, _, version = of.api_version.rpartition("/")
        namespace = metadata_text(tree, "namespace")
        if kind in _NAMESPACED:
            name = f"{namespace or 'default'}/{name}"
        elif kind not in _GROUPS and namespace:
            name = f"{namespace}/{name}"
        origin = Origin(file, f"{kind[:253]} {name}".strip())
        if kind == "ConfigMap" and self._add_settings(Field(origin, "", tree, line)):
            return None
        if kind == "Queue" and group == _KAI:
            kind = KAI_QUEUE
        if kind not in _GROUPS or (of.api_version and group != _GROUPS[kind]):
            return self.pass_over(origin, line, *_why_not(kind, group))
        root = Field(origin, "", tree, line)
        _read_header(root, kind, version)
        return self._keep(root, kind, "" if kind == "Configuration" else name)

    def _add_settings(self, config_map: Field) -> bool:
        """Whether it holds Kueue's or Volcano's configuration."""
        found = False
        for key, entry in config_map["data"].entries().items():
            text = entry.value if isinstance(entry.value, str) else ""
            if key.startswith("volcano-scheduler") and key.endswith(".conf"):
                origin = config_map.origin._replace(subject=f"{config_map.origin.subject}[{key}]")
                self._keep(Field(origin, "", _embedded(entry), entry.line), VOLCANO_SCHEDULER, "")
                found = True
            elif _KUEUE_CONFIG_TEXT.search(text):
                tree = _embedded(entry)
                of = Type(str(tree.get("apiVersion", "")), str(tree.get("kind", "Configuration")))
                self.add(tree, of, config_map.origin.file, entry.line)
                found = True
        return found

    def _keep(self, root: Field, kind: str, name: str) -> None:
        origin, line = root.origin, root.line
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


def _why_not(kind: str, group: str) -> tuple[str, Bearing]:
    why = "objects of this kind are not imported"
    if kind in _GROUPS:
        why = f"this kind is imported only from the API group {show(_GROUPS[kind])}"
    if kind == "Kustomization":
        return NOT_BUILT
    if group.endswith(_SCHEDULERS) and kind not in _PASSIVE_KINDS:
        return why, on(EVERY_CLAIM, Reach.ALL)
    return why, nothing("by itself it sets no quota and no right of eviction")


def _embedded(entry: Field) -> Mapping[str, object]:
    """The YAML in a ConfigMap's entry. All its fields get the line of that entry."""

    def unlined(tree: object) -> object:
        if isinstance(tree, Mapping):
            return {key: unlined(value) for key, value in tree.items()}
        return list(map(unlined, tree)) if isinstance(tree, list) else tree

    try:
        documents = list(read_yaml([entry.read(str).encode(errors="replace")], "its text"))
    except InputError as error:
        raise entry.fault(f"cannot be read: {str(error).rstrip('.')}") from None
    if len(documents) != 1 or not isinstance(tree := unlined(documents[0].value), Mapping):
        raise entry.fault("expected one YAML mapping")
    return tree


def _read_header(root: Field, kind: str, version: str) -> None:
    root["kind"].exact("this kind is imported")
    if version in ("", *_VERSIONS.get(_GROUPS[kind], ("v1",))):
        root["apiVersion"].exact("this version is known")
    else:
        why = "this version is unknown, and read as the known ones are"
        root["apiVersion"].approximated(why, on(EVERY_CLAIM))
    if kind == "Configuration":  # It is a file, with no metadata.
        return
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
        why = "it is being deleted, but is imported"
        metadata["deletionTimestamp"].approximated(why, on(EVERY_CLAIM, Reach.TREE))
    for marks in (metadata["labels"], metadata["annotations"]):
        for key, mark in marks.entries().items():
            if key.partition("/")[0].endswith(_SCHEDULERS):
                mark.unsupported("it may steer the scheduler, and is ignored", on(EVERY_CLAIM))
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
