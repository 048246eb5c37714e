"""`makes-progress`: jobs that yield to each other still finish."""

from collections.abc import Iterator
from functools import partial

from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.contention import turn_takings
from apportion.proofs.policy.findings import Finding, Property, Question
from apportion.proofs.policy.model.policy_model import PolicyModel, show_class, subject_of
from apportion.proofs.policy.model.rights import EvictionRights
from apportion.proofs.policy.model.smt import SmtSession, call
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_duration


def _yielding(model: PolicyModel) -> list[Work]:
    if model.policy.ages_after is None:
        return []
    return [work for work in model.subjects if work.may_yield and model.places(work)]


def makes_progress(rights: EvictionRights, ask: SmtSession) -> Iterator[Question]:
    for work in _yielding(rights.model):
        if work.terms.claims:
            claim = Property(Claim.PROGRESS, subject_of(work), work.tenant)
            yield claim, partial(_check, rights, ask, work)


def progress_notes(model: PolicyModel) -> Iterator[str]:
    for name in dict.fromkeys(show_class(w) for w in _yielding(model) if not w.terms.claims):
        yield (
            f"{Claim.PROGRESS} is left out for a job of {name}: with `claims: false` it only "
            "fills gaps, and nothing says that it finishes."
        )


def _check(rights: EvictionRights, ask: SmtSession, work: Work, claim: Property) -> Finding:
    model, terms = rights.model, work.terms
    term = max(terms.term, terms.min_runtime)
    if not any(rights.claimants(work)) or (work.max_runtime or term + 1) <= term:
        return claim.proved("it never has to yield before it ends")
    plays, after = partial(turn_takings, model, work, term), show_duration(term)
    name = f"the class {work.class_name}"
    if not terms.repeatable:
        message = f"it can have to yield after {after}, and then fails, as it is not `repeatable`"
        return claim.suspected(message, f"make {name} `repeatable`, or stop it yielding", plays)
    runtime = ask.scratch(0)
    unsaved = call("<", runtime, terms.checkpoint) if terms.checkpoint else "true"
    if ask.is_possible(call(">=", runtime, term), unsaved):
        saves = terms.checkpoint and f"its work only every {show_duration(terms.checkpoint)}"
        message = f"it can have to yield after {after} each time, and saves {saves or 'nothing'}"
        fix = (
            f"if its jobs save their work, give {name} a `checkpoint` of at most its `term`; "
            "or else a `max_runtime` in place of `yields`"
        )
        return claim.suspected(message, fix, plays)
    every = show_duration(terms.checkpoint or 0)
    message = f"it runs for {after} before it yields, and saves its work every {every}"
    is_exposed = work.min_runtime < (terms.checkpoint or 0) and any(rights.against(work))
    return claim.proved(message + "; work that outranks it can still evict it sooner" * is_exposed)
