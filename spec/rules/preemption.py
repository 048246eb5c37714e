"""The rules of standing, gangs and victims: who may evict whom."""

from msgspec import Struct

from apportion.spec.model.events import EvictionReason


def may_disrupt(spent: int, allowed: int) -> bool:
    return spent <= allowed


def is_whole(members: int, min_member: int) -> bool:
    """A gang runs with enough members or with none."""
    return members == 0 or members >= min_member


def seat_order(preemptible: bool, priority: int, created: int) -> tuple[bool, int, int]:
    """The order in which running jobs take up a guarantee."""
    return preemptible, -priority, created


def fits_guarantee(taken: int, amount: int, guarantee: int) -> bool:
    return taken + amount <= guarantee


def is_guaranteed(standing: int, common_depth: int) -> bool:
    """Towards another tenant, a job is guaranteed if it is held below their common ancestor."""
    return standing > common_depth


def is_evictable(preemptible: bool, runtime: int, min_runtime: int) -> bool:
    return preemptible and runtime >= min_runtime


class Challenger(Struct, frozen=True):
    priority: int
    standing: int
    preempts: bool


class Incumbent(Struct, frozen=True):
    priority: int
    standing: int
    holds_listed: bool  # It holds some resource that the challenger's guarantee lists.


class Kinship(Struct, frozen=True):
    same_tenant: bool
    common_depth: int
    priority_is_global: bool


def may_reclaim(job: Challenger, victim: Incumbent, kin: Kinship) -> bool:
    return (
        not kin.same_tenant
        and is_guaranteed(job.standing, kin.common_depth)
        and not is_guaranteed(victim.standing, kin.common_depth)
        and victim.holds_listed
    )


def may_preempt(job: Challenger, victim: Incumbent, kin: Kinship) -> bool:
    if not job.preempts or victim.priority >= job.priority or victim.standing > job.standing:
        return False
    if kin.same_tenant:
        return True
    return kin.priority_is_global and not is_guaranteed(victim.standing, kin.common_depth)


def eviction_reason(job: Challenger, victim: Incumbent, kin: Kinship) -> EvictionReason | None:
    """The first right by which a job may evict an evictable victim, if it has one."""
    if may_reclaim(job, victim, kin):
        return EvictionReason.RECLAIM
    if may_preempt(job, victim, kin):
        return EvictionReason.PRIORITY
    return None
