"""report.html, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

NAME = '<script>document.title = "run"</script> & "é"'


def test_the_report_opens_offline_shows_its_pictures_and_keeps_a_name_as_text(api, tmp_path):
    if not (chromium := shutil.which("chromium")):
        assert not os.getenv("CI"), "CI must test in a browser"
        pytest.skip("chromium is not installed")
    system = api.system(settings='{"model": "muller", "kT": 0.9}')
    campaign = api.start(system, "100 ps", name=NAME, sampling={"random_seed": 1})
    states = api.finished(campaign)["n_states"]
    (tmp_path / "report.html").write_bytes(api.get(f"{campaign}/report").content)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.inner_text("h1") == NAME
        assert f"{states} states" in page.inner_text(".answer")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        assert (requests, messages) == ([page.url], [])
