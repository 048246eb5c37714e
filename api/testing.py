"""Checks for a team's own policy, proposer and store. Only the names in `__all__` are kept."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

try:
    from hypothesis import strategies as st
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "apportion.api.testing needs Hypothesis. Fix: install apportion[testing].",
        name=missing.name,
    ) from None

from apportion.adapters.kubernetes import load_cluster
from apportion.adapters.memory_store import MemoryStore
from apportion.adapters.policy.load import load_policy
from apportion.proofs.machines.subject import Subject
from apportion.proofs.machines.team.judge import Judge
from apportion.proofs.machines.team.merging import stand_in
from apportion.proofs.machines.team.policy_machine import PolicyMachine, policy_machine
from apportion.proofs.machines.team.rehearsal import SHORT_WAIT, Rehearsal
from apportion.proofs.machines.team.runs import ROUND, StoryError, run
from apportion.proofs.machines.team.script import ScriptError, shortened
from apportion.proofs.machines.team.store_machine import Opener, Store, StoreMachine
from apportion.proofs.machines.team.store_races import race
from apportion.proofs.machines.team.submissions import Catalogue, Submission, durations
from apportion.proofs.machines.team.view import (
    UNLISTED,
    Eviction,
    Invariant,
    Job,
    Node,
    Proposer,
    Start,
    View,
)
from apportion.sim.schedulers.choice import scheduler
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy

__all__ = [
    "Check",
    "Eviction",
    "Job",
    "Node",
    "Start",
    "Store",
    "Submission",
    "View",
    "machine",
    "submissions",
    "views",
]

_Policy = Policy | str | os.PathLike[str]
_Cluster = Cluster | str | os.PathLike[str]
_Submissions = st.SearchStrategy[Submission]

_CAST = 5  # Neighbours in the tree that submit in the same runs.
_LEAST_RUNS = 3  # For each cast.


@dataclass(frozen=True, kw_only=True)
class Check:
    """Each method raises an AssertionError that tells the shortest story found."""

    runs: int = 30
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.runs, int) or self.runs < 1:
            raise InputError("", f"{self.runs!r} is not a whole number above 0", field="runs")

    def policy(
        self,
        policy: _Policy,
        cluster: _Cluster,
        *invariants: Invariant,
        submissions: _Submissions | None = None,
        outages: bool = False,
    ) -> None:
        """Run apportion's scheduler on random work, and judge the invariants at every moment."""
        __tracebackhide__ = True
        self._rehearse(policy, cluster, _judge(invariants, None), submissions, outages)

    def proposer(
        self,
        proposer: Proposer,
        policy: _Policy,
        cluster: _Cluster,
        *invariants: Invariant,
        submissions: _Submissions | None = None,
        outages: bool = False,
    ) -> None:
        """The same with another proposer, whose every proposal the kernel must accept."""
        __tracebackhide__ = True
        _expect_function("a proposer", proposer)
        judge = _judge(invariants, proposer)
        subject = self._rehearse(policy, cluster, judge, submissions, outages)
        if not subject.reached["proposed start"]:
            raise AssertionError("The proposer never proposed a start, so nothing was checked.")

    def store(self, open_store: Opener) -> None:
        """`open_store(directory)` gives a new handle on the ledger that belongs to a directory."""
        __tracebackhide__ = True
        _expect_function("open_store", open_store)
        made = partial(StoreMachine, open_store)
        try:
            for number, runs in enumerate(_rounds(self.runs)):
                run(made, runs, f"{self.seed}.{number}", shrink=True)
            race(open_store, self.runs)
        except StoryError as error:
            raise self._failure(error) from error.__cause__

    def _rehearse(
        self,
        policy: _Policy,
        cluster: _Cluster,
        judge: Judge,
        drawn: _Submissions | None,
        outages: bool,
    ) -> Subject:
        __tracebackhide__ = True
        policy, cluster = _loaded(policy, cluster)
        subject, catalogue = _subject(policy, cluster, judge), Catalogue(policy, cluster)
        casts = [drawn] if drawn is not None else _casts(catalogue, self.seed)
        share = max(min(self.runs, _LEAST_RUNS), -(-self.runs // len(casts)))
        machines = [policy_machine(subject, judge, cast, outages=outages) for cast in casts]
        try:
            for number, runs in enumerate(_rounds(share)):
                for index, made in enumerate(machines):
                    run(made, runs, f"{self.seed}.{number}.{index}", shrink=False)
        except ScriptError as error:
            found = error
        else:
            return subject
        # Outside the handler, or the report would chain the long story to the short one.
        shortest = shortened(subject, judge, found)
        raise self._failure(shortest) from shortest.__cause__

    def _failure(self, error: StoryError) -> AssertionError:
        """Without Hypothesis's frames and notes, which say in code what the story says in words."""
        return AssertionError(f"{error}\n\nFound with seed {self.seed} and {self.runs} runs.")


def submissions(
    policy: _Policy, cluster: _Cluster, tenants: Sequence[str] | None = None
) -> _Submissions:
    """Jobs of these tenants and of those below them, sized to the nodes and to their amounts."""
    return Catalogue(*_loaded(policy, cluster)).submissions(tenants)


def views(policy: _Policy, cluster: _Cluster) -> st.SearchStrategy[View]:
    """What a proposer may be shown: a cluster that has run a while, and a new job."""
    policy, cluster = _loaded(policy, cluster)
    subject, jobs = _subject(policy, cluster, Judge()), submissions(policy, cluster)

    def after(history: list[tuple[Submission, int]], last: Submission) -> View:
        rehearsal = Rehearsal(subject, Judge())
        for job, pause in history:
            rehearsal.submit(job)
            rehearsal.wait(pause, SHORT_WAIT)
        rehearsal.submit(last)
        return rehearsal.view()

    pauses = st.sampled_from((0, *durations(policy)))
    return st.builds(after, st.lists(st.tuples(jobs, pauses), max_size=10), jobs)


def machine(
    policy: _Policy,
    cluster: _Cluster,
    *invariants: Invariant,
    proposer: Proposer | None = None,
    submissions: _Submissions | None = None,
    outages: bool = False,
) -> type[PolicyMachine]:
    """The Hypothesis state machine that `Check` runs, to be given more rules in a subclass."""
    (policy, cluster), judge = _loaded(policy, cluster), _judge(invariants, proposer)
    drawn = Catalogue(policy, cluster).submissions() if submissions is None else submissions
    return policy_machine(_subject(policy, cluster, judge), judge, drawn, outages=outages)


def _loaded(policy: _Policy, cluster: _Cluster) -> tuple[Policy, Cluster]:
    for name, value, kind in (("policy", policy, Policy), ("cluster", cluster, Cluster)):
        if not isinstance(value, kind | str | os.PathLike):
            wanted = f"a path, or what load_{name} returns"
            raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
    return (
        policy if isinstance(policy, Policy) else load_policy(policy),
        cluster if isinstance(cluster, Cluster) else load_cluster([cluster]),
    )


def _expect_function(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")


def _judge(invariants: Sequence[Invariant], proposer: Proposer | None) -> Judge:
    for invariant in invariants:
        _expect_function("an invariant", invariant)
    return Judge(invariants, proposer)


def _subject(policy: Policy, cluster: Cluster, judge: Judge) -> Subject:
    own = scheduler("apportion", None)
    return Subject(
        cluster=stand_in(cluster, policy),
        policy=policy,
        new_store=MemoryStore,
        proposer=None if judge.proposer else own.proposer,
        scout=lambda calendar, job: (scout := own.scout()) and scout(calendar, job),
    )


def _casts(catalogue: Catalogue, seed: int) -> list[_Submissions]:
    """Every tenant is in one, with its neighbours, a stranger and the unlisted namespaces."""
    tenants, dice = catalogue.tenants, Random(seed)
    return [
        catalogue.of([*tenants[first : first + _CAST], dice.choice(tenants), UNLISTED])
        for first in range(0, len(tenants), _CAST)
    ] or [catalogue.submissions()]


def _rounds(runs: int) -> list[int]:
    return [min(ROUND, runs - done) for done in range(0, runs, ROUND)]
