"""What else is proved of the gate: it keeps promised room, and it refuses only with cause.

A pass `p` is the tables that the gate reads from its events, as `reading` says. Where it refuses
for want of room, `p.account` and `p.instant` are those that it was looking at.
"""

from types import SimpleNamespace

from z3 import And, If, Implies, Int, Not, Or

from apportion.proofs.prover.generator import Claims, State
from apportion.proofs.prover.terms import Term, cast, choose, every, is_a, size, total
from apportion.proofs.theorems import gate
from apportion.proofs.theorems.gate import ACCOUNT, TASK, Form, batch, is_about, share, starts
from apportion.spec.model import events as kinds
from apportion.spec.model.amounts import NODE
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.proposal import Code, Refusal

DUE = Int("due")  # Any one instant.
REBOOKS = kinds.Rebooked | kinds.Evicted | kinds.TimedOut

end_of: Form = lambda e: choose(e.until == None, FOREVER, cast(e.until, int))
promises: Form = lambda e: And(is_a(e, kinds.Promised), e.nodes.has(TASK))
has_row: Form = lambda rows, node: And(rows.has(TASK), rows[TASK].node == node)
is_promised: Form = lambda rows, e: And(has_row(rows, e.nodes[TASK]), rows[TASK].begin == e.due)
promise_of: Form = lambda old, p, t: choose(p.promised.has(t), p.promised[t], old.reserved[t])
refusal: Form = lambda new: cast(new.result, Refusal)
stays: Form = lambda p, t, at: p.rebooked.get(t, at + 1) > at  # The pass ends it no sooner.
accepting: Form = lambda new, claims: {w: Implies(new.result == None, c) for w, c in claims.items()}


def bookings(old: State, new: State, e: Term) -> dict[str, tuple[Form, Term, Term]]:
    """As `gate.records`, for times."""
    end: Form = lambda g: choose(g.bound.has(TASK), g.bound[TASK].until, None)
    rebooks = is_about(e, REBOOKS | kinds.Cancelled)
    books = If(rebooks, new.bound.has(TASK), And(starts(e), gate.waits(old)))
    moves = Or(rebooks, starts(e), gate.shows(e), is_about(e, gate.ENDS))
    changes = Or(promises(e), is_a(e, gate.FREES | kinds.Finished))
    promised = Implies(promises(e), is_promised(new.reserved, e))
    return {
        "promises: a booking's end": (end, moves, Implies(books, end(new) == end_of(e))),
        "promises: a promise": (lambda g: g.reserved.get(TASK), changes, promised),
    }


def _tables(_: State, p: State, e: Term) -> dict[str, tuple[Form, Term, Term]]:
    row, rebooks = p.starts[TASK], Or(starts(e), is_about(e, REBOOKS))
    start = has_row(p.starts, cast(e, kinds.Placed).node), row.begin == e.at, row.until == end_of(e)
    end = p.rebooked.get(TASK) == choose(starts(e), None, end_of(e))
    promise = is_promised(p.promised, e)
    return {
        "a start": (lambda p: p.starts.get(TASK), starts(e), And(start)),
        "promises: a new promise": (lambda p: p.promised.get(TASK), promises(e), promise),
        "promises: a new end": (lambda p: p.rebooked.get(TASK), rebooks, end),
    }


def reading(p: State, events: Term, count: Term) -> Claims:
    empty = {name: cast({}, getattr(p, name).hint) for name in ("starts", "promised", "rebooked")}
    tables = gate.follows(SimpleNamespace(**empty), p, batch(events, count), _tables)
    return tables | {"promises: now is read": Implies(count > 0, p.now == events[count - 1].at)}


def is_ahead(old: State, p: State, t: Term) -> Term:
    """Whether a task still waits for a promise that is not yet due."""
    known = And(old.ends.has(t), old.tasks.has(t), Or(p.promised.has(t), old.reserved.has(t)))
    return And(known, promise_of(old, p, t).begin > p.now, ~p.starts.has(t), ~old.bound.has(t))


def level(old: State, rows: Term, among: Form, instant: Term = None) -> Term:
    """What some rows count for: at an instant, or all together."""
    covers: Form = lambda t: And(rows[t].begin <= instant, instant < rows[t].until)
    lasts: Form = lambda t: instant is None or And(covers(t), stays(old, t, instant))
    part: Form = lambda t: share(old, old.tasks[t], rows[t].node)
    return total(lambda t: If(And(among(t), lasts(t)), part(t), 0))


def held(old: State, p: State, among: Form, at: Term) -> Term:
    """A booking that the pass lengthens counts to its old end only."""
    lasts: Form = lambda t: And(among(t), old.bound[t].until > at, stays(p, t, at))
    return total(lambda t: If(lasts(t), old.live[t].get(ACCOUNT, 0), 0))


def is_overbooked(old: State, p: State) -> Term:
    """A promise falls due, and the pass adds to an account that is then promised and overfull."""
    row: Form = lambda t: promise_of(old, p, t)
    books: Form = lambda t: And(is_ahead(old, p, t), row(t).begin <= DUE, old.ends[t] > DUE)
    owed: Form = lambda t: If(books(t) & stays(p, t, DUE), share(old, old.tasks[t], row(t).node), 0)
    runs: Form = lambda t: And(p.starts.has(t), p.starts[t].begin <= DUE, p.starts[t].until > DUE)
    part: Form = lambda t: share(old, old.tasks[t], p.starts[t].node)
    started: Form = lambda t: If(runs(t) & stays(p, t, DUE), part(t), 0)
    added = total(lambda t: started(t) + If(p.promised.has(t), owed(t), 0))
    booked = total(started) + total(owed) + held(old, p, old.bound.has, DUE)
    falls_due = Not(every(lambda t: Not(And(is_ahead(old, p, t), row(t).begin == DUE))))
    return And(falls_due, total(owed) > 0, added > 0, Not(gate.is_within(old, booked)))


def obstacles(old: State, p: State, t: Term) -> dict[Code, Term]:
    return {
        Code.UNKNOWN_TASK: Not(old.tasks.has(t)),
        Code.UNKNOWN_NODE: Not(old.rooms.has(p.starts[t].node)),
        Code.LEASE_TAKEN: Or(old.bound.has(t), old.leases[t].held, old.leases[t].settled),
    }


def blames_a_start(old: State, p: State) -> Term:
    t, code, added = refusal(p).task, refusal(p).code, level(old, p.starts, p.starts.has)
    named = [And(code == c, p.starts.has(t), cause) for c, cause in obstacles(old, p, t).items()]
    on_node, fits = code == Code.NODE_FULL, gate.is_within(old, gate.use(old) + added)
    full = Implies(p.account == ACCOUNT, And(added > 0, Not(fits), on_node == (gate.KIND == NODE)))
    return Or(*named, And(Or(on_node, code == Code.LIMIT_EXCEEDED), full))


def blames_a_promise(old: State, p: State) -> Term:
    this = And(p.account == ACCOUNT, p.instant == DUE)
    return And(refusal(p).code == Code.ROOM_PROMISED, Implies(this, is_overbooked(old, p)))


def passed(old: State, p: State) -> Claims:
    b, count = batch(old.events, size(old.events)), size(old.events)
    opens: Form = lambda i: And(i >= 0, i < count, starts(old.events[i]))
    once = every(lambda i: every(lambda j: Implies(And(opens(i), opens(j)), i == j), int), int)
    twice = And(refusal(p).code == Code.NAMED_TWICE, Implies(refusal(p).task == TASK, Not(once)))
    read = And(*reading(p, old.events, count).values())
    cause = Or(twice, And(read, Or(blames_a_start(old, p), blames_a_promise(old, p))))
    free = And(b.later(lambda e: Not(starts(e))), Not(Or(*obstacles(old, p, TASK).values())))
    claims = {
        "a task starts once, on a node that takes tasks": Implies(opens(gate.INDEX), free),
        "promises: no pass takes room that is promised": And(read, Not(is_overbooked(old, p))),
    }
    return {**accepting(p, claims), "refusals: each has a cause": Implies(p.result != None, cause)}


def admitted(old: State, new: State) -> Claims:
    count, e, accepted = size(old.events), old.events[0], new.result == None
    b, task, code = batch(old.events, count), cast(e, kinds.LeaseEvent).task, refusal(new).code
    is_pass = b.each(lambda e: is_a(e, kinds.Decision))
    is_lease = And(count == 1, is_a(e, kinds.LeaseEvent))
    are_facts = b.each(lambda e: Not(is_a(e, kinds.Decision | kinds.LeaseEvent)))
    lease, span = old.leases[task], old.lease_seconds + old.tasks[task].grace
    expiry, fence = is_a(e, kinds.LeaseExpired), If(is_a(e, kinds.Finished), e.fence, old.fence)
    is_due = If(expiry, 10 * (e.at - lease.renewed) >= 11 * span + 10, fence == lease.fence)
    why = If(And(expiry, old.bound.has(task)), int(Code.LEASE_NOT_EXPIRED), int(Code.NOT_HOLDER))
    judged = If(And(old.bound.has(task), lease.held, is_due), accepted, And(~accepted, code == why))
    mixed = And(Not(accepted), code == Code.MIXED_BATCH)
    return {words: Implies(is_pass, claim) for words, claim in passed(old, new).items()} | {
        **accepting(new, gate.follows(old, new, b, bookings)),
        "refusals: a fact is never refused": Implies(And(are_facts, count > 0), accepted),
        "refusals: a mixed batch is refused": Implies(Not(Or(is_pass, is_lease, are_facts)), mixed),
        "expiry: a holder is heard, and a lease expires on time": Implies(is_lease, judged),
    }
