"""The kernel's incremental structures, each beside the same thing worked out from nothing."""

from collections import Counter
from collections.abc import Iterable
from random import Random

from msgspec.structs import asdict, replace

from apportion.core.ledger.books import Books
from apportion.core.ledger.store import LedgerStore
from apportion.core.reservations.calendar import Calendar, Span
from apportion.core.state.draft import Draft, Start
from apportion.core.state.quota.accounts import LOAN, Account
from apportion.core.state.quota.claims import claimed, is_claim
from apportion.core.state.state import State
from apportion.proofs.machines.checks.picture import Picture, share_a_port
from apportion.proofs.machines.subject import require
from apportion.spec.model.cluster import FOREVER, Cluster
from apportion.spec.rules import invariants

_MOVES = 12
_REACH = 20  # How far ahead trial bookings lie, in seconds.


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


def compare_replay(books: Books, store: LedgerStore, base: Cluster) -> None:
    replay = Books(store.read(), base)
    for part in ("cluster", "policy", "epoch", "phases", "leases"):
        require(getattr(books, part) == getattr(replay, part), "books-match-replay", part)


def compare_calendar(state: State, picture: Picture, dice: Random) -> None:
    """Book, move and take back spans at random, and ask the calendar about each."""
    calendar, now = Calendar(state), state.now
    bound = [work for work in state.works.values() if work.task.node]
    spans = {work: Span(work, work.node, now, state.bookings.end(work)) for work in bound}
    works = list(state.works.values())
    hosts = [state.nodes.index[name] for name in picture.nodes]
    for work in dice.choices(works, k=_MOVES) if works and hosts else ():
        begin = spans[work].begin if work in spans else now + dice.randrange(_REACH)
        until = dice.choice((FOREVER, *range(begin + 1, begin + _REACH)))
        if work not in spans and work.task.node:
            continue  # The kernel looks for clashes only on behalf of waiting tasks.
        if work not in spans:
            span = Span(work, dice.choice(hosts), begin, until)
            blocked = _is_blocked(state, picture, list(spans.values()), span)
            require(bool(calendar.obstacle([span])) == blocked, "calendar-matches-reference", span)
            calendar.book([span])
            spans[work] = span
        elif dice.randrange(2):
            calendar.rebook(work, until)
            spans[work] = Span(work, spans[work].node, begin, until)
        else:
            calendar.unbook((work,))
            del spans[work]
        ends = (span.begin if span.until == FOREVER else span.until for span in spans.values())
        require(calendar.horizon() == max(ends, default=now), "calendar-matches-reference", spans)
        instant = now + dice.randrange(2 * _REACH)
        levels = _levels(state, picture, spans.values(), instant)
        for account in state.plain_accounts.ceilings:
            level = calendar.timeline(account).level(instant)
            require(level == levels[account], "calendar-matches-reference", account, instant)


def _host(state: State, span: Span) -> str:
    return state.nodes.all[span.node].name


def _levels(state: State, picture: Picture, spans: Iterable[Span], at: int) -> Counter[Account]:
    levels: Counter[Account] = Counter()
    for span in spans:
        if span.begin <= at < span.until:
            levels.update(picture.postings(span.work.task, _host(state, span)))
    return levels


def _is_blocked(state: State, picture: Picture, spans: list[Span], new: Span) -> bool:
    beside = [span for span in spans if span.begin < new.until and new.begin < span.until]
    if any(s.node == new.node and share_a_port(s.work.task, new.work.task) for s in beside):
        return True
    accounts = picture.postings(new.work.task, _host(state, new))
    instants = {max(span.begin, new.begin) for span in (new, *beside)}
    levels = [_levels(state, picture, (new, *beside), instant) for instant in instants]
    return any(level[each] > picture.ceiling(each) for level in levels for each in accounts)


def compare_draft(state: State, picture: Picture, dice: Random) -> None:
    """Push and pop starts at random. A pop must leave no trace."""
    draft, hosts = Draft(state), [state.nodes.index[name] for name in picture.nodes]
    for _ in range(_MOVES if hosts else 0):
        jobs = [job for job in state.waiting if job not in draft.entries]
        if jobs and dice.randrange(3):
            job = dice.choice(jobs)
            staying = [work for work in state.staying if work not in draft.gone]
            victims = dice.sample(staying, min(len(staying), dice.randrange(3)))
            nodes = dice.choices(hosts, k=len(job.tasks))
            draft.push(Start(job, tuple(nodes), tuple(victims)))
        elif draft.entries:
            draft.pop()
        _compare_sums(draft, picture)
        fresh = Draft(state)
        for start in draft.starts:
            fresh.push(start)
        require(_facts(draft) == _facts(fresh), "draft-matches-reference", draft.starts)


def _compare_sums(draft: Draft, picture: Picture) -> None:
    state, starts = draft.state, draft.starts
    victims = [victim for start in starts for victim in start.victims]
    tasks = [(work, work.node) for work in state.staying if work not in victims]
    tasks += [task for start in starts for task in start.tasks]
    spans = [Span(work, node, state.now, state.bookings.end(work)) for work, node in tasks]
    present = {a: n for a, n in draft.used.items() if n and not is_claim(a) and a[0] != LOAN}
    expected = _levels(state, picture, spans, state.now)
    require(present == expected, "draft-matches-reference", present, expected)
    if not any(start.job in state.promises for start in starts):
        for job, promise in state.promises.items():
            due = promise.due
            # One that is due books nothing, since every proposal has to start it.
            for work in job.tasks if due > state.now else ():
                node = state.nodes.index[promise.nodes[work.name]]
                spans.append(Span(work, node, due, state.bookings.end_if_promised(work, due)))
        for claim in state.claims.claimants:
            level = _levels(state, picture, spans, int(claim[0].partition("@")[2]))[claimed(claim)]
            require(draft.used[claim] == level, "draft-matches-reference", claim, level)


def _facts(draft: Draft) -> list[object]:
    state, guarantees = draft.state, draft.guarantees
    vertices = (state.tenants.root, *state.tenants.root.descendants())
    return [
        {account: amount for account, amount in draft.used.items() if amount},
        +draft.spent,
        draft.placed,
        draft.gone,
        draft.entries,
        [draft.open_to(work) for job in state.waiting for work in job.tasks],
        [
            (guarantees.taken(vertex, key), guarantees.permanent(vertex, key))
            for vertex in vertices
            for key in guarantees.keys
        ],
    ]
