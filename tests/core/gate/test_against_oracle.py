"""The gate against an oracle that adds everything up anew, and against a replay of its events.

This reaches what the proof takes on trust: that `Limits` is the policy, and Python is as modelled.
"""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from apportion.core.gate.gate import Gate
from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.cluster import Node, Task
from apportion.spec.model.policy import Policy, TenantPolicy
from support.examples import search

NAMES, NODES = st.sampled_from("abcde"), st.sampled_from("mn")
AMOUNTS, TIMES = st.integers(0, 5), st.integers(1, 4)
PARENTS = {"org": None, "lab": "org", "team": "lab"}
LIMITS = st.dictionaries(st.sampled_from(["gpu", "gpu@fast"]), AMOUNTS)
DEFAULTS = st.sampled_from([None, None, "low", "high"])
TERMS = st.builds(
    TenantPolicy,
    default_class=DEFAULTS,
    limit=LIMITS,
    class_limits=st.dictionaries(st.just("low"), LIMITS),
)
POLICIES = st.fixed_dictionaries(dict.fromkeys(PARENTS, TERMS)).map(
    lambda terms: Policy(
        pools={"fast": {"speed": "high"}},
        tenants={name: replace(each, parent=PARENTS[name]) for name, each in terms.items()},
    )
)


def tasks(names=NAMES, nodes=None):
    return st.builds(
        Task,
        name=names,
        namespace=st.sampled_from([*PARENTS, "other"]),
        request=st.fixed_dictionaries({"gpu": st.integers(1, 3), "pods": st.just(1)}),
        class_name=st.sampled_from(["", "low", "high"]),
        quotas=st.dictionaries(st.just("q"), st.fixed_dictionaries({"gpu": AMOUNTS})),
        node=st.none() | (nodes if nodes is not None else st.none()),
    )


def at_zero(kind, **fields):
    return st.builds(kind, at=st.just(0), **fields)


def joining(names):
    room = st.fixed_dictionaries({"gpu": st.integers(2, 6)}, optional={"pods": AMOUNTS})
    labels = st.dictionaries(st.just("speed"), st.just("high"))
    return at_zero(kinds.NodeChanged, node=st.builds(Node, names, room, labels))


SETTINGS = at_zero(
    seen.SettingsSeen,
    default_class=st.sampled_from(["", "low"]),
    quotas=st.dictionaries(st.just("q"), st.fixed_dictionaries({"gpu": AMOUNTS})),
)
FACTS = st.one_of(
    at_zero(seen.TaskSeen, task=tasks(nodes=NODES)),
    at_zero(seen.TaskGone, task=NAMES),
    at_zero(seen.BindFailed, task=NAMES),
    at_zero(kinds.PolicyChanged, policy=POLICIES),
    at_zero(seen.NodeRemoved, node=NODES),
    joining(NODES),
    SETTINGS,
)
DECISIONS = st.one_of(
    at_zero(kinds.Placed, task=NAMES, node=NODES, after=st.just(()), until=st.none() | TIMES),
    at_zero(kinds.Promised, due=TIMES, nodes=st.dictionaries(NAMES, NODES, min_size=1, max_size=2)),
    at_zero(kinds.Rebooked, task=NAMES, until=TIMES),
)
FIRST = st.tuples(
    at_zero(kinds.PolicyChanged, policy=POLICIES),
    *(joining(st.just(name)) for name in "mn"),
    *(at_zero(seen.TaskSeen, task=tasks(st.just(name))) for name in "abcde"),
)
PASSES = st.lists(DECISIONS, min_size=1, max_size=3)
ENDS = dict.fromkeys("abcde", 4)


class Oracle:
    def __init__(self):
        self.policy, self.settings = Policy(), seen.SettingsSeen(at=0)
        self.nodes, self.tasks, self.bound, self.promised = {}, {}, {}, {}

    def take(self, event):
        match event:
            case kinds.PolicyChanged():
                self.policy = event.policy
            case seen.SettingsSeen():
                self.settings = event
            case kinds.NodeChanged():
                self.nodes[event.node.name] = event.node
            case seen.NodeRemoved():
                self.nodes.pop(event.node, None)
            case seen.TaskSeen(task=task):
                self.tasks[task.name] = task
                if task.node:
                    self.bound[task.name] = task.node, self.bound.get(task.name, ("", 99))[1]
            case seen.BindFailed():
                self.bound.pop(event.task, None)
            case seen.TaskGone():
                for table in (self.bound, self.tasks, self.promised):
                    table.pop(event.task, None)
            case kinds.Placed():
                self.bound[event.task] = event.node, event.until or 99
            case kinds.Promised():
                self.promised |= {name: (node, event.due) for name, node in event.nodes.items()}
            case kinds.Rebooked() if event.task in self.bound:
                self.bound[event.task] = self.bound[event.task][0], event.until

    def charges(self, name, node):
        """Each account, with its ceiling as the last part of its key."""
        task, host = self.tasks[name], self.nodes.get(node, Node(node, {}))
        yield ("node", node, "gpu", host.allocatable.get("gpu", 0)), task.request["gpu"]
        yield ("node", node, "pods", host.allocatable.get("pods", 99)), 1
        for quota, charge in task.quotas.items():
            yield (quota, self.settings.quotas.get(quota, {}).get("gpu", 99)), charge["gpu"]
        tenant = task.namespace if task.namespace in self.policy.tenants else None
        path, kind = [], task.class_name or self.settings.default_class
        while tenant:
            path.append((tenant, self.policy.tenants[tenant]))
            tenant = path[-1][1].parent
        if kind == self.settings.default_class:
            kind = next((terms.default_class for _, terms in path if terms.default_class), kind)
        for tenant, terms in path:
            for scope, limit in (("all", terms.limit), (kind, terms.class_limits.get(kind, {}))):
                for key, most in limit.items():
                    if key == "gpu" or host.labels:
                        yield (tenant, scope, key, most), task.request["gpu"]

    def load(self, places):
        found = Counter()
        for name, node in places.items():
            found.update(dict(self.charges(name, node)))
        return +found

    def accepts(self, events):
        placed = [e for e in events if isinstance(e, kinds.Placed)]
        starts = {e.task: e.node for e in placed}
        waiting = self.tasks.keys() - self.bound.keys()
        if (
            len(starts) < len(placed)
            or starts.keys() - waiting
            or {*starts.values()} - {*self.nodes}
        ):
            return False
        now = self.load({name: node for name, (node, _) in self.bound.items()} | starts)
        if any(now[account] > account[-1] for account in self.load(starts)):
            return False
        new = {
            t: (n, e.due)
            for e in events
            if isinstance(e, kinds.Promised)
            for t, n in e.nodes.items()
        }
        ahead = {t: row for t, row in (self.promised | new).items() if t in waiting - starts.keys()}
        ends = {}
        for e in events:
            if isinstance(e, kinds.Rebooked):
                ends[e.task] = e.until
            elif any(e is start for start in placed):
                ends.pop(e.task, None)
        for due in {due for _, due in ahead.values()}:
            owed = {t: node for t, (node, begin) in ahead.items() if begin <= due < ENDS[t]}
            started = {e.task: e.node for e in placed if (e.until or 99) > due}
            owed, started = (
                {t: n for t, n in rows.items() if ends.get(t, 99) > due} for rows in (owed, started)
            )
            held = {t: n for t, (n, end) in self.bound.items() if min(end, ends.get(t, end)) > due}
            added = self.load(started | {t: node for t, node in owed.items() if t in new})
            booked = self.load(owed | started | held)
            if any(booked[account] > account[-1] for account in added.keys() & self.load(owed)):
                return False
        return True


@search(1500, quick=150)
@given(FIRST, st.lists(PASSES | st.lists(FACTS, min_size=1, max_size=2), min_size=4, max_size=12))
def test_the_gate_admits_just_what_fits_and_a_replay_agrees(first, batches):
    gate, replica, oracle = Gate(), Gate(), Oracle()
    for batch in (first, *batches):
        fits = not isinstance(batch[0], kinds.Decision) or oracle.accepts(batch)
        assert (gate.admit(batch, 0, ENDS) is None) == fits
        for event in batch if fits else ():
            oracle.take(event)
            replica.apply(event)
        load = oracle.load({name: node for name, (node, _) in oracle.bound.items()})
        assert sorted(filter(None, gate.used.values())) == sorted(load.values())
        assert vars(gate) | {"limits": None} == vars(replica) | {"limits": None}
