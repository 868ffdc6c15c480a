"""The service as a client sees it, on both databases."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import islice

import httpx
import mdtraj
import numpy as np
import openmm
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.processes import listening_hosts, wait_for
from tsdar.trained_model import TrainedModel


@pytest.fixture(scope="module")
def api(serve, new_database_url, tmp_path_factory):
    with serve(
        tmp_path_factory.mktemp("service"), "--workers", "2", TSDAR_DATABASE_URL=new_database_url()
    ) as api:
        yield api


@pytest.fixture(scope="module")
def muller(api):
    return api.system(settings='{"model": "muller", "kT": 0.4}')


@pytest.fixture(scope="module")
def dipeptide(api, dipeptide_pdb):
    return api.system([dipeptide_pdb], '{"solvent": "vacuum"}')


@pytest.fixture(scope="module")
def campaign(api, dipeptide):
    path = api.start(dipeptide, "300 ps", sampling={"random_seed": 1})
    api.finished(path)
    return str(path)


def bearer(api, name, role):
    return {
        "Authorization": f"Bearer {api.ok('POST', '/tokens', json={'name': name, 'role': role})['token']}"
    }


def download(api, url, path, **query):
    response = api.get(url, params=query)
    assert response.is_success, response.text
    path.write_bytes(response.content)
    return str(path)


def test_only_the_probes_and_the_docs_answer_without_the_token(api):
    with httpx.Client(base_url=api.root, trust_env=False) as stranger:
        assert stranger.get("/healthz").json() == {"status": "ok"}
        assert stranger.get("/readyz").json() == {"status": "ok", "slots": 2}
        paths = [path for path in stranger.get("/openapi.json").json()["paths"] if path.startswith("/api")]
        assert len(paths) > 10
        for path in [*paths, "/api/v1/worker/tasks/1", "/metrics"]:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}):
                refused = stranger.get(path, headers=headers)
                assert (refused.status_code, refused.headers["content-type"]) == (
                    401,
                    "application/problem+json",
                )


def test_nothing_listens_beyond_loopback(api):
    assert listening_hosts(api.process.pid) == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("role", "allowed"),
    [
        ("read", {"look"}),
        ("write", {"look", "change"}),
        ("worker", {"work"}),
        ("admin", {"look", "change", "grant"}),
    ],
)
def test_a_token_does_only_what_its_role_allows(api, role, allowed):
    requests = {
        "look": [
            ("GET", "/campaigns"),
            ("GET", "/workers"),
            ("GET", "/tokens/me"),
            ("GET", f"{api.root}/metrics"),
        ],
        "change": [
            ("POST", "/campaigns"),
            ("POST", "/systems"),
            ("PATCH", "/campaigns/x"),
            ("DELETE", "/campaigns/x"),
        ],
        "work": [("GET", "/worker/tasks/x"), ("PUT", "/worker/tasks/x/result"), ("GET", "/worker/hello")],
        "grant": [("GET", "/tokens"), ("POST", "/tokens"), ("DELETE", "/tokens/x"), ("DELETE", "/tokens/me")],
    }
    headers = {} if role == "admin" else bearer(api, f"a-{role}", role)
    for kind, calls in requests.items():
        for method, path in calls:
            status = api.request(method, path, headers=headers).status_code
            assert status != 401 and (status != 403) == (kind in allowed), (method, path, status)


def test_a_revoked_token_is_refused_at_once_and_its_stream_ends(api, muller):
    headers = bearer(api, "ada@lab", "read")
    assert api.ok("GET", "/tokens/me", headers=headers) == {"name": "ada@lab", "role": "read"}
    assert api.post("/tokens", json={"name": "ada@lab", "role": "write"}).status_code == 409
    assert [set(token) for token in api.all("/tokens") if token["name"] == "ada@lab"] == [
        {"name", "role", "created_at"}
    ]

    endless = api.start(muller, "1 ms")
    with api.stream("GET", f"{endless}/events", headers=headers) as stream:
        api.ok("DELETE", "/tokens/ada@lab")
        assert len(list(islice(stream.iter_lines(), 200))) < 200
    assert api.ok("GET", endless)["status"] == "running"
    api.ok("DELETE", endless)
    assert api.get("/campaigns", headers=headers).status_code == 401
    assert api.delete("/tokens/ada@lab").status_code == 404


def test_the_token_commands_create_list_and_revoke(api, tsdar):
    def token(*arguments, status=0):
        variables = {"TSDAR_URL": api.root, "TSDAR_TOKEN": api.headers["Authorization"].split()[1]}
        return tsdar("token", *arguments, status=status, env=os.environ | variables).stdout

    headers = {"Authorization": f"Bearer {token('create', 'grace', '--role', 'write').strip()}"}
    assert api.ok("GET", "/tokens/me", headers=headers) == {"name": "grace", "role": "write"}
    assert ["grace", "write"] in [line.split()[:2] for line in token("list").splitlines()]
    token("revoke", "grace")
    assert api.get("/tokens/me", headers=headers).status_code == 401


def test_a_post_that_is_sent_again_or_many_times_at_once_starts_one_campaign(api, muller):
    def post(key="k1", budget="0 ps", **headers):
        body = {"system_id": muller["id"], "sampling": {"budget": budget}}
        return api.post("/campaigns", json=body, headers={"Idempotency-Key": key} | headers)

    before = len(api.all("/campaigns"))
    assert post(budget="10").status_code == 422  # a refusal does not use the key up
    with ThreadPoolExecutor(8) as senders:
        answers = [*senders.map(lambda _: post(), range(8)), post()]
    assert [(answer.status_code, answer.json()) for answer in answers] == [(201, answers[0].json())] * 9
    assert "different request" in post(budget="1 ps").json()["detail"]
    assert len(api.all("/campaigns")) == before + 1
    for kind in (
        "application/json",
        "multipart/form-data",
        "application/x-www-form-urlencoded",
        "text/plain",
    ):
        for path in ("/campaigns", "/systems"):
            headers = {"Idempotency-Key": "k3", "Content-Type": kind}
            assert api.post(path, content=b"{\xff", headers=headers).is_client_error
    others = [post(key="k2"), post(**bearer(api, "another", "write"))]
    assert len({answer.json()["id"] for answer in (answers[0], *others)}) == 3


def test_an_upload_that_is_sent_again_is_stored_once(api, dipeptide, dipeptide_pdb):
    def post(path, content, **form):
        files = {"files": ("a.pdb", content)}
        return api.post(path, files=files, data=form, headers={"Idempotency-Key": path})

    campaign, content = api.start(dipeptide, "0 ps"), dipeptide_pdb.read_bytes()
    for path, listed, form in (
        ("/systems", "/systems", {"topology_only": "true"}),
        (f"{campaign}/trajectories", f"{campaign}/segments", {"frame_interval": "1 ps"}),
    ):
        before = len(api.all(listed))
        first, second = post(path, content, **form), post(path, content, **form)
        assert first.is_success and (first.status_code, first.json()) == (second.status_code, second.json())
        assert post(path, content.replace(b"ALA", b"GLY"), **form).status_code == 422
        assert len(api.all(listed)) == before + 1
    assert sha256(content).hexdigest() in api.get("/systems").text.partition(dipeptide["id"])[2]
    api.ok("DELETE", campaign)


def test_metrics_and_the_list_of_workers_agree_with_the_campaign(api, campaign):
    families = text_string_to_metric_families(api.get(f"{api.root}/metrics").text)
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    done = api.ok("GET", campaign)
    assert samples["tsdar_campaign_frames", done["id"]] == done["frames"]
    assert samples["tsdar_campaign_simulated_picoseconds", done["id"]] == done["simulated_ps"]
    assert samples["tsdar_slots", "cpu", "idle"] + samples["tsdar_slots", "cpu", "busy"] == 2
    assert samples["tsdar_request_seconds_count", "start_campaign", "201"] >= 1
    assert (samples["tsdar_stalled",], samples["tsdar_database_up",]) == (0, 1)
    assert [(slot["platform"], slot["gpu"]) for slot in api.all("/workers")] == [("CPU", None)] * 2


def test_a_campaign_spends_exactly_its_budget_and_the_controller_never_loads_torch(api, campaign):
    done = api.ok("GET", campaign)
    assert (done["simulated_ps"], done["frames"], done["stop_reason"]) == (300, 1500, "budget")
    assert sum(segment["frames"] for segment in api.all(f"{campaign}/segments")) == 1500
    rounds = api.all(f"{campaign}/rounds")
    assert [item["number"] for item in rounds] == list(range(1, done["rounds"] + 1))
    assert rounds[-1]["frames"] == 1500
    assert api.ok("GET", f"{campaign}/rounds/2") == rounds[1]
    assert not [mapped for mapped in psutil.Process(api.process.pid).memory_maps() if "torch" in mapped.path]


def test_every_seed_records_its_parent_score_and_reason_and_every_segment_its_random_seed(api, campaign):
    segments = api.all(f"{campaign}/segments")
    assert len({segment["random_seed"] for segment in segments}) == len(segments)
    seeded = [segment for segment in segments if segment["round"]]
    assert len(seeded) > len(segments) / 2
    assert {segment["kind"] for segment in seeded} == {"sampling", "walker"}
    for segment in seeded:
        assert segment["parent"]["segment"] < segment["number"]
        assert 0 <= segment["ood_score"] <= 2
        assert segment["reason"].startswith(("explore", "refine"))


def test_seeds_come_ranked_and_their_structures_have_the_score_that_is_claimed(api, campaign, tmp_path):
    seeds = api.ok("GET", f"{campaign}/seeds?count=8")["items"]
    scores = [seed["ood_score"] for seed in seeds]
    assert len(seeds) == 8 and scores == sorted(scores, reverse=True)
    assert api.ok("GET", f"{campaign}/seeds?count=1&policy=ood")["items"][0]["ood_score"] >= scores[0]
    model = TrainedModel.load(download(api, f"{campaign}/model", tmp_path / "model"))
    xyz = np.concatenate(
        [mdtraj.load(download(api, seed["structure_url"], tmp_path / "s.pdb")).xyz for seed in seeds]
    )
    assert model.score_coordinates(xyz).ood == pytest.approx(scores, abs=0.1)


def test_a_frame_is_the_same_in_every_format(api, campaign, tmp_path):
    url = f"{campaign}/segments/3/frames/7"
    pdb = mdtraj.load(download(api, url, tmp_path / "f.pdb"))
    for format, load in {
        "cif": mdtraj.load,
        "gro": mdtraj.load,
        "rst7": lambda f: mdtraj.load(f, top=pdb),
    }.items():
        assert load(download(api, url, tmp_path / f"f.{format}", format=format)).xyz == pytest.approx(
            pdb.xyz, abs=1e-3
        )
    state = openmm.XmlSerializer.deserialize(api.get(url, params={"format": "xml"}).text)
    assert state.getPositions(asNumpy=True)._value == pytest.approx(pdb.xyz[0], abs=1e-3)


@pytest.mark.parametrize("format", ["xtc", "dcd"])
def test_an_ancestry_is_each_ancestor_up_to_its_seed(api, campaign, dipeptide_pdb, tmp_path, format):
    def trajectory(path):
        return mdtraj.load(
            download(api, path, tmp_path / f"t.{format}", format=format), top=dipeptide_pdb
        ).xyz

    segments = api.all(f"{campaign}/segments")
    expected, at = [], {"segment": segments[-1]["number"], "frame": 4}
    while at:
        expected.insert(0, trajectory(f"{campaign}/segments/{at['segment']}/trajectory")[: at["frame"] + 1])
        at = segments[at["segment"]]["parent"]
    assert len(expected) > 1
    ancestry = trajectory(f"{campaign}/segments/{segments[-1]['number']}/frames/4/ancestry")
    assert ancestry == pytest.approx(np.concatenate(expected), abs=1e-3)


def test_events_replay_the_rounds_and_end_with_the_campaign(api, campaign):
    lines = api.get(f"{campaign}/events").text.splitlines()
    assert lines.count("event: round") == api.ok("GET", campaign)["rounds"]
    assert json.loads([line for line in lines if line.startswith("data:")][-1][5:])["status"] == "finished"


def test_pages_follow_one_another_without_gaps(api, campaign):
    numbers, query = [], {"limit": 7}
    while query.get("cursor", "first"):
        page = api.ok("GET", f"{campaign}/segments", params=query)
        numbers += [segment["number"] for segment in page["items"]]
        query["cursor"] = page["next"]
    assert numbers == list(range(30))


def test_features_change_without_simulating_again_and_a_bad_change_loses_nothing(api, dipeptide):
    campaign = api.start(dipeptide, "60 ps")
    before = api.finished(campaign)
    seeds = api.ok("GET", f"{campaign}/seeds")
    refused = api.patch(
        campaign, json={"model": {"features": {"kind": "distances", "selection": "resname TRP"}}}
    )
    assert refused.status_code == 422 and "resname TRP" in refused.text
    assert api.ok("GET", f"{campaign}/seeds") == seeds

    api.ok("PATCH", campaign, json={"model": {"features": {"kind": "distances", "selection": "element N O"}}})
    after = api.finished(campaign)
    assert (after["frames"], after["rounds"]) == (before["frames"], before["rounds"] + 1)
    assert "distance" in TrainedModel.from_bytes(api.get(f"{campaign}/model").content).features.description
    api.ok("PATCH", campaign, json={"sampling": {"budget": "90 ps"}})
    assert api.finished(campaign)["simulated_ps"] == 90


def test_pause_resume_cancel_and_delete(api, muller):
    campaign = api.start(muller, "1 ms")

    def segments(status):
        return {each["number"] for each in api.all(f"{campaign}/segments") if each["status"] == status}

    def pause_and_drain():
        assert api.ok("POST", f"{campaign}/pause")["status"] == "paused"
        launched = len(api.all(f"{campaign}/segments"))
        api.finished(api.start(muller, "1 ps"))
        api.until("/workers", lambda page: campaign.removeprefix("/campaigns/") not in json.dumps(page))
        assert len(api.all(f"{campaign}/segments")) == launched

    def advance_and_pause():
        frames = api.ok("POST", f"{campaign}/resume")["frames"]
        api.until(campaign, lambda answer: answer["frames"] > frames)
        pause_and_drain()
        return segments("pending")

    api.until("/workers", lambda page: campaign.removeprefix("/campaigns/") in json.dumps(page))
    pause_and_drain()
    queued = wait_for(advance_and_pause, "a pause that leaves work queued")  # between rounds, none is
    finished = segments("finished")
    assert api.ok("POST", f"{campaign}/cancel")["stop_reason"] == "cancelled"
    assert (
        api.post(f"{campaign}/resume").status_code
        == api.patch(campaign, json={"name": "x"}).status_code
        == 409
    )
    assert (segments("cancelled"), segments("finished"), segments("pending")) == (queued, finished, set())
    api.ok("DELETE", campaign)
    assert api.get(campaign).status_code == 404


@pytest.mark.parametrize(
    ("tables", "status", "cause"),
    [
        ({"sampling": {"budget": 10}}, 422, "sampling.budget: 10 has no unit"),
        ({"samplng": {}}, 422, "Did you mean 'sampling'"),
        ({"dynamics": {"pressure": "1 bar"}}, 422, "periodic box"),
        ({"sampling": {"budget": "1 fs"}}, 422, "too few"),
        ({"dynamics": {"timestep": "1e-320 ps"}}, 422, "cannot be"),
        ({"name": "a\x00b"}, 422, "name"),
        ({"system_id": "absent"}, 404, "no system absent"),
        ({"name": "x" * 2_000_000}, 413, "limit"),
    ],
)
def test_a_bad_campaign_is_refused_before_it_is_stored(api, dipeptide, tables, status, cause):
    count = len(api.all("/campaigns"))
    refused = api.post("/campaigns", json={"system_id": dipeptide["id"]} | tables)
    assert (refused.status_code, refused.headers["content-type"]) == (status, "application/problem+json")
    assert cause in refused.json()["detail"]
    assert len(api.all("/campaigns")) == count


@pytest.mark.parametrize(
    ("names", "settings", "cause"),
    [
        ([], "{}", "No files"),
        (["../a.pdb"], "{}", "cannot be a file's name"),
        (["/tmp/a.pdb"], "{}", "cannot be a file's name"),
        (["a.pdb", "./a.pdb"], "{}", "Two of the files"),
        (["a.pdb"], '{"cutoff": 1}', "cutoff: 1 has no unit"),
        (["a.pdb"], "{solvent}", "not valid JSON"),
    ],
)
def test_a_bad_submission_is_refused(api, names, settings, cause):
    refused = api.post(
        "/systems", files=[("files", (name, io.BytesIO(b"x"))) for name in names], data={"settings": settings}
    )
    assert refused.status_code == 422
    assert cause in refused.json()["detail"]


def test_a_misspelt_form_field_is_refused(api, dipeptide_pdb):
    refused = api.post(
        "/systems", files={"files": ("a.pdb", dipeptide_pdb.read_bytes())}, data={"setings": "{}"}
    )
    assert (refused.status_code, refused.json()["detail"]) == (
        422,
        "unknown key 'setings'. Did you mean 'settings'?",
    )


def test_a_system_that_cannot_be_built_says_why_and_takes_no_campaign(api, tmp_path):
    (tmp_path / "empty.pdb").touch()
    system = api.system([tmp_path / "empty.pdb"])
    assert (system["status"], system["bad_input"]) == ("failed", True)
    assert "empty.pdb" in system["error"]
    assert api.post("/campaigns", json={"system_id": system["id"]}).status_code == 409


@pytest.mark.parametrize(
    ("path", "status"),
    [("rounds/99", 404), ("segments/0/frames/50", 404), ("segments/999/trajectory", 404), ("seeds?count=0", 422),
     ("seeds?between=7,8", 422), ("seeds?policy=x", 422), ("segments?cursor=x", 422),
     ("segments/0/frames/0?format=x", 422)],
)  # fmt: skip
def test_asking_for_what_is_not_there_is_the_clients_error(api, campaign, path, status):
    assert api.get(f"{campaign}/{path}").status_code == status


def test_a_pairs_seeds_refuse_a_policy_that_cannot_rank_them(api, campaign):
    assert "With between" in api.get(f"{campaign}/seeds?between=0,1&policy=plain").json()["detail"]
