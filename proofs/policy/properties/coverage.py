"""The words of a proved amount, which say for which jobs it holds."""

from collections.abc import Iterator, Sequence

from apportion.core.explain.start_times import rounded_up
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.properties.admission import provisos
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.units import show_amount, show_amounts, show_names, show_quantity
from apportion.spec.output.verification import Coverage


def describe_coverage(model: PolicyModel, vertex: Tenant, covers: Sequence[Coverage]) -> str:
    usual = {w.task.class_name for w in model.probes[vertex] if w.priority < SYSTEM_CRITICAL}
    parts = (", ".join(_conditions(each, usual)) for each in covers)
    sentence = f"{vertex.name} can always get {'; and '.join(parts) or 'nothing'}"
    return "; ".join([sentence, *_caveats(model, vertex, covers)])


def _conditions(cover: Coverage, usual: set[str]) -> Iterator[str]:
    size, amount = show_quantity(cover.key, cover.task_size), show_amount(cover.key, cover.amount)
    if cover.task_size > 1:
        yield f"{amount} in equal tasks of up to {size}"
    elif is_device(split_pool(cover.key)[0]):
        yield f"{amount} in tasks of 1"
    else:
        yield f"{amount} in tasks that fit the gaps between others' work"
    if cover.beside:
        yield f"with up to {show_amounts(cover.beside)} for each device"
    if cover.most_tasks is not None:
        yield f"{cover.most_tasks} tasks at most"
    if not cover.gangs:
        yield "not as a gang"
    if not cover.classes:
        yield "by several classes or tenants together"
    elif not usual.issubset(cover.classes):
        yield f"in the class {' or '.join(name or '(none)' for name in cover.classes)}"
    if cover.tolerates:
        yield f"if they tolerate {show_names(cover.tolerates)}"


def _caveats(model: PolicyModel, vertex: Tenant, covers: Sequence[Coverage]) -> Iterator[str]:
    if any(is_device(split_pool(each.key)[0]) and not each.beside for each in covers):
        yield "other work can leave such a device without CPU or memory"
    if vertex.children:
        yield "what the tenants below it hold or keep private counts"
    others = (work for work in model.forms(*model.works) if vertex not in work.tenant.path)
    kept = [model.policy.reclaim_delay, *map(model.protected_for, others)]
    if (longest := max(kept)) > Policy().reclaim_delay:
        yield f"a borrower can first keep its room for {rounded_up(longest)}"
    yield from provisos(model, vertex)
