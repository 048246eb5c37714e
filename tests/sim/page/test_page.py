import html
import re

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from apportion.sim.page import render
from apportion.sim.page.axes import TimeAxis, WaitAxis, round_share
from apportion.sim.page.headlines import headlines
from apportion.sim.page.nodes import timeline
from apportion.sim.page.shapes import stack
from apportion.sim.page.shares import shares
from apportion.sim.page.tenants import TenantColours
from apportion.sim.page.waits import waits
from apportion.sim.record import JobRecord
from apportion.sim.report import Promises, Simulation
from apportion.sim.scenarios.scenario import Outage
from support.samples.simulations import FAILED, GPU, MARKUP, PASSED, busy_run, job, run, simulation


def text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.partition("<body>")[2])).split())


def drawn(chart, *runs):
    return chart(runs, TenantColours(runs), TimeAxis.over(runs))


@pytest.mark.parametrize(
    ("runs", "checks", "opening"),
    [
        (1, None, "1 of 1 job succeeded"),
        (3, None, "3 runs compared"),
        (1, [PASSED], "Passed 1 check The gate judged apportion."),
        (
            2,
            [PASSED, FAILED],
            "Failed 1 of 2 checks The gate judged 2 apportion against 1 apportion. "
            "failed wait.p95 cluster 1m → 2m 1 check passed",
        ),
    ],
)
def test_the_verdict_comes_first(runs, checks, opening):
    page = render(simulation(*[run([job("lab", 0, 50)])] * runs, checks=checks))
    assert text(page).startswith(opening)


def test_a_flooding_tenant_does_not_hide_the_quiet_ones():
    jobs = [job("flood", 80, 90)] * 50 + [job(name, 5, 10) for name in "abc"]
    rows = {row.metric: row.cells[0].text for row in headlines([run(jobs)])}
    assert (rows["wait.p95"], rows["tenant=*:wait.p95"]) == ("1m20s", "5s")


def test_the_best_figure_is_marked_only_where_runs_differ():
    early, late = run([job("lab", 10, 60)]), run([job("lab", 40, 90)])
    early = replace(
        early, promises=Promises(made=4, kept=3, moved=0, withdrawn=0, missed=1, open=0)
    )
    rows = {row.metric: row.cells for row in headlines([early, late])}
    assert [(cell.text, cell.bar, cell.best) for cell in rows["wait.p95"]] == [
        ("10s", 25, True),
        ("40s", 100, False),
    ]
    assert [cell.best for cell in rows["utilisation"]] == [False, False]
    assert [(cell.text, cell.best) for cell in rows["promises.missed"]] == [
        ("1 of 4", False),
        ("none made", False),
    ]


def test_layers_stack_and_an_empty_one_is_left_out():
    heights = np.array([[1, 1, 0], [0, 0, 0], [0, 2, 2]], dtype=float)
    assert stack(["a", "b", "c"], heights, 2.5) == [
        ("c", "M0 0H0V1H1V3H2V2H2.5V0z"),
        ("a", "M0 0H0V1H2V0H2.5V0z"),
    ]


@pytest.mark.parametrize(("share", "top"), [(0, 0.01), (0.25, 0.3), (1.0000004, 1), (1.5, 1.6)])
def test_a_share_axis_ends_on_a_round_number(share, top):
    assert round_share(share) == top


def test_axes_have_units():
    assert TimeAxis(8 * 3600).ticks == [(0, "0s"), (25, "2h"), (50, "4h"), (75, "6h"), (100, "8h")]
    assert [label for _, label in WaitAxis(3600).ticks] == ["0s", "10s", "1m", "10m", "1h"]


def test_runs_of_different_lengths_share_their_axes():
    short, long = run([job("lab", 0, 100)]), run([job("lab", 0, 400, request={GPU: 4})], end=400)
    chart = drawn(shares, short, long)
    assert chart.top == 1
    assert [panel.span * panel.step for panel in chart.panels] == [400, 400]
    assert [panel.moments[-1].until for panel in chart.panels] == [100, 400]
    assert [panel.moments[-1].named for panel in chart.panels] == [
        [("lab", 0.25, 0)],
        [("lab", 1, 0)],
    ]


def test_merged_steps_keep_each_tenants_mean_share():
    busy = busy_run(5, 4, 200)
    panel = drawn(shares, *[busy] * 6).panels[0]
    assert panel.step > busy.series.step
    for tenant in busy.tenants:
        seconds = sum(
            share * (moment.until - moment.since)
            for moment in panel.moments
            for name, share, _ in moment.named
            if name == tenant.name
        )
        assert seconds / busy.seconds == pytest.approx(tenant.share, abs=1e-5)


def test_waits_lead_with_the_worst_and_count_a_job_that_never_started():
    stuck = JobRecord(submission=job("b", 0, 1, name="stuck", submit=20).submission, tenant="b")
    first, second = waits([run([job("a", 30, 40), stuck]), run([job("a", 0, 10)])]).panels
    assert [(name, own.wait.p95) for name, own in first.tenants] == [("b", 80), ("a", 30)]
    assert second.tenants[0] == ("b", None)
    assert [(wait, each.name) for wait, each in first.slowest] == [(80, "stuck"), (30, "job")]


def test_groups_of_nodes_add_up_to_the_utilisation():
    busy = busy_run(10, 100, 1000)
    (rows,) = drawn(timeline, busy).panels
    assert [len(row.nodes) for row in rows] == [5] * 20
    assert np.mean([row.held for row in rows]) == pytest.approx(busy.utilisation[GPU], abs=1e-3)
    assert "The 100 nodes are aggregated" in text(render(simulation(busy)))


def test_a_node_without_gpus_is_measured_by_its_cpu():
    mixed = run([job("lab", 0, 100), job("lab", 0, 100, "n1", request={"cpu": 6000})], ("n0", "n1"))
    mixed = replace(mixed, nodes={"n1": {"cpu": 8000}, "n0": mixed.nodes["n0"]})
    (rows,) = drawn(timeline, mixed).panels
    assert [(row.nodes, row.held) for row in rows] == [(["n0"], 0.25), (["n1"], 0.75)]


def test_incidents_are_marked_and_outages_that_overlap_count_once():
    outages = (Outage(20, ("n0",), 30), Outage(40, ("n0",)))
    troubled = run([job("lab", 0, 10)], outages=outages, changes=(10,))
    assert drawn(timeline, troubled).panels[0][0].lost == "M20 0H20V32H100V0z"
    assert (
        "A the policy changes at 10s B 1 node lost at 20s, back at 50s "
        "C 1 node lost at 40s, for good"
    ) in text(render(simulation(troubled)))


def test_empty_runs_and_missing_figures_are_drawn():
    refused = JobRecord(submission=job("b", 0, 1).submission, tenant="b", state="refused")
    assert text(render(simulation())).startswith("0 runs compared")
    assert text(render(simulation(run([], (), end=0)))).startswith("0 of 0 jobs succeeded")
    page = text(render(simulation(run([], end=0), run([refused], end=0), run([job("a", 0, 9)]))))
    assert "no job to measure" in page
    assert "not in this run" in page
    assert not re.search(r"\b(nan|inf|None)\b", page)


def test_names_stay_text():
    name = f"{MARKUP}\u202e\x00\udc80"
    check = replace(FAILED, subject=name, message=name)
    odd = busy_run(2, 2, 20, prefix=name)
    page = render(simulation(odd, checks=[check], workload=name, notes=(name,)))
    assert "<img" not in page
    assert page.count("</style>") == 1
    assert page.replace("\n", "").isprintable()


def test_the_same_figures_give_the_same_page_in_any_order_of_keys():
    given = simulation(busy_run(9, 4, 100))
    shuffled = msgspec.json.decode(msgspec.json.encode(given), type=Simulation)
    series = shuffled.runs[0].series
    series = replace(series, shares=dict(reversed(series.shares.items())))
    assert render(simulation(replace(shuffled.runs[0], series=series))) == render(given)


@pytest.mark.parametrize(
    ("tenants", "nodes"), [(50, 64), pytest.param(200, 1500, marks=pytest.mark.long)]
)
def test_the_page_stays_small(tenants, nodes):
    busy = busy_run(tenants, nodes, 8000, prefix="machine-learning-")
    assert len(render(simulation(*[busy] * 6)).encode()) < 2_000_000
