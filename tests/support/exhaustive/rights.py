"""Rule 5 for the exhaustive search: by what right, if any, a job may evict a running pod."""

from support.exhaustive.guarantees import load, sizes
from support.exhaustive.order import waiting_jobs
from support.exhaustive.shares import fits_share, share_load
from support.exhaustive.standing import (
    age_of,
    is_guaranteed_towards,
    is_spared,
    running_core,
    stands_behind_core,
    within_shares,
)


def eviction_reason(scenario, running_guarantors, job, guarantor, victim):
    """Why a job that `guarantor` holds may evict a running pod, or None if it may not."""
    theirs = next(pods for pods in running_guarantors if victim in pods)
    holder, in_share = running_guarantors[theirs], theirs in within_shares(scenario)
    if not victim.rights.preemptible or victim.age < victim.rights.min_runtime:
        return None
    if is_spared(scenario, theirs, holder):
        return None
    fits = _would_fit_share(scenario, running_guarantors, job, guarantor)
    if (len(scenario.lineage(holder)), in_share) > (len(scenario.lineage(guarantor)), fits):
        return None
    preempts, is_lower = job.pods[0].rights.preempts, victim.rights.priority < job.priority
    if victim.tenant == job.tenant:
        allowed = _term(scenario, job, "preempts_own") != "never"
        return "priority" if preempts and allowed and _is_junior(scenario, theirs, job) else None
    if is_guaranteed_towards(scenario, holder, job.tenant):
        return None
    reclaims = _term(scenario, job, "reclaims")
    takes_back = reclaims != "never" and (reclaims != "lower" or is_lower)
    if is_guaranteed_towards(scenario, guarantor, victim.tenant):
        core = running_core(scenario, victim) or theirs
        whole = [p for pods in running_guarantors for p in pods if p.gang == victim.gang]
        holders = whole if len(core) > 1 else theirs
        if sizes(scenario, guarantor).keys() & load(scenario, holders).keys():
            return "reclaim" if takes_back else None
        allowed = reclaims != "never"
    else:
        cap = _term(scenario, job, "max_victim_priority") or victim.rights.priority
        allowed = _term(scenario, job, "preempts_while_borrowing") is not False
        allowed = allowed and victim.rights.priority <= cap
    if preempts and is_lower and allowed and scenario.priority_scope == "global":
        return "priority"
    contested = share_load(scenario, theirs).keys() & share_load(scenario, job.pods).keys()
    is_owed = fits and not in_share and job in _owed(scenario, running_guarantors)
    return "fair_share" if contested and is_owed and takes_back else None


def _term(scenario, job, key):
    stated = (getattr(scenario.tenant(each), key) for each in scenario.lineage(job.tenant))
    return next((value for value in stated if value is not None), None)


def _is_junior(scenario, running, job):
    if running[0].rights.priority != job.priority:
        return running[0].rights.priority < job.priority
    by_age = _term(scenario, job, "preempts_own") == "lower_or_newer"
    return by_age and age_of(scenario, running) < job.age


def _would_fit_share(scenario, running_guarantors, job, guarantor):
    """Beside the jobs that would keep their part of the share once it ran."""
    ahead = [
        other
        for other in within_shares(scenario)
        if len(scenario.lineage(running_guarantors[other])) > len(scenario.lineage(guarantor))
        or not other[0].rights.preemptible
        or not _is_junior(scenario, other, job)
    ]
    if guarantor == job.tenant:
        return True
    if job.follows and stands_behind_core(scenario, job.pods[0]):
        return all(fits_share(scenario, each.pods, ahead) for each in (job, job.follows))
    core = running_core(scenario, job.pods[0])
    if core and running_guarantors[core] == guarantor and core not in within_shares(scenario):
        return False
    return fits_share(scenario, job.pods, ahead)


def _owed(scenario, running):
    """The waiting jobs that fit their shares beside all that runs, the most urgent first."""
    owed = []
    for job in sorted(waiting_jobs(scenario), key=lambda job: (-job.priority, job.seniority)):
        owed += [job] * fits_share(scenario, job.pods, [*running, *(each.pods for each in owed)])
    return owed
