"""The rules of standing, gangs and victims: who may evict whom."""

from msgspec import Struct

from apportion.spec.model.events import EvictionReason

_USUAL_GRACE = 30


def may_disrupt(spent: int, allowed: int) -> bool:
    return spent <= allowed


def is_whole(members: int, min_member: int) -> bool:
    """A gang runs with enough members or with none."""
    return members == 0 or members >= min_member


def has_role(members: int, least: int) -> bool:
    """A gang that runs at all has enough of each role."""
    return members >= least


def spare_members(members: int, least: int) -> int:
    """How many of a gang, or of one of its roles, may go while the gang lives on."""
    return max(0, members - least)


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


def is_system(in_system_namespace: bool, owned: bool, takes_device: bool) -> bool:
    """Of a DaemonSet's pod or one of a system class, which anybody can write."""
    return in_system_namespace or not (owned or takes_device)


def is_shielded(class_preemptible: bool, opts_out: bool, class_lets: bool, allowed: bool) -> bool:
    """Only a class that its tenant may use protects a task wherever it runs."""
    return allowed and (not class_preemptible or (opts_out and class_lets))


def is_spared(opts_out: bool, standing: int, own_depth: int) -> bool:
    """A job's own mark protects it only while a guarantee that is its tenant's alone holds it."""
    return opts_out and standing == own_depth


def overrides_budget(reclaims: bool, now: int, since: int, reclaim_delay: int) -> bool:
    """A borrower's disruption budget only delays the job whose guarantee it borrows."""
    return reclaims and now >= since + reclaim_delay


def capped_grace(grace: int, reclaim_delay: int) -> int:
    """Nor does a task's grace hold up that job for longer, whatever stops the task."""
    return min(grace, max(reclaim_delay, _USUAL_GRACE))


def brought(guarantee: int, unit: int) -> int:
    """The CPU or memory that guaranteed devices bring: less than would strand one more."""
    return guarantee * unit + unit - 1


class Powers(Struct, frozen=True):
    """What a tenant's jobs may evict. By default, all that the rules allow but newer equals."""

    reclaims: bool = True
    reclaims_any: bool = True  # Or only lower priorities.
    preempts_own: bool = True
    preempts_newer: bool = False
    preempts_while_borrowing: bool = True
    is_capped: bool = False
    max_victim_priority: int = 0


class Challenger(Struct, frozen=True):
    priority: int
    standing: int
    preempts: bool
    powers: Powers = Powers()
    created: int = 0
    in_share: bool = True  # Every job is, without `evict_for_share`.


class Incumbent(Struct, frozen=True):
    priority: int
    standing: int
    holds_listed: bool  # It holds, or strands, something that the challenger's guarantee lists.
    created: int = 0
    in_share: bool = True
    holds_owed: bool = False  # It holds something of which the challenger's tenant lacks its share.


class Kinship(Struct, frozen=True):
    same_tenant: bool
    common_depth: int
    priority_is_global: bool


def stands_as_high(job: Challenger, victim: Incumbent) -> bool:
    """Of two jobs of one standing, the one within its tenant's fair share stands higher."""
    if job.standing == victim.standing:
        return job.in_share or not victim.in_share
    return job.standing > victim.standing


def may_take_back(job: Challenger, victim: Incumbent) -> bool:
    return job.powers.reclaims and (job.powers.reclaims_any or victim.priority < job.priority)


def may_preempt_own(job: Challenger, victim: Incumbent) -> bool:
    if not job.preempts or not job.powers.preempts_own:
        return False
    if victim.priority == job.priority:
        return job.powers.preempts_newer and victim.created > job.created
    return victim.priority < job.priority


def may_preempt_borrower(job: Challenger, victim: Incumbent, kin: Kinship) -> bool:
    if not (job.preempts and kin.priority_is_global and victim.priority < job.priority):
        return False
    if is_guaranteed(job.standing, kin.common_depth):
        return job.powers.reclaims
    is_above_cap = job.powers.is_capped and victim.priority > job.powers.max_victim_priority
    return job.powers.preempts_while_borrowing and not is_above_cap


def eviction_reason(job: Challenger, victim: Incumbent, kin: Kinship) -> EvictionReason | None:
    """The first right by which a job may evict an evictable victim, if it has one."""
    if not stands_as_high(job, victim):
        return None
    if kin.same_tenant:
        return EvictionReason.PRIORITY if may_preempt_own(job, victim) else None
    if is_guaranteed(victim.standing, kin.common_depth):
        return None
    if victim.holds_listed and is_guaranteed(job.standing, kin.common_depth):
        return EvictionReason.RECLAIM if may_take_back(job, victim) else None
    if may_preempt_borrower(job, victim, kin):
        return EvictionReason.PRIORITY
    if victim.holds_owed and job.in_share and not victim.in_share and may_take_back(job, victim):
        return EvictionReason.FAIR_SHARE
    return None
