"""What `kube` writes into a namespace names nothing of another tenant's."""

import random
import re
from functools import cache
from types import SimpleNamespace

from msgspec.structs import replace

from apportion.core.cycle import run_cycle
from apportion.core.explain.readers import reader_of
from apportion.core.explain.waiting import why_waiting
from apportion.core.state.observed.tracked import refusal_budget
from apportion.service.kube.effects.notices import notices
from apportion.service.kube.effects.orders import Orders
from apportion.service.kube.writes import Ref
from apportion.solver.scout import EarliestScout
from apportion.solver.search import propose
from apportion.spec.output.phrases import Say, show
from support.build import NOW, cluster, node, plan, pod, state, term

TEAMS = ("amber", "birch", "cedar")
POLICIES = (
    "",
    "aging: 1h",
    "tenants: {amber: {guarantee: {GPU: 4}}, birch: {guarantee: {GPU: 4}}}",
    "aging: 1h\ntenants: {amber: {eviction_budget: 0/1h}, birch: {guarantee: {GPU: 8}}}",
)
CLASSES = """
classes:
  slow: {priority: 0, min_runtime: 2h}
  fixed: {priority: 0, preemptible: false}
  firm: {priority: 0, max_runtime: 9h}
"""


def random_state(seed):
    dice, nodes = random.Random(seed), [node("n1", 4), node("n2", 4)]
    pods, gangs, budgets = [], {}, {f"{team}/web": seed % 2 for team in TEAMS}
    for number, host in enumerate(("n1", "n1", "n2", "n2", None, None, None)):
        team = dice.choice(TEAMS)
        gang = f"{team}/group" if not host and dice.random() < 0.3 else None
        gangs.update({gang: gangs.get(gang, 0) + 1} if gang else {})
        fields = {
            "class_name": dice.choice(("", "", "slow", "fixed", "firm")) if host else "",
            "priority": 0 if host else dice.choice((0, 0, 5)),
            "age": dice.choice((60, 5000)),
            "service": bool(host) and dice.random() < 0.2,
            "budgets": (f"{team}/web",) if host and dice.random() < 0.3 else (),
            "labels": {"app": "x"},
            "rules": {"anti_affinity": (term("x"),)} if dice.random() < 0.1 else None,
        }
        gpus = dice.choice((2, 2, 1) if host else (1, 2, 4))
        pods.append(pod(f"{team}/p{number}", gpus, on=host, gang=gang, **fields))
    facts = cluster(*nodes, *pods, gangs=gangs, budgets=budgets)
    return state(facts, dice.choice(POLICIES) + CLASSES)


@cache
def outcomes():
    found = []
    for seed in range(150):
        now = random_state(seed)
        for _ in range(2):
            found.append(run_cycle(now, lambda each: propose(each, 0.05), EarliestScout(1)))
            now = now.after(found[-1].events)
    return found


def strangers(name, text):
    return {team for team in TEAMS if team in text} - {name.partition("/")[0]}


def test_no_condition_holds_a_foreign_name():
    hidden = set()
    for outcome in outcomes():
        for name, notice in notices(outcome):
            assert not strangers(name, notice.showing.message), notice
        for job, why in why_waiting(outcome).items():
            if strangers(job.name, show(why.cause)):
                hidden.update(re.findall(r"Say\.(\w+)", repr(why.cause)))
    assert hidden >= {"BLOCKED", "AWAITS", "OVER_BUDGET", "ROOM_RESERVED", "GUARANTEED", "ENDLESS"}


def test_no_event_holds_a_foreign_name():
    feed, hidden = SimpleNamespace(ref=lambda name: Ref(name, "uid")), 0
    for outcome in outcomes():
        orders = Orders(feed, outcome)
        stops = [stop.note for stops in orders.stops.values() for stop in stops]
        for note in (*orders.notes, *stops):
            assert not strangers(note.about.name, note.message), note
            hidden += "another tenant's pod" in note.message
    assert hidden > 20


def crowded():
    running = [pod(f"{space}/{name}", 1, on="n", age=9) for space, name in ("ax", "by", "cz", "dw")]
    return cluster(node("n", 4), *running, pod("a/big", 4, age=4000), budgets={"c/z": 0})


def test_a_tenant_reads_its_own_names_and_a_count_of_the_rest():
    outcome = run_cycle(state(crowded(), "tenants: {lab: {namespaces: [a, b]}}"), None)
    message = dict(notices(outcome))["a/big"].showing.message
    assert "waits for a/x, b/y and 2 pods of other tenants to end" in message


def test_plan_names_them_all():
    assert "waits for a/x, b/y, c/z and 1 more to end" in plan(crowded()).pending[0].message


def test_a_cause_that_is_already_text_is_covered_too():
    reader = reader_of(state(crowded(), now=NOW), "a/big")
    assert reader.text("a/big cannot run beside b/y; see nvidia.com/gpu, or the budget c/z.") == (
        "a/big cannot run beside another tenant's pod; see nvidia.com/gpu, "
        "or the budget of another tenant."
    )


def test_a_refused_eviction_names_its_pod_only_to_that_tenant():
    name = refusal_budget("b/y", reclaimed=False)
    now, phrase = state(replace(crowded(), budgets={name: 0})), Say.DISRUPTION_BUDGET(name=name)
    assert reader_of(now, "b/y").show(phrase) == f"disruption budget {name}"
    assert "budget of another tenant's pod (its eviction" in reader_of(now, "a/big").show(phrase)


def test_a_pod_cannot_learn_names_by_guessing_them():
    reader = reader_of(state(crowded()), "a/big")
    assert reader.show(Say.GATED(gates=("b/y", "b/none"))).endswith("b/y, b/none")
