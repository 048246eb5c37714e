"""Judges the rules over time from the events alone, with its own logs and its own arithmetic."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from apportion.proofs.machines.checks.facts import AttemptEnd
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.subject import require
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import Event, EvictionReason
from apportion.spec.model.policy import Policy, Rate

_Log = tuple[str, str]  # A key of the policy, and the tenant that has it; "" for the cluster.
_RETRY_RATES = ("restart_rate", "retry_budget")


def _rate(policy: Policy, log: _Log) -> Rate | None:
    key, tenant = log
    return getattr(policy.tenants.get(tenant) if tenant else policy, key, None)


class Timekeeper:
    """It is shown each event before the picture is."""

    def __init__(self, picture: Picture, reached: Counter[str]) -> None:
        self._picture, self._reached = picture, reached
        self._logs: dict[_Log, list[int]] = defaultdict(list)
        self._submitted: dict[_Log, list[int]] = defaultdict(list)  # Never cleared.
        self._now = 0

    def judge(self, event: Event) -> None:
        tasks = self._picture.tasks
        if event.at < self._now:  # A window is only kept by clocks that go forward.
            self._logs.clear()
        self._now = event.at
        match event:
            case kinds.Submitted():
                self._judge_submission(event.task)
            case kinds.Placed():
                self._judge_rest(tasks[event.task])
            case kinds.Promised(cause=None):
                for name in event.nodes:
                    self._judge_rest(tasks[name])
            case kinds.Evicted():
                exempt = event.reason is EvictionReason.STARVATION
                self._log("eviction_budget", tasks[event.task], event.at, exempt=exempt)
            case kinds.Released() | kinds.LeaseExpired() | kinds.Finished(succeeded=False):
                self._judge_sequel(tasks[event.task], event)
            case kinds.Borrowed() | kinds.Covered():
                task, borrows = tasks[event.task], isinstance(event, kinds.Borrowed)
                self._reached["loan covered"] += not borrows
                require(task.node and task.borrows != borrows, "loans-alternate", event)
            case kinds.PolicyChanged():
                for log in list(self._logs):
                    if _rate(event.policy, log) != _rate(self._picture.policy, log):
                        del self._logs[log]

    def forget(self) -> None:
        """An eviction that was logged has not happened."""
        self._logs.clear()

    def _rates(self, key: str, task: Task) -> list[tuple[_Log, Rate]]:
        logs = [(key, tenant) for tenant in ("", *self._picture.path(task))]
        return [(log, rate) for log in logs if (rate := _rate(self._picture.policy, log))]

    def _log(self, key: str, task: Task, at: int, *, exempt: bool = False) -> None:
        for log, rate in self._rates(key, task):
            (times := self._logs[log]).append(at)
            begins = (begin for begin in times if begin <= at < begin + rate.per)
            most = max(sum(begin <= t < begin + rate.per for t in times) for begin in begins)
            self._reached[f"{key} {'passed by right' if most > rate.count else 'spent'}"] += (
                most >= rate.count
            )
            require(exempt or most <= rate.count, "rate-never-exceeded", log, times, task.name)

    def judge_refusal(self, task: Task, reason: str, now: int) -> None:
        """Backpressure must have its cause."""
        rates = self._rates("submit_rate", task)
        fast = any(
            sum(t > now - r.per for t in self._submitted[log]) >= r.count for log, r in rates
        )
        cause = self._is_queue_full(task) if reason == "max_pending" else fast
        require(
            reason == "unfit" or (cause and not self._is_reserved(task)),
            "refusal-has-a-cause",
            reason,
            task,
        )

    def _judge_submission(self, task: Task) -> None:
        if task.gang not in self._picture.gangs:
            reserved, full = self._is_reserved(task), self._is_queue_full(task)
            self._log("submit_rate", task, self._now, exempt=reserved)
            for log, _ in self._rates("submit_rate", task):
                self._submitted[log].append(self._now)
            self._reached["reserved place in a full queue"] += full
            require(reserved or not full, "queue-is-bounded", task.name)

    def _waiting(self) -> Iterable[Task]:
        return {t.gang or t.name: t for t in self._picture.tasks.values() if not t.node}.values()

    def _is_reserved(self, task: Task) -> bool:
        picture, kind = self._picture, (self._picture.class_of(task), self._picture.tenant(task))
        equals = sum((picture.class_of(t), picture.tenant(t)) == kind for t in self._waiting())
        return equals < picture.terms(task).reserved_pending and picture.may_use_class(task)

    def _is_queue_full(self, task: Task) -> bool:
        picture = self._picture
        counts = Counter(tenant for other in self._waiting() for tenant in picture.path(other))
        limits = ((name, picture.policy.tenants[name].max_pending) for name in picture.path(task))
        return any(most is not None and counts[name] >= most for name, most in limits)

    def _judge_rest(self, task: Task) -> None:
        picture = self._picture
        terms, aging = picture.terms(task), picture.admitting(task).ages_after
        self._reached["start on kept terms"] += terms != picture.policy.classes.get(
            picture.class_of(task), terms
        )
        if picture.promised_as(task.name) or task.since is None:
            return
        if task.retry_at is not None:
            self._reached["start after a retry delay"] += bool(task.retry_delay)
            require(self._now >= task.retry_at, "delay-is-served", self._now, task)
        if task.evicted and terms.cooldown:
            rest = min(terms.cooldown, aging) if terms.claims and aging else terms.cooldown
            self._reached["start after a cooldown"] += 1
            require(self._now >= task.since + rest, "cooldown-is-served", self._now, task)

    def _judge_sequel(self, task: Task, event: AttemptEnd) -> None:
        """The table of docs/over-time.md."""
        picture, terms = self._picture, self._picture.terms(task)
        if task.name in picture.cancelled or task.name in picture.overdue:
            require(event.sequel is None, "attempts-are-bounded", event)
            return
        again = picture.runs_again(event)
        if not (terms.repeatable and task.repeatable):
            self._reached["unrepeatable job cut short"] += 1
            require(not again, "never-rerun", event)
        elif task.evicted:
            require(event.sequel is None, "eviction-spends-no-retry", event)
        elif terms.retries is None:
            require(again != isinstance(event, kinds.Finished), "attempts-are-bounded", event)
        else:
            self._reached["retries spent"] += not again
            counted = not again or isinstance(event.sequel, kinds.Retry)
            within = again == (task.retried < terms.retries)
            require(counted and within, "attempts-are-bounded", task.retried, event)
        if isinstance(event.sequel, kinds.Retry):
            self._judge_delay(task, event.sequel)

    def _judge_delay(self, task: Task, retry: kinds.Retry) -> None:
        terms, rest = self._picture.terms(task), retry.at - self._now
        delay = min(max(2 * task.retry_delay, terms.retry_delay), terms.max_retry_delay)
        require(retry.delay == delay, "delays-end", f"{delay} is due", retry)
        if not retry.counts:
            mates = (t for t in self._picture.tasks.values() if task.gang and t.gang == task.gang)
            self._reached["gang comes back as one"] += 1
            require(any(mate.retry_at == retry.at for mate in mates), "delays-end", retry)
            return
        paced = any(self._rates(key, task) for key in _RETRY_RATES)
        require(delay <= 2 * rest and (paced or rest <= delay), "delays-end", self._now, retry)
        self._reached["retry put off by a rate"] += rest > delay
        for key in _RETRY_RATES if not delay else ():  # Else jitter hides when the delay began.
            self._log(key, task, retry.at)
