"""The mechanism of trajectories that are read in place, and what a failure leaves."""

import json

import pytest
from sqlalchemy import select

from tests.server.turning_peptide import write_runs
from tsdar.errors import InputError
from tsdar.schemas import CampaignChange
from tsdar_server import campaigns, mechanisms, tasks
from tsdar_server.db import blobs
from tsdar_server.db.database import Database
from tsdar_server.db.tables import CampaignRow, TaskRow
from tsdar_worker.messages import PREPARED_BLOB, Failure
from tsdar_worker.prepared import PreparedSystem
from tsdar_worker.tasks.mechanism import explain


def test_analyze_gives_a_mechanism_which_outlives_a_change_to_the_files(tsdar, dipeptide_pdb, tmp_path):
    files, out = write_runs(dipeptide_pdb, tmp_path), tmp_path / "out"
    tsdar(
        "analyze",
        dipeptide_pdb,
        *files,
        "--out",
        out,
        "--states",
        2,
        "--mechanism",
        "resid 0",
        "resid 2",
        "--random-seed",
        0,
    )
    written = json.loads((out / "mechanism.json").read_text("utf-8"))
    (route,) = written["routes"]
    bonds = sorted(stage["hydrogen_bonds"]["value"] for stage in route["stages"])
    assert bonds[1] < 0.2 and bonds[2] > 0.5
    assert route["stages"][0]["energy_kj_mol"] is None and "without a force field" in written["notes"][-1]
    assert "shots did not choose it" in " ".join(written["notes"])

    files[0].write_bytes(files[1].read_bytes())
    database = Database(f"sqlite:///{out / 'tsdar.db'}")
    with pytest.raises(InputError, match="read in place"), database.write() as session:
        change = CampaignChange.read({"model": {"features": {"kind": "distances"}}})
        campaigns.change(session.scalars(select(CampaignRow)).one(), change)
    with database.write() as session:
        campaign = session.scalars(select(CampaignRow)).one()
        mechanisms.request(session, campaign, None)
        assert not mechanisms.settled(session, campaign)
        task = session.scalars(select(TaskRow).filter_by(status="pending")).one()
        system = PreparedSystem.unpack(blobs.get(session, campaign.system_id, PREPARED_BLOB))
        with pytest.raises(InputError, match=r"run-0\.xtc has changed") as refusal:
            explain(mechanisms.order(session, task, campaign), system, lambda: None)
        tasks.record_failure(session, task, Failure(message=str(refusal.value), bad_input=True))

        kept = mechanisms.mechanism(session, campaign)
        assert (kept.status, kept.error, campaign.status) == ("failed", str(refusal.value), "finished")
        assert kept.model_dump(mode="json")["routes"] == [route]
        assert mechanisms.settled(session, campaign)
    database.close()
