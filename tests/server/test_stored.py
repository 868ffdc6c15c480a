"""Campaigns as earlier releases stored them."""

import gzip
from pathlib import Path

import pytest

from tsdar.trained_model import TrainedModel


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).with_name("stored").glob("*.db.gz")), ids=lambda p: p.name
)
def test_a_stored_campaign_opens_whole_and_goes_on(serve, tmp_path, stored):
    (tmp_path / "tsdar.db").write_bytes(gzip.decompress(stored.read_bytes()))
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
