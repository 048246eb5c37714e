"""The calendar, drafts, the queue and past use, each beside a naive reference."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from random import Random

from hypothesis.stateful import rule
from msgspec.structs import replace

from apportion.core.queue.order import Queue
from apportion.core.reservations.calendar import Calendar, Span
from apportion.core.state.draft import Draft, Start
from apportion.core.state.nodes import members
from apportion.core.state.quota.accounts import LOAN, PRIVATE, SHARED, Account
from apportion.core.state.quota.claims import claimed, is_claim
from apportion.core.state.quota.history import NO_PAST, mean_use
from apportion.core.state.state import State
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.checks.standing import Seat, Standing
from apportion.proofs.machines.subject import require
from apportion.spec.model.cluster import FOREVER, USAGE_UNIT
from support.machines.safety import SafetyMachine

_MOVES = 12
_REACH = 20  # How far ahead trial bookings lie, in seconds.


class ProbingMachine(SafetyMachine):
    """It tries those structures on the states that the safety machine reaches."""

    @rule()
    def compare_structures(self) -> None:
        world, picture = self.world, self.world.picture
        with self.step(0):
            state = State(world.leader.books.cluster, picture.policy, world.leader_time)
            compare_calendar(state, picture, self.dice)
            compare_draft(state, picture, self.dice)
            compare_order(state, picture)

    def run_on(self) -> None:
        self.compare_structures()
        compare_past_use(self.world)
        super().run_on()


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
    task, *others = (replace(span.work.task, node=_host(state, span)) for span in (new, *beside))
    if any(picture.clash(task, other) for other in others):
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
    moved = [start.job for start in starts]
    lasting = (a for a in draft.used if not is_claim(a) and a[0] not in (LOAN, PRIVATE, SHARED))
    present = +Counter({account: draft.used[account] for account in lasting})
    expected = _levels(state, picture, spans, state.now)
    require(present == expected, "draft-matches-reference", present, expected)
    if not any(job in state.promises or job.tasks[0] in state.passes for job in moved):
        for job, promise in state.promises.items():
            due = promise.due
            # One that is due books nothing, since every proposal has to start it.
            for work in job.tasks if due > state.now else ():
                node = state.nodes.index[promise.nodes[work.name]]
                spans.append(Span(work, node, due, state.bookings.end_if_promised(work, due)))
        for claim in (each for each in state.claims.claimants if "#" not in each[0]):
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


def compare_order(state: State, picture: Picture) -> None:
    """Rule 3, as if every job that is handed out were chosen. Places must not bear on standing."""
    standing, queue, chosen = Standing(picture), Queue(state), []
    ready = [job for job in state.waiting if job.ready and not job.forbidden_class()]
    rooms = {repr(node.allocatable) for node in state.nodes.all}
    while "@" not in "".join(standing.keys) and (len(rooms) == 1 or not standing.keys):
        left = [job for job in ready if job not in chosen and job.follows in (None, *chosen)]
        expected = _first(state, picture, standing, left, state.tenants.root)
        require((job := queue.pop()) is expected, "order-matches-reference", job, expected)
        if not job:
            return
        queue.chose(job)
        chosen.append(job)
        # An extra's turn goes by its own fit, even where its core has just been chosen to borrow.
        seat = _seat(state, standing, job)
        standing.seats |= {task.name: Seat(task, seat.job, seat.path) for task in seat.job}


def _seat(state, standing, job):
    """A job that no node takes fits no guarantee."""
    nodes = [_first_node(state, work) for work in job.tasks]
    seat = standing.seat_for(
        [replace(w.task, node=n) for w, n in zip(job.tasks, nodes, strict=True)]
    )
    has_nodes = all(nodes)
    return seat if has_nodes else seat._replace(path=[])


def _first_node(state, work):
    hosts = (state.nodes.all[n].name for n in members(state.nodes.eligible(work.constraints)))
    return next(hosts, None)


def _first(state, picture, standing, jobs, tenant):
    """The next job at or below a tenant, whose own jobs compete as one more child."""

    def footing(job):
        path = _seat(state, standing, job).path
        is_bound = job in state.promises and picture.policy.binds_promises
        return 0 if is_bound else 1 if path[:1] == [job.tenant.name] else 2

    def share(tenants):
        held, half_life = Counter(), state.policy.half_life
        for task in standing.tasks:
            held.update(task.request if state.works[task.name].tenant in tenants else ())
        for each in tenants if half_life else ():
            past = mean_use(state.cluster.history.get(each.name, NO_PAST), state.now, half_life)
            held.update({key: Fraction(n, USAGE_UNIT) for key, n in past.items()})
        totals = state.nodes.totals.items()
        return max((Fraction(held[key], n) for key, n in totals if n and key != "pods"), default=0)

    def priority(job):
        return picture.waits_at([work.task for work in job.tasks])

    def urgency(job, across=True):
        return footing(job), -priority(job) * across

    entrants, across = [], state.policy.priority_scope == "global"
    if own := [job for job in jobs if job.tenant is tenant]:
        job = min(own, key=lambda job: (urgency(job), job.created, job.name))
        entrants.append((job, share([tenant])))
    for child in tenant.children:
        if job := _first(state, picture, standing, jobs, child):
            entrants.append((job, share([child, *child.descendants()]) / child.weight))
    ranked = (((urgency(j, across), n, j.created, j.name), j) for j, n in entrants)
    return min(ranked, default=(None, None))[1]


def compare_past_use(world) -> None:
    """In floating point, from the ledger, unless a clock has gone back."""
    picture, means, now = Picture(world.base), Counter(), 0
    for event in world.store.read():
        if event.at < now:
            return
        half_life, held = picture.policy.half_life, Counter()
        for task, _ in picture.bound() if half_life and event.at > now else ():
            owner = next(iter(picture.path(task)), task.namespace)
            held.update({(owner, key): n for key, n in task.request.items()})
        kept = 0.5 ** ((event.at - now) / half_life) if half_life else 0
        means = Counter({k: kept * means[k] + (1 - kept) * held[k] for k in {*means, *held}})
        now = event.at
        picture.apply(event)
    for (owner, key), mean in means.items():
        past = world.leader.books.cluster.history.get(owner, NO_PAST)
        kept = mean_use(past, now, picture.policy.half_life or 1).get(key, 0) / USAGE_UNIT
        require(abs(kept - mean) < 0.01, "past-use-matches-reference", owner, key, kept, mean)
