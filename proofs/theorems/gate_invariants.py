"""The contracts of the gate's inner functions, and an invariant for each loop, in source order.

All of it is checked, so none of it is trusted: a mistake here can only make the proof fail.
`o` is the state as the function begins, and `n` the state now.
"""

from functools import partial

from z3 import And, If, Implies, Not, Or

from apportion.core.gate.gate import Gate, Row, add_postings
from apportion.proofs.prover import frames
from apportion.proofs.prover.generator import Claims, Contract, Program, State
from apportion.proofs.prover.terms import Term, cast, choose, every, is_a, opaque, size
from apportion.proofs.theorems import gate
from apportion.proofs.theorems import gate_room as room
from apportion.proofs.theorems.gate import ACCOUNT, KIND, OWNER, RESOURCE, TASK, Form, batch, use
from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.amounts import NODE, QUOTA, AccountKey

_BLAMED = {"account": AccountKey, "instant": int}
_ROWS = dict[str, Row]
_PASS = {"starts": _ROWS, "promised": _ROWS, "rebooked": dict[str, int], "now": int} | _BLAMED

_holds: Form = lambda sums, n: And(n >= 0, sums.get(ACCOUNT) == choose(n > 0, n, None))
_due: Form = lambda g, t, row: gate.share(g, g.tasks[t], row.node)
_same: Form = lambda o, n, *of: And([vars(o)[x].get(TASK) == vars(n)[x].get(TASK) for x in of])
_known: Form = lambda g, rows: {"tasks are known": every(lambda t: ~rows.has(t) | g.tasks.has(t))}
_whole: Form = lambda g: _shape(g) | gate.always(g)
_bound: Form = lambda g: {"only a bound task is taken back": g.bound.has(g.task)}
_waiting: Form = lambda g: {"it waits": And(g.tasks.has(g.task), ~g.bound.has(g.task))}


def _shape(g: State, among: Form = lambda _: True) -> Claims:
    right: Form = lambda t: _holds(g.live[t], _due(g, t, g.bound[t]))
    return {
        **_known(g, g.bound),
        "leases: each task has one": every(lambda t: Implies(g.tasks.has(t), g.leases.has(t))),
        "just the bound tasks have postings": every(lambda t: g.live.has(t) == g.bound.has(t)),
        "postings are up to date": every(lambda t: Implies(g.bound.has(t) & among(t), right(t))),
    }


def _lease(o: State, n: State, **changes: Term) -> Term:
    """The lease is as it was, but for these fields."""
    fields = {f: getattr(o.leases[TASK], f) for f in ("fence", "held", "renewed", "settled")}
    return And([getattr(n.leases[TASK], f) == value for f, value in (fields | changes).items()])


def _added(o: State, n: State, done: Form) -> Claims:
    amount = o.sums.get(ACCOUNT, 0) + o.postings[ACCOUNT] * o.times
    entry = choose(done(ACCOUNT), amount, o.sums.get(ACCOUNT))
    return {"each amount is added once": n.sums.get(ACCOUNT) == entry}


def _posted(o: State, postings: Term, so_far: Term) -> Claims:
    amount = If(so_far, gate.share(o, o.task, o.node), 0)
    return {"every limit above a task is posted to": _holds(postings, amount)}


def _requested(o: State, n: State, done: Form) -> Claims:
    return _posted(o, n.postings, And(KIND == NODE, done(RESOURCE)))


def _charged(o: State, n: State, done: Form, inner: Form | None = None) -> Claims:
    this = And(n.quota == OWNER, inner(RESOURCE)) if inner else False
    return _posted(o, n.postings, Or(KIND == NODE, And(KIND == QUOTA, Or(done(OWNER), this))))


def _climbed(o: State, n: State, _: None, done: Form = lambda _: False) -> Claims:
    under: Form = lambda t: (t != None) & opaque("is under the owner", bool, o.limits, cast(t, str))
    passed = Or(~under(n.tenant), done(ACCOUNT), n.postings.has(ACCOUNT))
    reached = Or(KIND == NODE, KIND == QUOTA, passed)
    on_path = Implies(under(n.tenant), under(opaque("tenant_of", str | None, o.limits, o.task)))
    return _posted(o, n.postings, reached) | {"the walk begins at the task's tenant": on_path}


def _rebound(o: State, n: State, row: Term = None) -> Claims:
    change = -o.live[o.task].get(ACCOUNT, 0) if row is None else _due(o, o.task, row)
    moved = And(n.bound == o.bound.put(o.task, row), use(n) == use(o) + change)
    return {**_whole(n), "just this task is posted or taken back": moved}


def _reposted(o: State, n: State, done: Form = lambda _: False) -> Claims:
    right: Form = lambda t: Or(done(t), And(o.node != None, o.bound[t].node != o.node))
    return _shape(n, right) | dict([next(iter(gate.always(n).items()))])


def _summed(o: State, n: State, done: Form | None = None) -> Claims:
    level = room.level(o, o.rows, done or o.rows.has, o.instant)
    return {"promises: a level sums its rows": _holds(n.level if done else n.result, level)}


def _held(o: State, n: State, done: Form) -> Claims:
    level = o.level.get(ACCOUNT, 0) + room.held(o, o, done, o.instant)
    return {"promises: every bound task is counted": n.level.get(ACCOUNT, 0) == level}


def _startable(o: State, n: State, done: Form) -> Claims:
    free = every(lambda t: Implies(done(t), Not(Or(*room.obstacles(o, n, t).values()))))
    return {"each task that starts is waiting, and its node takes tasks": free}


def _arrived(o: State, n: State, done: Form) -> Claims:
    added = _holds(n.added, room.level(o, o.starts, done))
    return _startable(o, n, done) | {"each start is counted": added}


def _fit(o: State, n: State, done: Form) -> Claims:
    added = room.level(o, n.starts, n.starts.has)
    fits = Or(Not(done(ACCOUNT)), added == 0, gate.is_within(o, use(o) + added))
    return {"the starts fit together": fits}


def _starts_checked(o: State, n: State) -> Claims:
    sound = room.accepting(n, _startable(o, n, o.starts.has) | _fit(o, n, lambda _: True))
    cause = Implies(n.result != None, room.blames_a_start(o, n))
    return {**sound, "refusals: a start is refused only with cause": cause}


def _gathered(o: State, n: State, done: Form) -> Claims:
    def rows(t: Term) -> Term:
        ahead, row, its = And(done(t), room.is_ahead(o, o, t)), room.promise_of(o, o, t), n.ahead[t]
        booked = And(its.node == row.node, its.begin == row.begin, its.until == o.ends[t])
        new = n.new.get(t) == choose(And(ahead, o.promised.has(t)), its, o.starts.get(t))
        return And(n.ahead.has(t) == ahead, Implies(ahead, booked & n.instants.has(row.begin)), new)

    never = every(lambda t: Not(And(n.ahead.has(t), n.ahead[t].begin == room.DUE)))
    only = Implies(never, Not(n.instants.has(room.DUE)))
    return {"promises: every promise that is not yet due is gathered": And(every(rows), only)}


def _kept(o: State, n: State, done: Form, inner: Form | None = None) -> Claims:
    checked = And(n.instant == room.DUE, inner(ACCOUNT)) if inner else done(room.DUE)
    return {"promises: no promised room is taken": Implies(checked, ~room.is_overbooked(o, o))}


def _contested(_: State, n: State, __: Form, done: Form) -> Claims:
    amount = choose(And(done(ACCOUNT), n.owed.has(ACCOUNT)), n.added[ACCOUNT], None)
    return {"promises: each promised account is contested": n.contested.get(ACCOUNT) == amount}


def _promises_checked(o: State, n: State) -> Claims:
    cause = Implies(n.result != None, room.blames_a_promise(o, n))
    return _kept(o, n, lambda _: n.result == None) | {"refusals: room is kept for a promise": cause}


def _read(o: State, n: State, count: Term, done: Form | None = None) -> Claims:
    claims, b = room.reading(n, o.events, count), batch(o.events, count)
    if done:
        words, this = [*claims][1], room.is_promised(n.promised, n.event)
        return {words: If(done(TASK), this, claims[words])}
    once = And(n.starts.has(TASK), b.later(lambda e: Not(gate.starts(e))))
    return claims | {"a task starts once": Implies(And(b.within, gate.starts(b.e)), once)}


def _started(o: State, n: State, done: Form, rebooked: Form = lambda _: False) -> Claims:
    row, its = choose(done(TASK), n.starts[TASK], o.bound[TASK]), n.bound[TASK]
    booked = And(its.node == row.node, its.until == If(rebooked(TASK), n.rebooked[TASK], row.until))
    granted = _lease(o, n, fence=gate.fence(o) + 1, held=True, renewed=row.begin)
    return {
        **_whole(n),
        "each start is bound": every(lambda t: n.bound.has(t) == Or(o.bound.has(t), done(t))),
        "each booking is as the pass says": Implies(n.bound.has(TASK), booked),
        "leases: each start is granted": If(done(TASK), granted, _same(o, n, "leases")),
        "each start is posted": use(n) == use(o) + room.level(o, n.starts, done),
    }


def _reserved(o: State, n: State, done: Form) -> Claims:
    row = choose(done(TASK), n.promised[TASK], o.reserved.get(TASK))
    return {"promises: each promise is kept on record": n.reserved.get(TASK) == row}


def _rebooked(o: State, n: State, done: Form) -> Claims:
    return _started(o, n, n.starts.has, done)


def _passed(o: State, n: State) -> Claims:
    made = _rebooked(o, n, n.rebooked.has) | _reserved(o, n, n.promised.has)
    made = room.accepting(n, made | _startable(o, n, n.starts.has) | _fit(o, n, lambda _: True))
    refused = {"a refused batch changes nothing": Implies(n.result != None, gate.unchanged(o, n))}
    return {**made, **refused, **_whole(n), **room.passed(o, n)}


def _counted(o: State, n: State, count: Term) -> Claims:
    b, k = batch(o.events, count), n.decisions
    none: Form = lambda kind: b.each(lambda e: Not(is_a(e, kind)))
    only = b.each(lambda e: is_a(e, kinds.Decision))
    ends = (k == 0) == none(kinds.Decision), (k == count) == only
    return {"every event is looked at": And(k >= 0, k <= count, *ends, none(kinds.LeaseEvent))}


def _taken_in(o: State, n: State, b: State) -> Claims:
    quiet = b.each(lambda e: Not(is_a(e, gate.SETTINGS | seen.TaskSeen | kinds.Placed)))
    stays_open = And(Not(gate.is_closed(o)), b.each(lambda e: Not(is_a(e, kinds.Finished))))
    return gate.follows(o, n, b, room.bookings) | {
        "use rises only by a start or a change outside": Implies(quiet, use(n) <= use(o)),
        "only a result ends a task": Implies(stays_open, Not(gate.is_closed(n))),
    }


def _facts(o: State, n: State, count: Term) -> Claims:
    b = batch(o.events, count)
    return {**_whole(n), **gate.steps(o, n, b), **_taken_in(o, n, b)}


def _forgotten(o: State, n: State, named: Term) -> Term:
    goes = And(named, o.leases.has(TASK), Not(n.bound.has(TASK)))
    gone = Not(Or(n.leases.has(TASK), n.tasks.has(TASK), n.reserved.has(TASK)))
    kept, rises = _same(o, n, "tasks", "reserved", "leases"), n.least_fence >= o.least_fence
    return And(rises, If(goes, And(gone, n.least_fence >= gate.fence(o)), kept))


def _forgetting(o: State, n: State, count: Term) -> Claims:
    named = Not(batch(o.event.tasks, count).each(lambda name: name != TASK))
    return {**_whole(n), "leases: each task that has ended is forgotten": _forgotten(o, n, named)}


def _refreshed(o: State, n: State, done: Form) -> Claims:
    lease = If(done(TASK), _lease(o, n, renewed=o.event.at), _same(o, n, "leases"))
    return _shape(n) | {"leases: each counts from now": lease}


def _promising(o: State, n: State, done: Form) -> Claims:
    row = If(done(TASK), room.is_promised(n.reserved, o.event), _same(o, n, "reserved"))
    return {"promises: each promise is kept on record": row}


def _closed(o: State, n: State) -> Term:
    return And(gate.is_closed(n), _lease(o, n, held=False, settled=True), ~n.reserved.has(TASK))


def _closing(o: State, n: State) -> Claims:
    this = And(o.task == TASK, o.leases.has(TASK), Not(o.bound.has(TASK)))
    kept = _same(o, n, "leases", "tasks", "reserved")
    return {"leases: just this task ends": If(this, _closed(o, n), kept)}


def _applied(o: State, n: State) -> Claims:
    e, task, was = o.event, gate.task_in(o.event), o.bound.has(TASK)
    leader, renewal = is_a(e, kinds.LeaderChanged), gate.is_about(e, kinds.LeaseRenewed)
    renewed = Implies(And(was, Or(leader, renewal)), _lease(o, n, renewed=e.at))
    seconds = n.lease_seconds == If(leader, e.lease_seconds, o.lease_seconds)
    success = And(gate.is_about(e, kinds.Finished), e.succeeded, o.leases.has(TASK))
    ends = And(was, gate.is_about(e, gate.ENDS), Not(is_a(e, gate.FREES)), Not(success))
    enters = And(gate.shows(e, seen.TaskSeen | kinds.Submitted), Not(o.leases.has(TASK)))
    found = And(gate.shows(e), n.bound.has(TASK))
    entered = And(n.tasks.get(TASK) == task, gate.fence(n) == o.least_fence + If(found, 1, 0))
    booked = n.bound[TASK].until == If(was, o.bound[TASK].until, room.end_of(task))
    named = Not(batch(e.tasks, size(e.tasks)).each(lambda name: name != TASK))
    named = If(is_a(e, kinds.Forgotten), named, gate.is_about(e, seen.TaskGone))
    return _taken_in(o, n, gate.alone(e)) | {
        "leases: a renewal or a new leader counts from now": And(renewed, seconds),
        "leases: a success ends the task": Implies(success, _closed(o, n)),
        "leases: one that ends is free": Implies(ends, _lease(o, n, held=False) & gate.waits(n)),
        "leases: a name is freed": Implies(is_a(e, gate.FREES), _forgotten(o, n, named)),
        "a new task is entered": Implies(enters, entered),
        "promises: a task that is found running is booked": Implies(found, booked),
    }


def _restoring(o: State, n: State, done: Form) -> Claims:
    lease = n.leases.get(TASK) == choose(done(TASK), o.saved[TASK], o.leases.get(TASK))
    return _shape(n) | {"leases: they are the snapshot's": lease}


_CONTRACTS = {
    add_postings: Contract(lambda o, n: _added(o, n, o.postings.has), loops=[_added]),
    Gate.__init__: Contract(lambda _, n: {"leases: fences begin at 0": gate.fence(n) == 0}),
    Gate.restore: Contract(lambda _, __: {}, loops=[_restoring]),
    Gate.postings: Contract(
        lambda o, n: _posted(o, n.result, True),
        loops=[_requested, _charged, _charged, _climbed, _climbed],
    ),
    Gate._post: Contract(lambda o, n: _rebound(o, n, o.row), lambda o: _whole(o) | _waiting(o)),
    Gate._unpost: Contract(_rebound, lambda o: _whole(o) | _bound(o)),
    Gate._post_again: Contract(lambda _, n: _whole(n), lambda o: _reposted(o, o), [_reposted]),
    Gate._level: Contract(_summed, lambda o: _known(o, o.rows), [_summed]),
    Gate._add_bound: Contract(lambda o, n: _held(o, n, o.bound.has), _shape, [_held]),
    Gate._check_starts: Contract(_starts_checked, _shape, [_arrived, _fit], _BLAMED),
    Gate._check_promises: Contract(
        _promises_checked,
        lambda o: _shape(o) | {"each start is known": And(*_known(o, o.starts).values())},
        [_gathered, _kept, _contested, _kept],
        _BLAMED,
    ),
    Gate.close: Contract(_closing),
    Gate._admit_pass: Contract(
        _passed, _whole, [_read, _read, _started, _reserved, _rebooked], _PASS
    ),
    Gate.apply: Contract(_applied, loops=[_promising, _refreshed, _forgetting]),
    Gate.admit: Contract(room.admitted, loops=[_counted, _facts], shows=_PASS),
}

PROOFS = gate.induction(Program(Gate, _CONTRACTS, partial(frames.changes, Gate)), _shape)
"""For each function that has a contract, what makes its conditions."""
