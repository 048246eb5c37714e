"""The kernel's incremental structures, each beside the same thing worked out from nothing."""

from collections import Counter

from msgspec.structs import asdict, astuple, replace

from apportion.core.cycle import run_cycle
from apportion.core.ledger.books import Books
from apportion.core.ledger.store import LedgerStore
from apportion.core.state.affinity.relations import Mark
from apportion.core.state.fold import fold
from apportion.core.state.quota.accounts import CLASS, HEADROOM, Account
from apportion.core.state.state import State
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.checks.standing import Standing
from apportion.proofs.machines.subject import require
from apportion.spec.model.cluster import FOREVER, Cluster
from apportion.spec.rules import invariants


def compare_books(books: Books, picture: Picture) -> None:
    kept, seen = books.cluster, picture.cluster()
    # The timekeeper judges what history leads to, from logs of its own.
    for part, value in asdict(replace(seen, observed=kept.observed, history=kept.history)).items():
        require(getattr(kept, part) == value, "books-match-events", getattr(kept, part), value)
    require(books.policy == picture.policy, "books-match-events", books.policy)
    for task, lease in books.leases.items():
        require(replace(lease, renewed=0) == picture.lease(task), "books-match-events", task, lease)
        once = invariants.results_count_once(picture.results[task], lease)
        require(once, "result-counts-once", task, lease)


def compare_state(books: Books, picture: Picture, now: int) -> None:
    """What events have kept up to date, beside a state from scratch and the observer's sums."""
    policy, abridged, whole = books.policy, books.state_at(now, abridged=True), books.state_at(now)
    for state in (abridged, whole) if len(abridged.works) < len(whole.works) else (whole,):
        events = run_cycle(scratch := State(state.cluster, policy, now), None).events
        after = State(fold(state.cluster, events, policy), policy, now)
        for kept, fresh in ((state, scratch), (state.after(events), after)):
            for one, other in zip(_parts(kept), _parts(fresh), strict=True):
                require(one == other, "state-matches-scratch", one, other)
        require(run_cycle(state, None).events == events, "state-matches-scratch", events)
    for name, task in picture.tasks.items():
        work, rank = state.works[name], picture.rank(task)
        got = (
            work.priority,
            work.preempts,
            work.preemptible,
            work.grace,
            work.max_runtime or FOREVER,
        )
        due = (
            *astuple(rank),
            picture.is_preemptible(task),
            picture.grace(task),
            picture.max_runtime(task),
        )
        require(got == due, "class-matches-reference", name, got, due)
    standing = Standing(picture)
    naive = {
        name: (s.path[:1], standing.borrows(s), standing.priority(s.job))
        for name, s in standing.seats.items()
    }
    seats = {
        work.name: (
            [vertex.name for vertex in tenant.path[-1:]],
            job in state.loans.borrowers,
            job.priority,
        )
        for job, tenant in state.guarantors.items()
        for work in job.tasks
    }
    require(seats == naive, "standing-matches-reference", seats, naive)
    used = picture.used(standing.tasks)
    require(state.index.used == used, "use-matches-reference", state.index.used, used)
    gated: Counter[Account] = Counter()
    for each, amount in books.gate.used.items():
        key = each.resource if each.pool is None else f"{each.resource}@{each.pool}"
        whose = (
            (CLASS, f"{each.class_name} in {each.owner}")
            if each.class_name
            else (each.kind, each.owner)
        )
        gated[*whose, key] = amount if amount and picture.ceiling((*whose, key)) < FOREVER else 0
    used = Counter({each: n for each, n in picture.used().items() if each[0] != HEADROOM})
    require(gated == used, "gate-matches-reference", gated, used)


def _parts(state: State) -> list[object]:
    """With names and numbers in place of objects that are equal only to themselves."""
    marks: dict[Mark, int] = {}
    ties = [
        (work.name, side, marks.setdefault(mark, len(marks)), mark.kind, mark.topology.domains)
        for work, tie in sorted(state.ties.items(), key=lambda item: item[0].name)
        for side, own in enumerate((tie.leaves, tie.avoids, tie.needs, [s.mark for s in tie.skews]))
        for mark in own
    ]
    works = {
        name: astuple(replace(w, tenant=w.tenant.name, forbidder=w.forbidder and w.forbidder.name))
        for name, w in state.works.items()
    }
    return [
        works,
        [
            (repr(astuple(replace(job, tenant=None, gang=None))))
            for job in state.running + state.waiting
        ],
        {work.name: job.name for work, job in state.job_of.items()},
        {name: repr((g.min_member, g.running, g.waiting)) for name, g in state.gangs.items()},
        (repr(state.terminating), state.used, state.accounts.ceilings, ties),
        {job.name: (t.name, state.loans.expiry.get(job)) for job, t in state.guarantors.items()},
    ]


def compare_replay(books: Books, store: LedgerStore, base: Cluster) -> None:
    replay = Books(store.read(), base)
    for part in ("cluster", "policy", "epoch", "phases"):
        require(getattr(books, part) == getattr(replay, part), "books-match-replay", part)
    # An extension is not stored, so a new leader counts every lease from its own start.
    ours, theirs = (
        {t: replace(x, renewed=0) for t, x in b.leases.items()} for b in (books, replay)
    )
    require(ours == theirs, "books-match-replay", "leases")
