"""The claims about what never happens. Most can be judged in every run, whatever its aim."""

from collections import Counter

from apportion.spec.model.amounts import CPU, SLOTS, split_pool
from apportion.spec.model.constraints import NODE_NAME
from apportion.spec.model.workload import Submission
from support.adversary.moves import ANY_TAINT, LONG, MEMORY, can_move, placement
from support.adversary.targets import Target, Trial, evictions, records_of, tenant_and_class
from support.build import GPU

_PASSES = 30


class _Watch(Target):
    """Its own jobs come first, and others then press on them."""

    tenant: str | None = None
    class_name: str | None = None

    def names(self):
        return self.rules.names_of(self.tenant)

    def own(self, dice):
        rules = self.rules
        kinds = [
            (name, written)
            for name in self.names()
            for written in rules.classes(name)
            if can_move(rules, name) and self.class_name in (None, rules.class_of(name, written))
        ]
        if not kinds:
            return None
        name, class_name = dice.choice(kinds)
        whole, opts_out = dice.chance(0.5), dice.chance(0.2)
        deadline = dice.pick(None, None, rules.policy.longest_deadline)
        return tuple(
            Submission(
                name=f"own-{node.name}",
                tenant=name,
                class_name=class_name,
                submit=0,
                duration=LONG,
                request={GPU: n if whole else 1} if (n := node.allocatable.get(GPU)) else {CPU: 1},
                constraints=placement({NODE_NAME: node.name}, [ANY_TAINT]),
                grace=0,
                preemptible=not opts_out,
                max_runtime=deadline,
            )
            for node in rules.cluster.nodes.values()
        )

    def traits(self, dice):
        """Work that is within a guarantee, or waits long enough to claim room."""
        return {
            "when": "after",
            "pause": 0,
            "shape": dice.pick("nodes", "nodes", "gpus", "hog"),
            "up_to": dice.pick("guarantee", "limit"),
            "launcher": None,
            "tolerant": True,
        }

    def run(self, rules, plan):
        until = 4 * self.rules.longest_time
        return self.runner.run(rules, plan.jobs(self.rules, until, 20), until, passes=_PASSES)

    def play(self, plan):
        record = self.run(self.rules, plan)
        return Trial(plan, record, self.margin(plan, record), self.watch(record))

    def margin(self, plan, record):
        """Its jobs ran, others had to wait for the room, and somebody was evicted."""
        ran = any(job.attempts for job in records_of(record, plan.own))
        waited = any(job.promises or job.state == "pending" for job in record.jobs)
        return ran * (0.05 + 0.05 * waited + 0.1 * any(map(evictions, record.jobs)))

    def jobs(self, record):
        """Those of exactly its tenant that are all of its class."""
        return [
            job
            for job in record.jobs
            if job.tenant == self.tenant
            and {role.class_name for role in job.submission.all_roles} == {self.class_name}
        ]


class _Expected(_Watch):
    def __init__(self, case, result, runner, expected):
        super().__init__(case, result, runner)
        self.tenant, self.class_name, self.expected = expected.tenant, expected.class_name, expected

    def names(self):
        return [name for name in self.rules.names if self.rules.is_within(name, self.tenant)]


class NeverEvicted(_Expected):
    def watch(self, record):
        for job in record.jobs:
            classes = (None, *(role.class_name for role in job.submission.all_roles))
            if job.submission.tenant in self.names() and self.class_name in classes:
                for attempt in evictions(job):
                    return _evicted(job, attempt)
        return None


class AtMost(_Expected):
    def own(self, dice):
        return ()

    def may_move(self, name):
        return name in self.names()

    def traits(self, dice):
        resource = split_pool(dice.choice(sorted(self.expected.at_most)))[0]
        shape = {GPU: "gpus", SLOTS: "crumbs"}.get(resource, "hog")
        traits = {"shape": shape, "gang": False, "up_to": dice.pick("limit", "nothing")}
        if resource in (CPU, MEMORY):
            traits["hogs"] = resource, 0, dice.pick(0.95, 0.2)
        return traits

    def run(self, rules, plan):
        until = 5 * rules.policy.tick
        return self.runner.run(rules, plan.jobs(rules, until, 0), until)

    def margin(self, plan, record):
        limits = self.expected.at_most.items()
        return max(self._peak(record, key) / (most + 1) for key, most in limits) / 4

    def watch(self, record):
        for key, most in self.expected.at_most.items():
            if (peak := self._peak(record, key)) > most:
                return f"{self.tenant} holds {peak} {key}"
        return None

    def _peak(self, record, key):
        resource, changes, names = split_pool(key)[0], Counter(), self.names()
        for job in (job for job in record.jobs if job.submission.tenant in names):
            tasks = [role for role in job.submission.all_roles for _ in range(role.tasks)]
            for attempt in job.attempts:
                for role, node in zip(tasks, attempt.nodes, strict=True):
                    if self.class_name in (None, role.class_name) and self.rules.counts(key, node):
                        amount = {**role.request, SLOTS: 1}.get(resource, 0)
                        changes[attempt.start] += amount
                        changes[attempt.end + (attempt.outcome == "running")] -= amount
        return max((sum(n for at, n in changes.items() if at <= t) for t in changes), default=0)


class _OfAClass(_Watch):
    def __init__(self, case, result, runner):
        super().__init__(case, result, runner)
        self.tenant, written = tenant_and_class(result.subject)
        self.class_name = self.rules.class_of(self.tenant, written)  # As a record has it.


class MakesProgress(_OfAClass):
    """Yielding never takes all of an attempt's work."""

    def watch(self, record):
        for job in self.jobs(record):
            for attempt in evictions(job):
                is_fatal = job.state == "failed" and attempt is job.attempts[-1]
                is_in_vain = is_fatal or attempt.lost == attempt.end - attempt.start
                if attempt.reason == "starvation" and is_in_vain:
                    return f"{_evicted(job, attempt)}, and nothing of that attempt is kept"
        return None

    def traits(self, dice):
        """Its own class can claim, and cannot evict it in any other way."""
        traits = super().traits(dice) | {"shape": "nodes", "up_to": "limit", "budget": None}
        return traits | ({"class_name": self.class_name} if dice.chance(0.7) else {})


class NoNewVictims(_OfAClass):
    """An eviction breaks it if, by a generous reading of rule 5, the old policy allowed none."""

    weight = 0.15

    def watch(self, record):
        for job in self.jobs(record):
            for attempt in evictions(job):
                by = next(j for j in record.jobs if j.submission.name == attempt.evicted_for)
                if why := self._was_safe(job.submission, attempt, by.submission):
                    return f"{_evicted(job, attempt)}, though under the old policy {why}"
        return None

    def _was_safe(self, victim, attempt, evictor):
        old, default = self.case.old, self.rules.class_of(victim.tenant, "")
        # The record no longer says whether it named its tenant's default class.
        written = {victim.class_name, *[""] * (victim.class_name == default)}
        classes = {old.class_of(victim.tenant, w) for w in written if old.may_use(victim.tenant, w)}
        whys = [self._protection(victim, each, attempt, evictor) for each in sorted(classes)]
        return whys[0] if whys and all(whys) else None

    def _protection(self, victim, class_name, attempt, evictor):
        old = self.case.old
        terms, policy = old.terms(class_name), old.policy
        if not terms.preemptible or (terms.opt_out and not victim.preemptible):
            return "it was not preemptible"
        if attempt.end - attempt.start < terms.min_runtime:
            return "it was within its min_runtime"
        own, other = old.tenant(victim.tenant), old.tenant(evictor.tenant)
        reclaimers = old.tree.named.values() if attempt.reason == "reclaim" else [other]
        could = (
            terms.yields and policy.ages_after is not None,
            any(own is not each and _may_reclaim(each) for each in reclaimers),
            own is not other and policy.evict_for_share and other.terms.reclaims != "never",
            any(self._outranked(class_name, own, evictor.tenant, r) for r in evictor.all_roles),
        )
        return None if any(could) else "that job had no right to"

    def _outranked(self, class_name, own, name, role):
        old = self.case.old
        other, priority = old.tenant(name), old.priority(class_name)
        if own is other and own.terms.preempts_own == "never":
            return False
        if own is not other and old.policy.priority_scope == "tenant":
            return False
        takes_equals = own is other and own.terms.preempts_own == "lower_or_newer"
        is_default = role.class_name == self.rules.class_of(name, "")
        return any(
            old.may_use(name, written)
            and old.preempts(by := old.class_of(name, written))
            and old.priority(by) + takes_equals > priority
            for written in {role.class_name, *[""] * is_default}
        )


class KeepsGuarantee(_Watch):
    """A job that the old guarantee held goes for no tenant outside it."""

    def __init__(self, case, result, runner):
        super().__init__(case, result, runner)
        self.tenant, self._old = result.subject, case.old

    def may_move(self, name):
        heirs = {self.rules.tenant(each).name for each in self._old.names_of(self.tenant)}
        is_inside = any(self.rules.is_within(name, heir) for heir in heirs)
        return not is_inside and not self._old.is_within(name, self.tenant)

    def own(self, dice):
        old = self._old
        owed = {k: n for k, n in old.tree.named[self.tenant].guarantee.items() if GPU in k and n}
        kinds = [
            (name, written)
            for name in old.names_of(self.tenant)
            for written in old.classes(name)
            if written in self.rules.classes(name)
        ]
        if not (owed and kinds):
            return None
        (name, class_name), key = dice.choice(kinds), dice.choice(sorted(owed))
        job = Submission(
            name="own",
            tenant=name,
            class_name=class_name,
            submit=0,
            duration=LONG,
            tasks=min(owed.values()),
            request={GPU: 1},
            constraints=placement(old.labels(key), [ANY_TAINT]),
        )
        return (job,)

    def play(self, plan):
        record = self.run(self.rules, plan)
        if told := self._taken(plan, record):
            before = self.run(self._old, plan)
            if records_of(before, plan.own)[0].attempts and not self._taken(plan, before):
                return Trial(plan, record, 1, f"{told}, and under the old policy it is not")
        return Trial(plan, record, self.margin(plan, record))

    def _taken(self, plan, record):
        (job,) = records_of(record, plan.own)
        return next((_evicted(job, a) for a in evictions(job) if a.reason != "starvation"), None)


class BehindAPromise(_Watch):
    """No promise holds room for longer than the bound before it is due."""

    weight = 0

    def watch(self, record):
        for job in record.jobs:
            for promise in job.promises:
                if promise.start_by - promise.made > self.result.bound:
                    name = job.submission.name
                    return f"at {promise.made}s, {name} is promised a start by {promise.start_by}s"
        return None


def _may_reclaim(tenant):
    is_owed = any(any(vertex.guarantee.values()) for vertex in tenant.path)
    return is_owed and tenant.terms.reclaims != "never"


def _evicted(job, attempt):
    name, ran = job.submission.name, attempt.end - attempt.start
    return f"{name} is evicted after {ran}s for {attempt.evicted_for} ({attempt.reason})"
