"""Faults that let jobs evict each other for ever. Each takes pytest's `monkeypatch`."""

from msgspec.structs import replace

from apportion.core.state import index
from apportion.core.state.quota.shares import Shares
from apportion.core.state.quota.standing import Guarantees
from apportion.spec.rules import capacity, preemption


def an_expired_loan_turns_a_nominee_away(patch):
    patch.setattr(capacity, "ceiling_for_nominees", lambda ceiling, *_: ceiling)


def standing_ignores_shares(patch):
    patch.setattr(preemption, "stands_as_high", lambda job, other: job.standing >= other.standing)


def every_waiting_job_fits_its_share(patch):
    patch.setattr(Shares, "would_hold", lambda *_: True)


def an_extra_member_stands_alone(patch):
    def form_gang(*arguments):
        gang, jobs = jobs_of_gang(*arguments)
        for job in jobs:
            job.core = None
        return gang, jobs

    jobs_of_gang = index.form_gang
    patch.setattr(index, "form_gang", form_gang)
    patch.setattr(Guarantees, "passed_over_core", lambda *_: False)


def _by_age(patch, age):
    real = preemption.may_preempt_own
    patch.setattr(preemption, "may_preempt_own", lambda job, victim: real(*age(job, victim)))


def the_newer_evicts_the_older(patch):
    _by_age(
        patch, lambda job, it: (replace(job, created=it.created), replace(it, created=job.created))
    )


def any_equal_counts_as_newer(patch):
    _by_age(patch, lambda job, victim: (job, replace(victim, created=job.created + 1)))


RANK_LOWERING = (
    standing_ignores_shares,
    every_waiting_job_fits_its_share,
    the_newer_evicts_the_older,
    any_equal_counts_as_newer,
)
