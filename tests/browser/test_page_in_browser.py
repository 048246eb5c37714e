"""A simulation's page in a real Chromium."""

import pytest
from msgspec.structs import replace

from apportion.sim.page import render
from support.samples.simulations import FAILED, MARKUP, PASSED, busy_run, job, run, simulation

DESKTOP, PHONE = 1400, 360


@pytest.fixture(scope="module")
def pages():
    few = [busy_run(3, 8, 300, seed=seed) for seed in range(2)]
    many = busy_run(50, 100, 2000)
    odd = busy_run(3, 4, 60, prefix=MARKUP)
    long = busy_run(3, 4, 60, prefix="W" * 300)
    check = replace(FAILED, subject=f"tenant={'W' * 300}")
    simulations = {
        "gate": simulation(*few, checks=[PASSED, FAILED]),
        "one run": simulation(few[0]),
        "fifty tenants": simulation(*[many] * 5, busy_run(50, 100, 2000, seed=1)),
        "markup": simulation(odd, odd, workload=MARKUP, notes=(MARKUP,)),
        "long names": simulation(long, long, checks=[check], workload="W" * 300),
        "empty": simulation(run([], (), end=0)),
        "half": simulation(run([job("lab", 50, 100, request={"nvidia.com/gpu": 2})])),
    }
    return {name: render(each) for name, each in simulations.items()}


def boxes(page, selector):
    return [each.bounding_box() for each in page.locator(selector).all()]


def style(page, selector, name):
    script = "(all, name) => all.map(each => getComputedStyle(each)[name])"
    return page.locator(selector).evaluate_all(script, name)


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_verdict_comes_first_without_javascript(show, width):
    page = show("gate", width, java_script_enabled=False)
    assert page.inner_text("body").startswith("Failed 1 of 2 checks\n")
    failed = page.get_by_text("1m → 2m").bounding_box()
    assert failed["y"] + failed["height"] < 400
    tops = [page.locator(f"#{name}").bounding_box()["y"] for name in ("shares", "waits", "nodes")]
    assert failed["y"] < tops[0] < tops[1] < tops[2]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize(
    "name", ["gate", "one run", "fifty tenants", "markup", "long names", "empty"]
)
def test_nothing_overflows_and_no_figure_wraps(show, name, width):
    page = show(name, width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    script = "all => all.map(each => each.getClientRects().length)"
    assert set(page.locator(".headlines td div > :first-child").evaluate_all(script)) == {1}


def test_names_stay_text(show):
    page = show("markup")
    assert page.locator("img, script").count() == 0
    assert page.title() == f"{MARKUP} · apportion"
    assert page.inner_text("#notes li") == MARKUP
    assert page.locator("#shares .key li").first.get_attribute("title") == f"{MARKUP}team-0"
    slowest = page.locator(".slowest li").first
    assert slowest.inner_text().startswith(MARKUP[:20])
    assert slowest.get_attribute("title").startswith(f"{MARKUP}job-")


def test_runs_stand_side_by_side_and_stack_on_a_phone(show):
    left, right = boxes(show("gate"), ".stacked .plot")
    assert (left["y"], left["width"]) == (right["y"], right["width"])
    assert left["x"] + left["width"] < right["x"]
    upper, lower = boxes(show("gate", PHONE), ".stacked .plot")
    assert upper["x"] == lower["x"]
    assert upper["y"] + upper["height"] < lower["y"]


def test_a_tenant_has_one_colour_in_every_chart(show):
    page = show("gate")
    colours = []
    for name in ("team-0", "team-1", "team-2"):
        keys = style(page, f".key [title={name}] .swatch", "backgroundColor")
        shares = style(page, f".strip[title^={name}] .plot:not(.waiting) path:not(.due)", "fill")
        waits = style(page, f".wait[title^={name}] circle", "fill")
        assert keys == shares == waits == keys[:1] * 2
        colours.append(keys[0])
    assert len(set(colours)) == 3
    assert set(style(page, ".node .plot:not(.lost) path", "fill")) == set(colours)


def test_half_a_node_for_half_the_time_is_drawn_so_and_told_on_hover(show):
    page = show("half")
    (row,), (held,) = boxes(page, ".node .idle"), boxes(page, ".node path")
    quarter = {
        "x": row["x"] + row["width"] / 2,
        "y": row["y"] + row["height"] / 2,
        "width": row["width"] / 2,
        "height": row["height"] / 2,
    }
    assert held == pytest.approx(quarter, abs=0.5)
    page.locator(".node .plot").hover(position={"x": row["width"] * 0.755, "y": 5})
    assert page.text_content("rect:hover title") == "1m15s to 1m16s: 50.0% held\nlab: 50.0%"


def test_long_lists_fold_on_a_phone_and_print_whole(show):
    page = show("fifty tenants", PHONE, java_script_enabled=False)
    rows = page.locator("#waits figure").first.locator(".wait:visible")
    assert rows.count() == 12
    page.locator("#waits .unfold").click()
    assert rows.count() == 50
    page.emulate_media(media="print")
    assert page.locator("#shares figure").first.locator(".strip:visible").count() == 50


def test_it_is_dark_when_asked_but_not_on_paper(show):
    page = show("gate", color_scheme="dark")
    assert style(page, "body", "backgroundColor") == ["rgb(20, 24, 29)"]
    page.emulate_media(media="print")
    assert style(page, "body", "backgroundColor") == ["rgb(255, 255, 255)"]
