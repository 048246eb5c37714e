"""From files, folders or stdin to a policy."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from apportion.adapters.importing.catalogue import KAI_QUEUE, NOT_BUILT, Catalogue
from apportion.adapters.importing.classes import read_classes, read_default_class
from apportion.adapters.importing.cursor import Origin
from apportion.adapters.importing.findings import Imported
from apportion.adapters.importing.gaps import find_gaps
from apportion.adapters.importing.kai import read_kai
from apportion.adapters.importing.kueue.convert import read_kueue
from apportion.adapters.importing.resource_quotas import read_resource_quotas
from apportion.adapters.importing.tenants import Tenants
from apportion.adapters.importing.volcano.queues import read_volcano
from apportion.adapters.policy.load import parse_policy
from apportion.adapters.policy.text import write_policy
from apportion.adapters.source import Source, read_chunks, source_name
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy
from apportion.spec.output.claims import OF_AMOUNTS, OF_VICTIMS, OF_WAITS, Gap

MOST_BYTES = 256 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")
_THROUGH_QUEUES = (
    "All work on the queues' nodes goes through the queues, which are all among the files. Kueue,"
    " Volcano and KAI take no room back from other pods."
)


def import_policy(sources: Sequence[Source]) -> Imported:
    """Reads objects from files, folders, or stdin for `-`. Raises InputError."""
    unique = [sources] if isinstance(sources, str | os.PathLike) else list(dict.fromkeys(sources))
    catalogue = Catalogue()
    for file in dict.fromkeys(each for source in unique for each in _files(source)):
        if Path(file).stem == "kustomization":  # It often has no `kind`.
            catalogue.pass_over(Origin(source_name(file), "Kustomization"), None, *NOT_BUILT)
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
        fix = "give Kueue's, Volcano's or KAI's queues, ResourceQuotas or PriorityClasses"
        raise InputError(name, "holds nothing to import", fix=fix)
    tenants, classes = Tenants(), read_classes(catalogue)
    kueue = read_kueue(catalogue, tenants)
    volcano = read_volcano(catalogue, tenants)
    kai = read_kai(catalogue.of(KAI_QUEUE), tenants, classes)
    present = [each for each in (kueue, volcano, kai) if each.scheduler]
    read_resource_quotas(catalogue.of("ResourceQuota"), tenants)
    if default := read_default_class(catalogue):
        for tenant, terms in tenants.terms.items():
            if terms.parent is None and terms.default_class is None:
                tenants.set(tenant, default_class=default)
    across = any(terms.preempts_while_borrowing for terms in tenants.terms.values())
    policy = Policy(
        aging="never" if present else None,  # None of them holds room for a job that waits.
        evict_for_share=any(each.evict_for_share for each in present),
        priority_scope="tenant" if present and not across else "global",
        pools=kueue.pools,
        classes=dict(sorted(classes.items(), key=lambda it: (-(it[1].priority or 0), it[0]))),
        tenants=tenants.in_tree_order(),
        assume_tolerated=kueue.assume_tolerated,
    )
    # Reading it back holds it to every limit of a policy file, such as its size and depth.
    checked = parse_policy(write_policy(policy), f"the policy imported from {name}")
    gaps = find_gaps(catalogue.doubts(), checked.tenants)
    assumes = [sentence for each in present for sentence in each.assumes]
    return Imported(
        checked,
        tuple(catalogue.findings()),
        gaps=(*gaps, *_gaps_of([each.scheduler or "" for each in present])),
        assumes=(_THROUGH_QUEUES, *assumes) if present else (),
        only_with={gap: tests for gap, tests in gaps.items() if tests},
    )


def _gaps_of(schedulers: list[str]) -> Iterator[Gap]:
    """Those that no one field is the cause of."""
    for each in schedulers:
        cause = f"{each} holds no room for a job that waits, and bounds no victim's grace"
        yield Gap(cause=cause, claims=OF_WAITS)
    if len(schedulers) > 1:
        yield Gap(
            cause=f"{' and '.join(schedulers)} each keep their own accounts, and are one tree here",
            fix="verify each one's queues apart, on its own nodes",
            claims=OF_AMOUNTS | OF_VICTIMS,
        )
