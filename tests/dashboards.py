"""Looking at a run's dashboard, as its owner and as a stranger."""

import os
import shutil
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.commands import wait_for

ROUTES = [
    *("/", "/status", "/status/ws", "/health", "/metrics", "/sitemap.json", "/json/identity.json"),
    *("/info/main/exceptions.html", "/info/main/logs.html", "/info/main/workers.html", "/eventstream"),
    *("/statics/css/base.css", "/status?token=", "/status?token=0123", "/status?token=%C3%A9"),
]
FINISHED_TASKS = """() => Bokeh.documents.flatMap(page => [...page.all_models])
    .filter(model => model.data && model.data.worker_thread).flatMap(model => [...model.data.name])"""


def get(url, path, **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response


def assert_private(url):
    address = urlsplit(url)
    assert address.hostname == "127.0.0.1"
    assert {path: get(url, path).status for path in ROUTES} == dict.fromkeys(ROUTES, 403)
    cookie = get(url, f"{address.path}?{address.query}").headers["Set-Cookie"].partition(";")[0]
    assert get(url, "/info/main/logs.html", Cookie=cookie).status == 200
    assert get(url, "/info/main/logs.html", Cookie=cookie + "0").status == 403
    assert get(url, "/status/ws", Cookie=cookie, Origin="http://127.0.0.1:1").status == 403


def watch_tasks_move(url, advance):
    """Open the dashboard in Chromium, and see the blocks that `advance` lets finish appear."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.set_default_timeout(120_000)
        page.goto(url)
        page.wait_for_function("window.Bokeh && Bokeh.documents.length")

        def finished():
            return page.evaluate(FINISHED_TASKS).count("permutations")

        advance()
        before = wait_for(finished)
        advance()
        wait_for(lambda: finished() > before)
        browser.close()
