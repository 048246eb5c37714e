"""From files, folders or stdin to a policy."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from apportion.adapters.importing.catalogue import Catalogue
from apportion.adapters.importing.classes import read_classes
from apportion.adapters.importing.cursor import Origin
from apportion.adapters.importing.findings import Imported
from apportion.adapters.importing.flavors import Flavors
from apportion.adapters.importing.kueue_admission import read_admission
from apportion.adapters.importing.kueue_amounts import set_amounts
from apportion.adapters.importing.kueue_flavor_order import read_flavor_order
from apportion.adapters.importing.kueue_preemption import read_preemption
from apportion.adapters.importing.kueue_quotas import read_quotas
from apportion.adapters.importing.kueue_tree import read_forest
from apportion.adapters.importing.resource_quotas import read_resource_quotas
from apportion.adapters.importing.tenants import Tenants
from apportion.adapters.importing.volcano import read_volcano
from apportion.adapters.policy.load import parse_policy
from apportion.adapters.policy.text import write_policy
from apportion.adapters.source import Source, read_chunks, source_name
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy

MOST_BYTES = 256 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")


def import_policy(sources: Sequence[Source]) -> Imported:
    """Reads objects from files, folders, or stdin for `-`. Raises InputError."""
    unique = [sources] if isinstance(sources, str | os.PathLike) else list(dict.fromkeys(sources))
    catalogue = Catalogue()
    for file in dict.fromkeys(each for source in unique for each in _files(source)):
        if Path(file).stem == "kustomization":  # It often has no `kind`.
            why = "kustomize is not run, so its patches are not applied; pipe in what it builds"
            catalogue.pass_over(Origin(source_name(file), "Kustomization"), None, why)
            continue
        with closing(read_chunks(file, MOST_BYTES)) as chunks:
            catalogue.read(chunks, source_name(file))
    return _convert(catalogue, ", ".join(map(source_name, unique)) or "<no file>")


def load_policy_or_objects(source: Source) -> tuple[Policy, Imported | None]:
    """Reads a policy, or imports one from a file or folder of objects. Raises InputError."""
    if _is_folder(source):
        imported = import_policy([source])
        return imported.policy, imported
    name, chunks = source_name(source), list(read_chunks(source, MOST_BYTES))
    if not _holds_objects(chunks, name):
        return parse_policy(b"".join(chunks).decode(errors="surrogateescape"), name), None
    catalogue = Catalogue()
    catalogue.read(chunks, name)
    imported = _convert(catalogue, name)
    return imported.policy, imported


def _holds_objects(chunks: list[bytes], name: str) -> bool:
    """Judged by the first document. If that is malformed, either reader will say so."""
    try:
        first = next(read_yaml(chunks, name, early="items"), None)
    except InputError:
        return b'"kind"' in chunks[0]  # Not all JSON is YAML.
    if first is None:
        return False
    if isinstance(first.value, Mapping):
        return "kind" in first.value or "apiVersion" in first.value
    return isinstance(first.value, list)


def _is_folder(source: Source) -> bool:
    return source not in ("-", "") and os.path.isdir(source)  # noqa: PTH112 (it never raises)


def _files(source: Source) -> Iterator[Source]:
    if not _is_folder(source):
        yield source
        return

    def refuse(error: OSError) -> None:
        raise InputError(str(error.filename), f"cannot be read: {error.strerror}")

    for folder, folders, files in os.walk(source, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield str(Path(folder, name))


def _convert(catalogue: Catalogue, name: str) -> Imported:
    if not catalogue.has_terms:
        fix = "give Kueue's or Volcano's queues, ResourceQuotas or PriorityClasses"
        raise InputError(name, "holds nothing to import", fix=fix)
    tenants, flavors = Tenants(), Flavors(catalogue.of("ResourceFlavor"))
    roots = read_forest(catalogue, tenants)
    set_amounts(roots, read_quotas(roots, flavors), flavors, tenants)
    read_admission(catalogue, roots, tenants)
    read_preemption(roots, tenants)
    read_flavor_order(roots, flavors, tenants)
    read_volcano(catalogue.of("Queue"), tenants)
    has_queues = bool(catalogue.of("ClusterQueue") or catalogue.of("Queue"))
    read_resource_quotas(catalogue.of("ResourceQuota"), tenants)
    across = any(terms.preempts_while_borrowing for terms in tenants.terms.values())
    policy = Policy(
        priority_scope="tenant" if has_queues and not across else "global",
        pools=flavors.pools,
        classes=read_classes(catalogue),
        tenants=tenants.in_tree_order(),
    )
    # Reading it back holds it to every limit of a policy file, such as its size and depth.
    checked = parse_policy(write_policy(policy), f"the policy imported from {name}")
    return Imported(checked, tuple(catalogue.findings()))
