"""A real Chromium: the one on PATH, or the one that APPORTION_CHROMIUM names."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

# These need Chromium, so pytest runs them only when the files are named: `make test-browser`.
collect_ignore_glob = ["test_*.py"]

QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@pytest.fixture(scope="module")
def chromium():
    names = [os.environ.get("APPORTION_CHROMIUM") or name for name in ("chromium", "google-chrome")]
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "no browser: install chromium, or set APPORTION_CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(chromium, pages, tmp_path):
    """Opens one of `pages`. Every test also fails on a request, a console message or an error."""
    file = tmp_path / "page.html"
    requests, complaints, opened = [], [], []

    def show(name, width=1400, **options):
        file.write_text(pages[name], encoding="utf-8")
        page = chromium.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        opened.append(page)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(file.as_uri())
        return page

    yield show
    for page in opened:
        page.close()
    assert requests == [file.as_uri()] * len(opened)
    assert complaints == []
