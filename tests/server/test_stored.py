"""Campaigns as earlier releases stored them."""

import gzip
import json
from pathlib import Path

import pytest

from tests.server.processes import api_at
from tests.server.stored.make import READER
from tsdar.trained_model import TrainedModel

STORED = Path(__file__).with_name("stored")


def test_a_campaign_of_the_first_release_opens_whole_and_goes_on(serve, tmp_path):
    (tmp_path / "tsdar.db").write_bytes(gzip.decompress((STORED / "format-0001.db.gz").read_bytes()))
    with serve(tmp_path, "--workers", "1") as api:
        (campaign,) = [f"/campaigns/{found['id']}" for found in api.all("/campaigns")]
        results = api.ok("GET", f"{campaign}/results")
        assert (results["simulated_ps"], results["frames"]) == (100, 500)
        assert TrainedModel.from_bytes(api.get(f"{campaign}/model").content).n_states == len(
            results["states"]
        )
        assert "Where the campaign has been" in api.get(f"{campaign}/report").text
        (seed,) = api.ok("GET", f"{campaign}/seeds?count=1")["items"]
        assert api.get(seed["structure_url"]).text.count(" ALA ") == 10

        api.ok("PATCH", campaign, json={"sampling": {"budget": "150 ps"}})
        assert api.finished(campaign)["frames"] == 750


def test_stored_shots_surveys_and_tokens_open_as_they_were_and_the_campaign_goes_on(serve, tmp_path):
    (tmp_path / "tsdar.db").write_bytes(gzip.decompress((STORED / "format-0004.db.gz").read_bytes()))
    found = json.loads((STORED / "format-0004.json").read_text())
    with serve(tmp_path, "--workers", "1") as api, api_at(api.root, READER) as reader:
        (campaign,) = [f"/campaigns/{stored['id']}" for stored in reader.all("/campaigns")]
        assert reader.post(f"{campaign}/pause").status_code == 403
        assert holds(reader.ok("GET", f"{campaign}/results"), found)
        probes = {segment["kind"] for segment in reader.all(f"{campaign}/segments") if segment["length_ps"]}
        assert probes == {"shot", "walker"}

        api.ok("PATCH", campaign, json={"sampling": {"budget": "560 ps"}})
        assert api.finished(campaign)["simulated_ps"] == 560


def holds(today, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(holds(today[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(today) == len(then) and all(map(holds, today, then))
    return today == pytest.approx(then)
