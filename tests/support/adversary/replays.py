"""Whether a counterexample's file, run as `simulate` runs it, comes to a bad end of its kind."""

from apportion.adapters.workloads import parse_workload
from support.adversary.runs import Runner
from support.adversary.targets import evictions, wait_of
from support.adversary.watches import AtMost, MakesProgress, NeverEvicted, NoNewVictims


def replay_fault(case, result, expected):
    jobs = parse_workload(result.counterexample.workload).jobs
    # Jobs that make no progress never finish.
    passes = 100 * len(jobs) if result.property == "makes-progress" else 20_000

    def under(rules):
        return Runner().run(rules, jobs, None, passes=passes, quotas=False)

    def is_kept_waiting(tenant):
        """For ever, or until the work in its way has run its course."""
        ends = [a.end for j in record.jobs for a in j.attempts if a.reason != "reclaim"]
        own = (job for job in record.jobs if case.new.is_within(job.submission.tenant, tenant))
        return any(not job.attempts or job.attempts[0].start >= min(ends) for job in own)

    def longest_wait(record, tenant):
        own = (job for job in record.jobs if case.new.is_within(job.submission.tenant, tenant))
        return max((wait_of(j, record) if j.attempts else float("inf") for j in own), default=0)

    record, tenant = under(case.new), result.subject.partition("/")[0]
    match result.property:
        case "expect" if expected.never_evicted:
            is_bad = NeverEvicted(case, result, None, expected).watch(record)
        case "expect" if expected.at_most:
            is_bad = AtMost(case, result, None, expected).watch(record)
        case "expect" if expected.starts_within is not None:
            is_bad = longest_wait(record, expected.tenant) > expected.starts_within
        case "expect":
            is_bad = is_kept_waiting(expected.tenant)
        case "guarantee-reclaimable" | "no-access-lost":
            is_bad = is_kept_waiting(tenant)
        case "bounded-wait":
            is_bad = longest_wait(record, tenant) > 2 * case.new.policy.aging
        case "no-longer-wait":
            is_bad = longest_wait(record, tenant) > longest_wait(under(case.old), tenant)
        case "makes-progress":
            is_bad = MakesProgress(case, result, None).watch(record)
        case "no-new-victims":
            is_bad = any(map(evictions, NoNewVictims(case, result, None).jobs(record)))
        case "no-guarantee-lost":
            is_bad = any(map(evictions, record.jobs))
        case _:
            raise AssertionError(f"the adversary cannot judge a replay of {result.property}")
    return None if is_bad else "does not come to a bad end"
