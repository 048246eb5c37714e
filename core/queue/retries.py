"""What becomes of a task whose attempt has ended without success."""

from hashlib import blake2b

from apportion.core.state.quota.history import retry_rates, retry_slot
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.events import GiveUp, Retry
from apportion.spec.output.units import show_count
from apportion.spec.rules import rates

_UNREPEATABLE = GiveUp("it is not safe to repeat")


def after_eviction(work: Work) -> GiveUp | None:
    again = rates.may_retry(work.repeatable, True, work.task.retried, work.terms.retries or 0)
    return None if again else _UNREPEATABLE


def after_mishap(state: State, work: Work, *, failed: bool) -> Retry | GiveUp | None:
    """For an attempt that failed or was lost. The state holds at least the task's gang.

    None is the default: a failure is final, and lost work waits again at once.
    """
    task, terms = work.task, work.terms
    if terms.retries is None and failed:
        return None
    retries = task.retried + 1 if terms.retries is None else terms.retries
    if not rates.may_retry(work.repeatable, False, task.retried, retries):
        spent = GiveUp(f"it has had the {show_count(retries + 1, 'attempt')} that `retries` allows")
        return spent if work.repeatable else _UNREPEATABLE
    paces = list(retry_rates(work.tenant, state.policy))
    if terms.retries is None and not terms.retry_delay and not paces:
        return None
    delay = rates.next_delay(task.retry_delay, terms.retry_delay, terms.max_retry_delay)
    for mate in state.gangs[task.gang].waiting if task.gang else ():
        if mate.task.retry_at is not None and mate.task.retry_at >= state.now:
            return Retry(mate.task.retry_at, delay, counts=False)
    slot = retry_slot(state.cluster.history, paces, state.now)
    roll = _dice(state.policy.jitter_seed, task.gang or task.name, task.retried)
    return Retry(rates.retry_time(slot, delay, roll % (delay // 2 + 1)), delay)


def _dice(seed: int, job: str, attempt: int) -> int:
    text = f"{seed} {attempt} {job}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=8).digest())
