"""The status page in a real Chromium."""

import pytest

from apportion.service.status_page import render
from support.samples import statuses
from support.samples.simulations import MARKUP
from support.service.lab import TOKEN, Lab
from support.waiting import until

HOSTILE = f"{MARKUP}<script>alert(1)</script>\u202e\x1b[2J"


@pytest.fixture(scope="module")
def pages():
    marks = {"busy": "", "hostile": HOSTILE, "long": "W" * 120}
    return {name: render(statuses.busy(mark)) for name, mark in marks.items()} | {
        "empty": render(statuses.empty())
    }


def row(page, section, text):
    return page.locator(f"#{section} tbody tr", has_text=text)


def test_a_share_is_drawn_against_its_guarantee_and_the_cluster(show):
    meter = row(show("busy"), "shares", "speech").locator(".meter").first
    whole, within, beyond = (meter.locator(k).bounding_box() for k in (".idle", ".c0", ".c1"))
    assert within["width"] / whole["width"] == pytest.approx(8 / 32, abs=0.01)
    assert beyond["width"] / whole["width"] == pytest.approx(4 / 32, abs=0.01)
    mark = meter.locator(".guarantee").bounding_box()
    assert mark["x"] + mark["width"] / 2 == pytest.approx(beyond["x"], abs=1)


def test_the_queue_nodes_and_preemptions_say_why(show):
    page = show("busy")
    for section, name, words in (
        ("queue", "pretrain", ["fragmentation", "42m", "in 25m", "2025-03-03T09:55:00Z"]),
        ("queue", "sweep-7", ["quota", "holds 12 of its 12", "no promise"]),
        ("machines", "gpu-4", ["silent for 45s", "4 of 8"]),
        ("preemptions", "sweep-7", ["2m30s ago", "reclaim", "vision/segment"]),
    ):
        text = row(page, section, name).inner_text()
        assert [word for word in words if word not in text] == []
    assert "And 1 more job." in page.locator("#queue").inner_text()


def test_hostile_names_stay_text(show):
    tags = "() => [...document.querySelectorAll('*')].map(each => each.tagName)"
    assert show("hostile").evaluate(tags) == show("busy").evaluate(tags)
    text = show("hostile").locator("main").inner_text()
    assert f"{MARKUP}<script>".replace("'", "") in text.replace("\\'", "").replace("'", "")
    assert not {"\u202e", "\x1b"} & set(text)


@pytest.mark.parametrize("name", ["busy", "long", "empty"])
@pytest.mark.parametrize("width", [360, 900, 1400])
def test_nothing_runs_off_the_side(show, name, width):
    assert show(name, width).evaluate("document.documentElement.scrollWidth") <= width


def test_a_real_server_shows_a_hostile_name_to_a_browser_that_has_a_token(chromium, tmp_path):
    name = "<img src=x onerror=alert(1)>\"'&{{7*7}}"
    with (
        Lab(tmp_path) as lab,
        chromium.new_page(http_credentials={"username": "me", "password": TOKEN}) as page,
    ):
        lab.serve()
        lab.agent()
        lab.submit(name, "true", tenant="<b>", node_selector={"<i>": "<u>"})
        until(lambda: lab.client.job("<b>", name).reason)
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(lab.url)
        assert page.locator("#queue tbody th").inner_text() == f"<b>/{name}"
        assert "constraint" in page.locator("#queue").inner_text()
        assert (page.locator("img, u").count(), complaints) == (0, [])
