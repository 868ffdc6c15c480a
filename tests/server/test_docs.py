"""/docs, and the examples in it."""

import json
import os
import re
import shutil
import subprocess

import httpx
import pytest
from playwright.sync_api import sync_playwright

from tsdar import InputError
from tsdar_server.api.examples import EXAMPLES


@pytest.fixture(scope="module")
def reference(api):
    return api.get(f"{api.root}/openapi.json").json()


@pytest.fixture(scope="module")
def calls(reference):
    return {
        f"{method.upper()} {path}": operation
        for path, operations in reference["paths"].items()
        for method, operation in operations.items()
    }


@pytest.fixture
def as_a_reader(api, dipeptide_pdb, tmp_path, monkeypatch):
    monkeypatch.setenv("TSDAR_URL", api.root)
    monkeypatch.setenv("TSDAR_TOKEN", api.headers["Authorization"].split()[1])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    shutil.copy(dipeptide_pdb, tmp_path)


def code(language, described):
    return "".join(re.findall(rf"```{language}\n(.*?)```", described["description"], re.DOTALL))


def test_every_call_has_an_example_and_every_one_of_the_api_has_it_in_python(calls):
    assert set(calls) == set(EXAMPLES), "add the route to api/examples.py, and its method to tsdar.Client"
    assert [call for call in calls if "/api/" in call and not code("python", calls[call])] == []


def test_each_example_works_and_makes_its_call(api, reference, calls, as_a_reader, monkeypatch):
    sent, send = [], httpx.Client.send

    def record(self, request, **options):
        sent.append(f"{request.method} {request.url.path}")
        return send(self, request, **options)

    def unless_for_want_of_weights(call, cause):
        assert call.endswith("/surface") and "weights" in cause, f"{call}: {cause}"

    monkeypatch.setattr(httpx.Client, "send", record)
    names = {}
    exec(code("python", reference["info"]), names)
    spare = None  # curl's own campaign. Only the one from Python is left to run, and curl shares it.
    for call in EXAMPLES:
        sent.clear()
        try:
            exec(code("python", calls[call]), names)
        except InputError as refusal:
            unless_for_want_of_weights(call, str(refusal))
        pattern = re.sub(r"\{\w+\}", "[^/]+", call)
        assert "/api/" not in call or any(re.fullmatch(pattern, request) for request in sent), call

        ids = {name.upper(): names[name].id for name in ("system", "campaign") if name in names}
        ids |= {"CAMPAIGN": spare} if call == "DELETE /api/v1/campaigns/{campaign_id}" else {}
        script = 'curl() { command curl -sS --fail-with-body "$@"; }\n' + code("sh", calls[call])
        done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=os.environ | ids)
        if done.returncode:
            unless_for_want_of_weights(call, done.stdout + done.stderr)
        if call == "POST /api/v1/campaigns":
            spare = json.loads(done.stdout)["id"]
            api.ok("POST", f"/campaigns/{spare}/cancel")

    assert names["model"].n_states == len(names["results"].states) == 2
    assert len(names["seeds"]) == 5 and len(names["bans"]) == 1
    assert names["committor"].shots + names["committor"].undecided == 10


def test_the_page_needs_nothing_from_outside_and_can_make_a_call(api, calls):
    if not (chromium := shutil.which("chromium")):
        assert not os.getenv("CI"), "CI must test in a browser"
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(120_000)
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", lambda error: messages.append(str(error)))
        page.goto(f"{api.root}/docs")
        page.click("button.authorize")
        assert page.locator(".opblock").count() == len(calls)
        page.fill(".auth-container input", api.headers["Authorization"].split()[1])
        page.click(".auth-btn-wrapper .authorize")
        page.click(".btn-done")
        page.click('[data-path="/api/v1/tokens/me"]')
        assert "client.caller()" in page.inner_text(".opblock-description")
        page.click(".try-out__btn")
        page.click(".execute")
        assert '"admin"' in page.inner_text(".live-responses-table")
    assert [url for url in requests if not url.startswith(f"{api.root}/")] == []
    assert messages == []
