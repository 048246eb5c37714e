"""What the text says, and that it stays short."""

import json
import re

import pytest
from msgspec.structs import fields, replace

from apportion import api
from apportion.cli.plan.text import write_plan
from apportion.cli.terminal.page import Column, Page
from apportion.spec.model.events import EvictionReason
from apportion.spec.output import plan as records
from apportion.spec.output.plan import PendingReason
from support import build
from support.paths import ROOT

RUSH = ROOT / "examples/gpu-rush"
STARTER = ("examples/bounded-wait/cluster.yaml", "--policy", "examples/bounded-wait/policy.yaml")
LONG = "platform-inference/recommendation-ranker-canary-7d9f8c6b5d-x2x9k"


@pytest.fixture(scope="module")
def rush():
    return api.plan(
        api.load_cluster([RUSH / "cluster.yaml"]), api.load_policy(RUSH / "policy.yaml")
    )


@pytest.fixture(scope="module")
def huge(rush):
    """Thousands of rows, in which the remarkable ones come last."""
    many = range(1000)
    idle = replace(rush.tenants[0], started=0)
    return replace(
        rush,
        placements=tuple(replace(rush.placements[0], task=f"new/p{i}") for i in many),
        preemptions=(
            *(replace(rush.preemptions[0], victim=f"old/p{i}") for i in many),
            replace(rush.preemptions[0], victim="old/orphan", owner=None),
        ),
        pending=(
            *(replace(rush.pending[0], task=f"late/p{i}", message=f"m{i // 4}") for i in many),
            replace(rush.pending[0], task="late/giant", reason=PendingReason.SHAPE),
        ),
        tenants=(
            *(replace(idle, tenant=f"idle{i}") for i in many),
            replace(idle, tenant="parent"),
            replace(idle, tenant="busy", parent="parent", evicted=9),
        ),
        skipped={f"Kind{i}": 1 for i in many},
        warnings=tuple(f"warning{i}" for i in many),
    )


def text_of(plan, policy=None, **options):
    page = Page(**options)
    write_plan(page, plan, policy or api.Policy())
    return str(page)


def prose(text):
    return " ".join(text.split())


def test_the_summary_comes_first(rush):
    assert text_of(rush).splitlines()[:5] == [
        "Plan for 3 nodes at 2025-03-03T09:30:00Z",
        "  Start    7 pods with 7 GPUs, once other pods are gone",
        "  Evict    7 pods with 7 GPUs, losing 8.2 GPU-hours and 32.7 CPU-hours",
        "  Wait     27 pods asking for 27 GPUs: 27 quota",
        "  GPUs     12 of 12 in use afterwards (100%)",
    ]


def test_the_summary_says_how_waiting_ends(rush):
    assert text_of(rush).splitlines()[5].startswith("  Waiting  ends in turn: after 1h,")
    assert "Promises" not in text_of(rush)


def test_a_promised_gang_is_one_row(output_of):
    text = output_of("plan", *STARTER)
    assert text.split("\n\n")[3].splitlines() == [
        "Promises",
        "  START BY              GPUS  PODS",
        "  2025-03-03T10:00:50Z    16  vision/pretrain-0 and 1 more",
    ]
    assert "Waiting bounded for jobs that end or yield" in prose(text)
    assert "claimed: 1 pod who speech/distil" in prose(text)


def test_the_soonest_promises_are_kept(rush):
    pending = tuple(
        replace(rush.pending[0], task=f"t/p{day}", start_by=f"2025-03-{day:02}T00:00:00Z")
        for day in range(20, 0, -1)
    )
    text = text_of(replace(rush, pending=pending))
    assert re.findall(r"Z +1  t/p(\d+)", text) == [str(day) for day in range(1, 13)]
    assert "Not shown: 8 later promises" in text


def test_each_reason_to_evict_has_its_own_heading(rush):
    preemptions = tuple(replace(rush.preemptions[0], reason=reason) for reason in EvictionReason)
    assert re.findall("Evictions (.*)", text_of(replace(rush, preemptions=preemptions))) == [
        "to reclaim a guarantee",
        "for a higher priority",
        "to keep a promise",
        "to restore fair shares",
    ]


def test_the_solver_takes_no_credit_for_evictions_that_keep_a_promise(rush):
    starved = replace(rush.preemptions[0], reason=EvictionReason.STARVATION)
    assert "victim" not in text_of(replace(rush, preemptions=(starved,)))
    mixed = replace(rush, preemptions=(starved, *rush.preemptions[1:]))
    assert "proved best (evictions for promises aside)" in prose(text_of(mixed))


def test_a_story_leads_with_the_promise(output_of):
    text = prose(output_of("plan", *STARTER, "--explain", "vision/pretrain-1"))
    assert "(capacity): promised batch-1, batch-2, to start by 2025-03-03T10:00:50Z;" in text


def test_tenants_form_a_tree(rush):
    assert text_of(rush).split("\n\n")[1].splitlines() == [
        "Tenants",
        "  TENANT       RESOURCE            USE  GUARANTEE  LIMIT  START  EVICT  WAIT",
        "  api          nvidia.com/gpu   0 -> 4          4             4",
        "  research     nvidia.com/gpu  12 -> 8          8             3      7    27",
        "    batch      nvidia.com/gpu  12 -> 5          5                    7",
        "    notebooks  nvidia.com/gpu   0 -> 3          2      3      3           27",
    ]


def test_messages_that_differ_only_in_the_place_in_the_queue_are_printed_once(rush):
    shared = rush.pending[0].message.removesuffix(" (it is first in the queue)")
    assert len({each.message for each in rush.pending}) > 1
    assert prose(text_of(rush)).count(shared) == 1


@pytest.mark.parametrize(
    ("bound", "words"), [(5, "need at least 5 victims"), (0, "no lower bound on victims")]
)
def test_an_unproved_plan_is_never_called_optimal(rush, bound, words):
    solver = replace(rush.solver, status="feasible", victims_lower_bound=bound)
    text = prose(text_of(replace(rush, solver=solver)))
    assert "optimal" not in text
    assert "not proved best" in text
    assert words in text


def test_the_floor_on_victims_says_at_which_priority_it_holds():
    small = [build.pod(f"a/small{n}", 1, on="m", priority=10) for n in range(8)]
    large = build.pod("a/large", 8, on="n", priority=20)
    nodes = build.node("m", 8), build.node("n", 8)
    urgent = [build.pod(f"b/urgent{n}", 8, priority=99) for n in range(2)]
    one, two = (build.plan(build.cluster(*nodes, *small, large, *urgent[:n])) for n in (1, 2))
    assert "at least 8 victims, unless one has a priority above 10" in prose(text_of(one))
    assert "at least 9 victims, unless more go at some priority above 10" in prose(text_of(two))


def test_a_budget_that_is_overridden_is_named():
    borrower = build.pod("a/borrower", 8, on="n", budgets=("a/kept",))
    owner = build.pod("b/owner", 8, age=600)
    facts = build.cluster(build.node("n", 8), borrower, owner, budgets={"a/kept": 0})
    text = prose(text_of(build.plan(facts, "tenants: {b: {guarantee: {GPU: 8}}}")))
    assert "(1 despite a disruption budget)" in text
    assert "the disruption budget a/kept" in text


def test_optimal_speaks_of_the_cost_that_the_policy_chose(rush):
    assert "number of victims are proved best" in prose(text_of(rush))
    assert "lost work are proved best" in prose(text_of(rush, api.Policy(victim_cost="work")))


def test_a_huge_plan_stays_short_and_counts_what_it_leaves_out(huge):
    text = text_of(huge)
    assert len(text.splitlines()) < 100
    assert re.findall(r"Not shown: (.*?); see --all", prose(text)) == [
        "995 more warnings",
        "990 more tenants",
        "988 more starts",
        "989 more evictions",
        "984 pods with 246 other messages",
    ]


def test_a_cut_keeps_what_is_remarkable(huge):
    text = text_of(huge)
    assert "old/orphan *" in text and "* has no owner" in text
    assert "late/giant" in text
    assert re.search(r"\n  parent .*\n    busy ", text)


def test_all_names_everything(huge):
    text = text_of(huge, everything=True)
    assert "--all" not in text
    for stem in ("new/p", "old/p", "late/p", "idle", "Kind", "warning"):
        assert len(set(re.findall(rf"{stem}\d+", text))) == 1000


def test_the_all_flag_reaches_the_page(output_of, dump):
    cluster = dump({}, {f"lab/p{index}": (1, {}) for index in range(5)})
    assert "lab/p4" not in output_of("plan", cluster)
    assert "lab/p4" in output_of("plan", cluster, "--all")


def test_table_cells_are_escaped_and_never_markup():
    page = Page(colour=True)
    page.table([Column("A")], [["[red]\x1b[2J\n"]])
    assert str(page).splitlines()[1:] == [r"  [red]\x1b[2J\n"]


def test_long_names_stay_whole_in_a_pipe_and_on_a_terminal(rush):
    plan = replace(rush, placements=(replace(rush.placements[0], task=LONG, after=(LONG,)),))
    assert [line.count(LONG) for line in text_of(plan).splitlines() if LONG in line] == [2]
    folded = text_of(plan, terminal_width=80)
    assert folded.count(LONG) == 2
    assert max(map(len, folded.splitlines())) <= 80


def test_wide_characters_keep_columns_in_line():
    page = Page()
    page.table([Column("A"), Column("B")], [["門門", "x"], ["abc", "y"]])
    assert str(page).splitlines()[1:] == ["  門門  x", "  abc   y"]


def test_colour_changes_nothing_else(huge):
    assert re.sub(r"\x1b\[[\d;]*m", "", text_of(huge, colour=True)) == text_of(huge)


def test_an_idle_cluster_gets_only_a_summary(output_of, dump):
    text = output_of("plan", dump({"n1": 8}, {}, {"apiVersion": "v1", "kind": "Service"}))
    assert prose(text).startswith("Plan for 1 node Start nothing Evict nothing Wait nothing")
    assert "Skipped 1 Service" in prose(text)
    assert "\n\n" not in text


def test_a_story_says_what_would_let_the_pod_start(output_of, dump):
    text = prose(output_of("plan", dump({"n1": 8}, {"lab/big": (9, {})}), "--explain", "lab/big"))
    assert text.startswith("lab/big It waits (shape)")
    assert "What would let it start Ask for less" in text


@pytest.mark.parametrize(
    ("scheduler", "is_misspelt"),
    [
        *((name, True) for name in ("aportion", "apporiton", "Apportion", "apportion-scheduler")),
        *((name, False) for name in ("default-scheduler", "volcano", "koord-scheduler")),
    ],
)
def test_a_story_says_that_the_pod_is_not_ours(output_of, dump, scheduler, is_misspelt):
    cluster = dump({"n1": 8}, {"lab/a": (1, {"schedulerName": scheduler})})
    story = json.loads(output_of("plan", cluster, "--explain", "lab/a", "-o", "json"))
    words = "looks like a misspelling of apportion" if is_misspelt else "leaves it to that"
    assert words in story["decision"][-1] and repr(scheduler) in story["decision"][-1]
    assert (words in prose(output_of("plan", cluster))) == is_misspelt


@pytest.mark.parametrize(
    "spec", [{}, {"schedulerName": "apportion"}, {"schedulerName": "aportion", "nodeName": "n1"}]
)
def test_a_scheduler_goes_unmentioned_if_it_is_ours_or_unnamed_or_done(output_of, dump, spec):
    cluster = dump({"n1": 8}, {"lab/a": (1, spec)})
    for flags in ((), ("--explain", "lab/a")):
        assert "schedulerName" not in output_of("plan", cluster, *flags)


def test_the_reference_names_every_json_field():
    reference = (ROOT / "docs/plan.md").read_text()
    kinds = [kind for kind in vars(records).values() if getattr(kind, "__struct_fields__", ())]
    names = {field.encode_name for kind in kinds for field in fields(kind)}
    assert {name for name in names if f"`{name}`" not in reference} == set()
