"""`running-work-within-limits`: what runs now that the new policy would not admit."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

from apportion.core.state.nodes import NOWHERE, contains
from apportion.core.state.quota.accounts import CLASS, HEADROOM, TENANT
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.proofs.policy.findings import Property, Question
from apportion.proofs.policy.model.policy_model import show_class
from apportion.spec.model.amounts import split_pool
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import (
    show_amount,
    show_count,
    show_duration,
    show_names,
    show_quantity,
)
from apportion.spec.output.vocabulary import Vocabulary
from apportion.spec.rules import capacity


class _Fault(NamedTuple):
    subject: str
    about: tuple[Hashable, ...]  # Any of these is the same in both policies, for the same fault.
    size: int
    message: str
    fix: str


def running_work(old: State, new: State, words: Vocabulary) -> Iterator[Question]:
    """What the old policy would not have admitted either counts only if it gets worse."""
    faults: dict[str, list[_Fault]] = defaultdict(list)
    before = {about: fault.size for fault in _faults(old) for about in fault.about}
    for fault in _faults(new):
        if fault.size > max(before.get(about, 0) for about in fault.about):
            faults[fault.subject].append(fault)
    for subject, found in faults.items():
        message, fix = "; ".join(f.message for f in found), "; ".join(f.fix for f in found)
        yield (
            Property(Claim.RUNNING_WORK, subject),
            partial(Property.refuted, message=message, fix=fix),
        )
    if not faults:
        pods = show_count(sum(not work.system for work in new.staying), f"running {words.task}")
        message = f"the change puts none of the {pods} outside a limit"
        yield Property(Claim.RUNNING_WORK, "cluster"), partial(Property.proved, message=message)


def _faults(state: State) -> Iterator[_Fault]:
    accounts = state.plain_accounts
    for account, held in accounts.held_by(state.staying).items():
        (kind, owner, key), ceiling = account, accounts.ceiling(account)
        if kind in (TENANT, CLASS, HEADROOM) and not capacity.may_post(0, held, ceiling):
            who = f"work outside {owner}" if kind == HEADROOM else owner
            message = (
                f"{who} holds {show_amount(key, held)}, but may hold {show_quantity(key, ceiling)}"
            )
            fix = f"allow {show_amount(key, held)}; as it is, nothing is evicted and no more starts"
            subject = "cluster" if kind == HEADROOM else owner.rpartition(" in ")[2]
            tasks = frozenset(w.name for w in state.staying if account in accounts.holdings(w))
            about = account, (kind, split_pool(key)[0], tasks)  # Its tenant may be renamed.
            yield _Fault(subject, about, held - ceiling, message, fix)
    for key in state.guarantees.keys:
        guarantees, root = state.guarantees, state.tenants.root
        held, room = guarantees.permanent(root, key), guarantees.unpromised(root, key)
        if not capacity.may_post(0, held, room):
            message = (
                f"work that cannot be taken back holds {show_amount(key, held - room)} "
                "that is guaranteed to others"
            )
            fix = "make that work preemptible, or guarantee it to its own tenant"
            yield _Fault("cluster", (("permanent", key),), held - room, message, fix)
    misfits: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for work in state.staying:
        for cause, fix in _misfits(state, work):
            misfits[work.tenant.name, cause, fix].append(work.name)
    for (tenant, cause, fix), names in misfits.items():
        same = (tenant, cause), (fix, frozenset(names))
        yield _Fault(tenant, same, len(names), f"{show_names(names)}: {cause}", fix)


def _misfits(state: State, work: Work) -> Iterator[tuple[str, str]]:
    what = show_class(work)
    if work.forbidder:
        yield (
            f"{work.forbidder.name} may not run work of {what}",
            "add it to the tenant's `classes`",
        )
    if work.node != NOWHERE and contains(state.barred(work), work.node):
        cause = f"endless work of {what} runs in the `bounded_pool`"
        yield cause, "let that class end or yield, or move the work"
    most = work.terms.max_runtime
    if most is not None and not work.system and work.runtime(state.now) >= most:
        cause = f"past the `max_runtime` of {what}, {show_duration(most)}, so stopped at once"
        yield cause, "raise that `max_runtime` until the work has ended"
