"""The live dashboard, in a real browser."""

import gzip
import json
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.server.browsing import HOSTILE, RELEASED, chromium, downloaded, plot, shown_frame, traces, visiting

SETTINGS = """
system.solvent = "vacuum"
sampling.random_seed = 1
model.features = {kind = "distances", selection = "not element H"}
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def api(serve, tmp_path_factory):
    """A service that begins with one finished campaign."""
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "tsdar.db").write_bytes(gzip.decompress(RELEASED.read_bytes()))
    with serve(folder, "--workers", "1") as api:
        (api.released,) = api.all("/campaigns")
        yield api


@pytest.fixture
def signed_in(browser, api):
    @contextmanager
    def visit(token=None, **options):
        with visiting(browser, f"{api.root}/", **options) as page:
            page.fill("[name=token]", token or api.headers["Authorization"].split()[1])
            page.click("#sign-in button")
            expect(page.locator("#sign-out")).to_be_visible()
            yield page

    return visit


def test_a_system_goes_from_the_form_to_a_downloaded_structure(api, signed_in, dipeptide_pdb):
    with signed_in(refusals=[422]) as page:
        systems = len(api.all("/systems"))
        page.set_input_files("[name=folder]", dipeptide_pdb.parent)
        expect(page.locator("[name=campaign_file]")).not_to_have_value("")
        page.fill("[name=campaign_file]", SETTINGS)
        page.fill("[name=name]", HOSTILE)
        page.fill("[name=budget]", "50")
        page.click("#submit button")
        expect(page.locator("#submit .notice")).to_contain_text("sampling.budget: 50 has no unit")
        assert len(api.all("/systems")) == systems

        page.fill("[name=budget]", "1 µs")
        page.click("#submit button")
        page.hover("#status [data-post$=pause]")
        page.mouse.down()
        with page.expect_request_finished(lambda request: request.url.endswith("/status")):
            page.evaluate("() => { document.getElementById('status').lastHtml = ''; fetchStatus(); }")
        page.wait_for_timeout(100)
        page.mouse.up()
        expect(page.locator("#status .badge")).to_have_text("paused")
        campaign = f"/campaigns/{page.url.partition('campaign=')[2]}"
        assert api.ok("GET", campaign)["status"] == "paused"
        assert page.inner_text("main h1") == HOSTILE
        api.ok("PATCH", campaign, json={"sampling": {"budget": "60 ps"}})
        page.click("#status [data-post$=resume]")
        api.until(campaign, lambda answer: answer["status"] != "paused")
        found = api.finished(campaign) and api.ok("GET", f"{campaign}/results")

        expect(page.locator(".headline")).to_contain_text("of dynamics, tsdar found")
        page.click("#states [data-pick='0']")
        segment, frame = shown_frame(page)
        assert (segment, frame) == (found["states"][0]["segment"], found["states"][0]["frame"])
        assert (
            downloaded(page, ".download") == api.get(f"{campaign}/segments/{segment}/frames/{frame}").content
        )
        assert json.loads(downloaded(page, "[data-name='results.json']"))["name"] == HOSTILE

        names = [each["name"] for each in api.all(f"{campaign}/coordinates")]
        expect(page.locator("#map-x option")).to_have_count(len(names))
        name = min(set(names[4:]) - set(page.evaluate("Object.keys(planes.axes)")))
        page.select_option("#map-y", name)
        page.wait_for_function("name => name in planes.axes", arg=name)
        expect(plot(page, "Where the campaign").locator(".ytitle")).to_have_text(f"{name} (nm)")
        assert all(0.1 < y < 1 for y in traces(page, "Where the campaign")[0]["y"])

        page.click(".bar >> text=Campaigns")
        expect(page.locator("#campaigns")).to_contain_text(HOSTILE)
        expect(page.locator("#workers")).to_contain_text("of 1 slot busy")


def test_the_mechanism_is_computed_between_the_selections_that_are_typed(api, signed_in):
    with signed_in(width=380, refusals=[422]) as page:
        page.click(f"[href$='{api.released['id']}']")
        page.fill("#explain-first", "resname XYZ")
        page.click("#explain button")
        expect(page.locator("#mechanism .notice:visible")).to_contain_text("XYZ")
        page.fill("#explain-first", "resname ACE")
        page.click("#explain button")
        expect(page.locator("#mechanism li").first).to_be_visible()
        assert (
            api.ok("GET", f"/campaigns/{api.released['id']}/mechanism")["settings"]["first"] == "resname ACE"
        )
        expect(page.locator("#explain-first")).to_have_value("resname ACE")


def test_a_reader_sees_failures_with_their_causes_and_can_change_nothing(api, signed_in, tmp_path):
    (broken := tmp_path / "<b>broken.pdb").write_text("not a structure")
    cause = api.system([broken])["error"]
    token = api.ok("POST", "/tokens", json={"name": "dashboard-reader", "role": "read"})["token"]
    with signed_in(token=token, width=380, refusals=[401]) as page:
        expect(page.locator(".failures")).to_contain_text(cause)
        expect(page.locator("#submit")).to_be_hidden()
        assert page.locator("[data-post]").count() == 0

        api.ok("DELETE", "/tokens/dashboard-reader")
        expect(page.locator("#sign-in .notice")).to_contain_text("revoked")
        (tmp_path / "tsdar.token").write_text(api.headers["Authorization"].split()[1] + "\n")
        page.set_input_files("#sign-in [name=file]", tmp_path / "tsdar.token")
        expect(page.locator("#submit")).to_be_visible()


def test_the_answer_waits_neither_for_the_status_nor_for_plotly(browser, api):
    with browser.new_context() as context:
        context.add_init_script(f"sessionStorage.token = '{api.headers['Authorization'].split()[1]}'")
        context.route(re.compile("/status|/tokens/|plotly"), lambda _: None)  # never answered
        page = context.new_page()
        page.goto(f"{api.root}/?campaign={api.released['id']}", wait_until="commit")
        expect(page.locator(".headline")).to_be_visible()


def test_a_library_is_compressed_for_those_who_accept_that(api):
    plain, packed = (
        api.get(f"{api.root}/static/plotly.js", headers={"Accept-Encoding": encoding})
        for encoding in ("identity", "gzip")
    )
    assert packed.content == plain.content and packed.num_bytes_downloaded < plain.num_bytes_downloaded / 2


def test_frames_without_weights_give_no_surface(api):
    surface = f"/campaigns/{api.released['id']}/surface"
    assert "no Boltzmann weights" in api.get(surface).json()["detail"]
    assert "Did you mean 'phi ALA2'" in api.get(surface, params={"x": "phi ALA"}).json()["detail"]


def test_the_pages_hold_no_data_and_admit_only_their_own_scripts(api):
    anonymous = {"Authorization": ""}
    page = api.get(f"{api.root}/", headers=anonymous)
    assert "script-src 'self';" in page.headers["Content-Security-Policy"]
    assert api.get("/views/service", headers=anonymous).status_code == 401
    assert api.get(f"{api.root}/static/assets.py").status_code == 404
    assert api.get(f"{api.root}/", params={"campaign": HOSTILE}).status_code == 422


def test_the_service_imports_mdtraj_before_two_threads_can_race_to():
    script = "import sys, tsdar_server.api.app; sys.exit('mdtraj' not in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
