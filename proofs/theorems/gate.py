"""What is proved of the gate's public methods: quota, capacity and the single lease holder.

The constants stand for any one account, task, node and permit, so each claim holds for them all.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace as Record

from z3 import And, If, Implies, Ints, Not, Or, substitute

from apportion.core.gate.gate import Gate
from apportion.proofs.prover import terms
from apportion.proofs.prover.generator import Claims, Program, Run, State
from apportion.proofs.prover.terms import Term, cast, choose, every, is_a, opaque, size
from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.amounts import NODE, QUOTA, SLOTS, AccountKey
from apportion.spec.model.limits import Limits

Form = Callable[..., Term]  # A formula, of some terms.
ACCOUNT, TASK, HOST = opaque("account", AccountKey), opaque("task", str), opaque("node", str)
KIND, OWNER, RESOURCE, POOL, CLASS = PARTS = [*map(ACCOUNT.__getattr__, terms.hints_of(AccountKey))]
FENCE, SECONDS, GRACE, INDEX = Ints("fence seconds grace index")  # A permit's terms; any event.
# Its holder asked at ASKED by its own clock, which now reads CLOCK. Then, or as the present leader
# took over if that was later, the leader's clock read MARK and the holder's OWN.
ASKED, CLOCK, MARK, OWN = Ints("asked clock mark own")
REPORTS, GONE = kinds.Released | kinds.Finished, seen.BindFailed | seen.TaskGone
ENDS, FREES = REPORTS | GONE | kinds.LeaseExpired, kinds.Forgotten | seen.TaskGone
SETTINGS = kinds.NodeChanged | seen.NodeRemoved | kinds.PolicyChanged | seen.SettingsSeen

use: Form = lambda gate: gate.used.get(ACCOUNT, 0)
place: Form = lambda gate: choose(gate.bound.has(TASK), gate.bound[TASK].node, None)
fence: Form = lambda gate: If(gate.leases.has(TASK), gate.leases[TASK].fence, gate.least_fence)
waits: Form = lambda gate: And(gate.tasks.has(TASK), place(gate) == None)
is_closed: Form = lambda g: And(g.leases.has(TASK), Not(g.tasks.has(TASK)), place(g) == None)
is_held: Form = lambda gate: And(place(gate) != None, gate.leases[TASK].held, fence(gate) == FENCE)
backs: Form = lambda gate: And(is_held(gate), gate.tasks[TASK].grace >= GRACE)
is_timed: Form = lambda gate: And(gate.leases[TASK].renewed >= MARK, gate.lease_seconds >= SECONDS)
unchanged: Form = lambda old, new: And([getattr(old, n) == getattr(new, n) for n in vars(Gate())])
is_about: Form = lambda e, kind: And(is_a(e, kind), cast(e, kind).task == TASK)
task_in: Form = lambda e: cast(e, seen.TaskSeen | kinds.Submitted).task
shows: Form = lambda e, kind=seen.TaskSeen: And(is_a(e, kind), task_in(e).name == TASK)
starts: Form = lambda e: And(is_about(e, kinds.Placed), size(e.after) == 0)


def share(gate: State, task: Term, node: Term) -> Term:
    """What a task on a node counts for in the account. `definitions` says how much that is."""
    return opaque("share", int, gate.limits, gate.default_class, gate.labels.get(node), task, node)


def definitions(gate: State) -> list[Term]:
    task, node, limits = gate.task, gate.node, gate.limits
    is_under = partial(opaque, "is under the owner", bool, limits)
    is_limited: Form = lambda t: limits.ceilings.get(t, {}).has(ACCOUNT)
    pooled = opaque("is_in_pool", bool, limits, gate.labels[node], cast(POOL, str))
    in_class = Or(CLASS == None, opaque("class_of", str, limits, task, gate.default_class) == CLASS)
    in_pool = Or(POOL == None, And(gate.labels.has(node), pooled))
    tenant = opaque("tenant_of", str | None, limits, task)
    above = And(is_limited(OWNER), tenant != None, is_under(cast(tenant, str)))
    plain, charge = And(POOL == None, CLASS == None), task.quotas.get(OWNER, {}).get(RESOURCE, 0)
    applies = Or(And(above, in_class, in_pool), And(plain, KIND == NODE, node == OWNER))
    amount = If(And(plain, KIND == QUOTA), charge, If(applies, task.request.get(RESOURCE, 0), 0))
    by_parent: Form = lambda t: And(limits.parents.has(t), is_under(limits.parents[t]))
    return [
        share(gate, task, node) == If(amount > 0, amount, 0),
        And(is_under(OWNER), every(lambda t: Or(t == OWNER, is_under(t) == by_parent(t)))),
        every(lambda t: Implies(is_limited(t), And(t == OWNER, KIND != NODE, KIND != QUOTA))),
        opaque("new AccountKey", AccountKey, *PARTS) == ACCOUNT,  # Equal fields, equal keys.
    ]


def is_within(gate: State, level: Term) -> Term:
    """A node has none of what it does not list, but for pod slots. All else is unlimited."""
    room = gate.rooms.get(OWNER, {}).get(RESOURCE, choose(RESOURCE == SLOTS, None, 0))
    quota, limit = gate.quotas.get(OWNER, {}).get(RESOURCE), gate.limits.ceilings.get(OWNER, {})
    most = choose(KIND == NODE, room, choose(KIND == QUOTA, quota, limit.get(ACCOUNT)))
    return Or(most == None, level <= cast(most, int))


def always(gate: State) -> Claims:
    posted: Form = lambda t: If(gate.bound.has(t), gate.live[t].get(ACCOUNT, 0), 0)
    due: Form = lambda t: If(gate.bound.has(t), share(gate, gate.tasks[t], gate.bound[t].node), 0)
    summed = {"use is the sum of live postings": use(gate) == terms.total(posted)}
    return summed | {"every limit above a task is posted to": every(lambda t: posted(t) == due(t))}


def records(old: State, new: State, e: Term) -> dict[str, tuple[Form, Term, Term]]:
    """For each thing that the gate keeps: how to read it, whether `e` sets it, and the outcome."""
    node, task, placed = cast(e, kinds.NodeChanged).node, task_in(e), cast(e, kinds.Placed)
    joins, here = And(is_a(e, kinds.NodeChanged), node.name == HOST), placed.node == HOST
    moves = Or(joins, And(is_a(e, seen.NodeRemoved), here))
    sized, settings = Or(moves, And(is_a(e, kinds.NodeLost), here)), is_a(e, seen.SettingsSeen)
    found, ends = And(shows(e), task.node != None, task.node != ""), is_about(e, ENDS)
    granted = And(place(new) == placed.node, new.leases[TASK].held, fence(new) == fence(old) + 1)
    bound = If(found, Or(is_closed(old), place(new) == task.node), Implies(waits(old), granted))
    room, labels = choose(joins, node.allocatable, None), choose(joins, node.labels, None)
    limits = opaque("new Limits", Limits, e.policy)
    sets: Form = lambda read, when, value: (read, when, read(new) == value)
    return {
        "a node's size": sets(lambda g: g.rooms.get(HOST), sized, room),
        "a node's labelling": sets(lambda g: g.labels.get(HOST), moves, labels),
        "the policy": sets(lambda g: g.limits, is_a(e, kinds.PolicyChanged), limits),
        "each quota": sets(lambda g: g.quotas, settings, e.quotas),
        "the default class": sets(lambda g: g.default_class, settings, e.default_class),
        "a task's place": (place, Or(starts(e), found, ends), If(ends, place(new) == None, bound)),
    }


def batch(events: Term, count: Term) -> State:
    """Any one of the first `count` events; and how to speak of them all, or of those after it."""
    since: Form = lambda k, p: every(lambda i: Implies(And(k <= i, i < count), p(events[i])), int)
    each, later = partial(since, 0), partial(since, INDEX + 1)
    return Record(e=events[INDEX], within=And(INDEX >= 0, count > INDEX), each=each, later=later)


def alone(e: Term, there: bool = True) -> State:
    return Record(e=e, within=there, each=lambda p: Implies(there, p(e)), later=lambda _: True)


def follows(old: State, new: State, b: State, kept: Form = records) -> Claims:
    claims = {}
    for words, (read, sets, outcome) in kept(old, new, b.e).items():
        leaves: Form = lambda e, sets=sets: Not(substitute(sets, (b.e, e)))
        last = Implies(And(b.within, sets, b.later(leaves)), outcome)
        untouched = Implies(b.each(leaves), read(new) == read(old))
        claims[f"{words} is as the last event about it says"] = And(last, untouched)
    return claims


def steps(old: State, new: State, b: State, may_end: Form = lambda _: False) -> Claims:
    """What taking in some events does, whether they are admitted or replayed."""
    task, naming = new.tasks.get(TASK), seen.TaskSeen | kinds.Submitted
    last = And(b.within, shows(b.e), b.later(lambda e: Not(shows(e, naming))))
    untold = b.each(lambda e: Not(And(shows(e, naming), task == task_in(e))))
    given = And(Implies(last, task == task_in(b.e)), Implies(untold, task == old.tasks.get(TASK)))
    same = And(place(new) != None, fence(new) == fence(old))
    ended = And(is_closed(old), b.each(lambda e: Not(is_a(e, FREES))))
    timed = Implies(Or(is_timed(old), And(b.within, is_a(b.e, kinds.LeaderChanged))), is_timed(new))
    possible: Form = lambda e: And(  # What an event is like while the permit's task is alive.
        Implies(is_a(e, kinds.LeaderChanged), And(e.lease_seconds >= SECONDS, e.at >= MARK)),
        Implies(is_about(e, kinds.LeaseRenewed), e.at >= MARK),
        Implies(shows(e), task_in(e).grace >= GRACE),
        Implies(is_about(e, ENDS), may_end(e)),
    )
    alive = And(backs(old), b.each(possible))
    return follows(old, new, b) | {
        "a task is as an event last gave it": Implies(task != None, given),
        "leases: fences only rise, even if a name is used again": fence(new) >= fence(old),
        "leases: each attempt has a new fence": Implies(same, place(old) != None),
        "leases: a task that has ended stays so until forgotten": Implies(ended, is_closed(new)),
        "leases: a live permit keeps its lease": Implies(alive, And(backs(new), timed)),
    }


def admitted(old: State, new: State) -> Claims:
    b, accepted = batch(old.events, size(old.events)), new.result == None
    has: Form = lambda kind: And(b.within, is_about(b.e, kind))
    asker: Form = lambda e: If(is_a(e, kinds.Finished), e.fence, old.fence)
    unkilled = And(CLOCK < ASKED + SECONDS + GRACE, ASKED <= OWN, is_timed(old))
    lapse: Form = lambda e: And(unkilled, 10 * (e.at - MARK) <= 11 * (CLOCK - OWN) + 10)
    may_end: Form = lambda e: If(is_a(e, REPORTS), asker(e) != FENCE, And(~is_a(e, GONE), lapse(e)))
    decided = b.each(lambda e: Not(is_a(e, SETTINGS | seen.TaskSeen)))
    fits = Or(is_within(new, use(new)), use(new) <= use(old))
    told = And(old.fence == FENCE, old.tasks[TASK].grace >= GRACE, old.lease_seconds >= SECONDS)
    permit = And(has(kinds.LeaseRenewed), told, b.e.at >= MARK)
    once = And(size(old.events) == 1, place(old) != None, fence(old) == asker(b.e))
    once = And(once, Implies(And(has(kinds.Finished), b.e.succeeded), is_closed(new)))
    claims = steps(old, new, b, may_end) | {
        "use stays within the ceiling, or does not rise": Implies(decided, fits),
        "only a waiting task starts": Implies(And(b.within, starts(b.e)), waits(old)),
        "leases: a permit is backed by the lease": Implies(permit, And(backs(new), is_timed(new))),
        "leases: a result counts once, under the present fence": Implies(has(REPORTS), once),
    }
    refused = {"a refused batch changes nothing": Implies(Not(accepted), unchanged(old, new))}
    return refused | {words: Implies(accepted, claim) for words, claim in claims.items()}


def restored(old: State, new: State) -> Claims:
    lease = new.leases.get(TASK) == old.saved.get(TASK, old.leases.get(TASK))
    rest = new.least_fence == old.forgotten_fence, new.lease_seconds == old.seconds
    return follows(old, new, NO_EVENT) | {"leases: they are the snapshot's": And(lease, *rest)}


NO_EVENT = alone(opaque("no event", seen.AnyEvent), there=False)
STATEMENTS: dict[str, Form] = {
    "admit": admitted,
    "restore": restored,
    "__init__": lambda _, new: {"nothing is bound at first": place(new) == None},
    "apply": lambda old, new: steps(old, new, alone(old.event)),
    "close": lambda old, new: steps(old, new, NO_EVENT),
    "postings": lambda old, new: {"a look-up changes nothing": unchanged(old, new)},
}


def induction(hints: Program, more: Form) -> dict[Term, Form]:
    """The constructor makes the invariant true, and each method keeps it. `more` is part of it."""
    contracts, nothing = dict(hints.contracts), lambda _: dict[str, Term]()
    for name, method in vars(Gate).items():
        if callable(method) and (name[0] != "_" or name[1] == "_"):
            kept: Form = nothing if name == "postings" else lambda gate: more(gate) | always(gate)
            parts = contracts[method].ensures, kept, STATEMENTS[name]
            ensures: Form = lambda old, new, p=parts: p[0](old, new) | p[1](new) | p[2](old, new)
            requires = nothing if name == "__init__" else kept
            contracts[method] = contracts[method]._replace(requires=requires, ensures=ensures)
    program, given = Program(Gate, contracts, hints.changes), {Gate.postings: definitions}
    return {f: partial(Run, program, f, given.get(f, lambda _: ())) for f in contracts}
