"""Pages in headless Chromium, where any error or outside request fails the test."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

HOSTILE = '<script>document.title = "run"</script><a href="x"><b>%{x}</b></a> & "é"'
PATIENCE_MS = 120_000
RELEASED = Path(__file__).with_name("stored") / "format-0001.db.gz"  # 100 ps of alanine dipeptide, two states


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        assert not os.getenv("CI"), "CI must test in a browser"
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def visiting(browser, url, width=1280, refusals=()):
    """`refusals` are the HTTP statuses that the visit is meant to meet, which a browser logs as errors."""
    offline = url.startswith("file:")
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=offline)
    page.set_default_timeout(PATIENCE_MS)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    try:
        page.goto(url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("main a[href='x'], main b").count() == 0 and page.title() != "run"
    finally:
        page.close()
        unexpected = [error for error in errors if not any(f"status of {code}" in error for code in refusals)]
        assert not unexpected, unexpected
    home = url if offline else "/".join(url.split("/")[:3]) + "/"
    assert [each for each in requests if not each.startswith((home, "blob:", "data:"))] == []


def plot(page, title):
    """A figure, once it has been scrolled to and drawn."""
    found = page.locator(f".plot[aria-label^='{title}']").first
    found.scroll_into_view_if_needed()
    found.locator(".main-svg").first.wait_for()
    return found


def traces(page, title):
    """After any redrawing that has been asked for."""
    return plot(page, title).evaluate("plot => new Promise((done) => setTimeout(() => done(plot.data)))")


def click_point(page, title, pick):
    """With the mouse, where the figure has drawn that pick."""
    figure = plot(page, title)
    x, y = figure.evaluate(
        """(plot, pick) => {
            const trace = plot.data.find((each) => each.customdata?.includes(pick));
            const [at, { xaxis, yaxis }] = [trace.customdata.indexOf(pick), plot._fullLayout];
            return [xaxis._offset + xaxis.l2p(trace.x[at]), yaxis._offset + yaxis.l2p(trace.y[at])];
        }""",
        pick,
    )
    figure.click(position={"x": x, "y": y}, force=True)


def shown_frame(page):
    """The (segment, frame) in the viewer, once it is there."""
    return tuple(
        map(int, page.wait_for_selector("#inspector[data-shown]").get_attribute("data-shown").split(":"))
    )


def downloaded(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path().read_bytes()
