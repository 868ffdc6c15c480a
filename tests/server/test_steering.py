"""Named states, goals, bounds, pins and bans."""

import gzip

import mdtraj
import numpy as np
import pytest
from in_process import InProcess

from tsdar.errors import InputError
from tsdar.steering_spec import Steering
from tsdar_server import frames
from tsdar_server.cli.inputs import read_inputs
from tsdar_server.loop import steering
from tsdar_server.results import results
from tsdar_worker.course import set_course
from tsdar_worker.messages import PREPARED_BLOB
from tsdar_worker.prepared import PreparedSystem
from tsdar_worker.tasks.featurise import features_for

VACUUM = {"forcefield": ["amber14/protein.ff14SB.xml"], "solvent": "vacuum"}
MULLER_BASINS = {
    "deep": {"feature": "y", "min": "1.2 nm"},
    "far": [{"feature": "x", "min": "0.3 nm"}, {"feature": "y", "max": "3 Å"}],
}


@pytest.fixture(scope="module")
def pdb(examples):
    return examples / "alanine-dipeptide" / "alanine-dipeptide.pdb"


@pytest.fixture(scope="module")
def alanine(tmp_path_factory, pdb):
    loop = InProcess(f"sqlite:///{tmp_path_factory.mktemp('steering')}/tsdar.db", VACUUM, [pdb])
    yield loop
    loop.database.close()


@pytest.fixture(scope="module")
def course(alanine):
    system = PreparedSystem.unpack(alanine.blob(alanine.system_id, PREPARED_BLOB))
    return lambda **table: set_course(system, features_for(system, "auto"), Steering.read(table))


def test_an_rmsd_is_mdtrajs_from_a_file_that_is_gzipped_renumbered_and_without_hydrogens(
    pdb, course, tmp_path
):
    whole = mdtraj.load(pdb)
    heavy = whole.topology.select("element != H")
    reference = whole.atom_slice(heavy)
    for residue in reference.topology.residues:
        residue.resSeq += 40
    reference.save(tmp_path / "other.pdb")
    (tmp_path / "other.pdb.gz").write_bytes(gzip.compress((tmp_path / "other.pdb").read_bytes()))
    (tmp_path / "campaign.toml").write_text(
        f'system.files = ["{pdb}"]\nsteering.states.other = {{structure = "other.pdb.gz"}}'
    )
    inputs = read_inputs([tmp_path], {})
    assert list(inputs.files.values()) == [pdb]

    shaken = mdtraj.Trajectory(
        whole.xyz + np.random.default_rng(0).normal(0, 0.03, (5, 22, 3)), whole.topology
    )
    (limit,) = course(**inputs.spec.steering.model_dump()).states["other"].limits
    expected = mdtraj.rmsd(shaken[:], whole, atom_indices=heavy)
    assert limit.values(np.zeros((5, 0)), shaken.xyz[:, :, [1, 2, 0]], None) == pytest.approx(
        expected, abs=2e-4
    )


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('system.files = ["a.pdb"]\nsteering.states.s = {structure = "none.pdb"}', "none.pdb cannot be read"),
        ('system.files = ["a.pdb"]\nsteering.states.s = {structure = "campaign.toml"}', "not a PDB file"),
        ('steering.states.s = {structure = "a.pdb"}', "Name the system's files"),
    ],
)
def test_a_campaign_files_structures_must_be_there_and_are_never_taken_for_starts(
    pdb, tmp_path, written, message
):
    (tmp_path / "a.pdb").write_bytes(pdb.read_bytes())
    (tmp_path / "campaign.toml").write_text(written)
    with pytest.raises(InputError, match=message):
        read_inputs([tmp_path], {})


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ({"feature": "phi ALA3", "min": "0 deg"}, "steering.states.s: .*not one of .*'phi ALA2'"),
        ({"feature": "phi ALA2", "min": 45}, "45.0 has no unit"),
        ({"feature": "phi ALA2", "min": "1 nm"}, "not a unit of dihedral angle"),
        ({"feature": "phi ALA2", "max": "270 deg"}, "not from -180 to 180"),
        ({"feature": "sin phi ALA2", "min": 0.5, "max": 0.1}, "not below max"),
        ({"feature": "sin phi ALA2", "min": "1 nm"}, "plain number"),
        ({"feature": "phi ALA2"}, "give 'min' or 'max'"),
        ({"min": "1 nm"}, "either 'feature' or 'structure'"),
        ({"structure": "/etc/hostname"}, "not the text of a PDB file"),
        ({"structure": "start", "selection": "name CA"}, "at least three atoms"),
        ({"structure": "ATOM      1  P     G A   1       0.000   0.000   0.000"}, "not of this molecule"),
        ([], "needs a structure or a range"),
    ],
)
def test_a_region_that_cannot_work_is_refused_with_its_cause(course, region, message):
    with pytest.raises(InputError, match=message):
        course(states={"s": region})


def test_bounds_must_hold_a_start_and_a_goal_must_be_described(course):
    with pytest.raises(InputError, match="no starting structure lies within"):
        course(bounds={"feature": "phi ALA2", "min": "10 deg", "max": "90 deg"})
    with pytest.raises(InputError, match="goal 'open' is not in"):
        course(goal="open")


def test_no_seed_and_no_walker_leaves_the_bounds(alanine, pdb):
    bounds = {"structure": "start", "selection": "element != H", "max": "0.1 nm"}
    sampling = {"budget": "60 ps", "segment_length": "2 ps", "random_seed": 1}
    alanine.start(sampling=sampling, model={"n_states": 1}, steering={"bounds": bounds}).finish()
    with alanine.database.read() as session:
        assert results(session, alanine.campaign).provenance.settings["steering"]["bounds"] == [bounds]
    start = mdtraj.load(pdb)

    def rmsds(xyz):
        heavy = start.topology.select("element != H")
        return mdtraj.rmsd(mdtraj.Trajectory(xyz, start.topology), start, atom_indices=heavy)

    with alanine.database.read() as session:
        held = {
            segment.number: rmsds(
                next(frames.solute_frames(session, alanine.campaign, segment.number, 10))[0]
            )
            for segment in alanine.segments()
        }
    seeds = [held[segment.parent[0]][segment.parent[1]] for segment in alanine.segments() if segment.parent]
    walked = [held[segment.number].max() for segment in alanine.segments() if segment.kind == "walker"]
    assert len(seeds) > 15 and len(walked) > 5
    assert max(seeds + walked) < 0.101 < max(map(max, held.values()))


def test_named_states_are_found_and_refining_keeps_to_the_way_between_them(tmp_path):
    loop = InProcess(f"sqlite:///{tmp_path}/tsdar.db", {"model": "muller", "kT": 0.4})
    table = {"states": MULLER_BASINS, "goal": "far"}
    loop.start(sampling={"budget": "500 ps", "random_seed": 1}, steering=table)
    while not any("climbs" in segment.reason for segment in loop.segments()):
        loop.run(loop.due()[0])
        assert loop.campaign.frames < 15_000
    with loop.database.read() as session:
        focus = steering.focus(session, loop.campaign, loop.campaign.round)
    assert sorted(focus.names.values()) == ["deep", "far"]
    assert {state for pair in focus.pairs for state in pair} >= focus.names.keys()
    assert any("near the goal" in segment.reason for segment in loop.segments())
    assert {segment.round for segment in loop.segments() if "refine" in segment.reason} == {
        loop.campaign.round
    }
    loop.database.close()


def test_pins_and_bans_over_rest_decide_the_next_seeds(api):
    system = api.system(settings='{"model": "muller"}')
    nowhere = {"system_id": system["id"], "steering": {"states": {"s": {"feature": "z", "min": "0 nm"}}}}
    assert "not one of the campaign's features" in api.post("/campaigns", json=nowhere).json()["detail"]
    campaign = api.start(
        system, "5 ps", sampling={"random_seed": 1}, model={"n_states": 1}, steering={"states": MULLER_BASINS}
    )
    api.finished(campaign)
    assert api.ok("GET", f"{campaign}/steering")["states"] == {"deep": [0], "far": []}

    earlier = api.all(f"{campaign}/segments")
    spared = api.ok("GET", f"{campaign}/seeds")["items"][0]["segment"]
    for segment in earlier:
        api.ok("POST", f"{campaign}/bans", json={"segment": segment["number"]})
    assert api.ok("GET", f"{campaign}/seeds")["items"] == []
    api.ok("DELETE", f"{campaign}/bans/{spared}")
    assert {seed["segment"] for seed in api.ok("GET", f"{campaign}/seeds")["items"]} == {spared}
    for _ in range(2):
        marked = api.ok("POST", f"{campaign}/pins", json={"segment": 0, "frame": 3})
    assert (marked["pins"], len(marked["bans"])) == ([{"segment": 0, "frame": 3}], len(earlier) - 1)
    assert api.post(f"{campaign}/pins", json={"segment": 0, "frame": 999}).status_code == 404
    assert api.post(f"{campaign}/bans", json={"segment": 999}).status_code == 404

    api.ok("PATCH", campaign, json={"sampling": {"budget": "12 ps", "shares": {"explore": 1.0}}})
    api.finished(campaign)
    later = api.all(f"{campaign}/segments")[len(earlier) :]
    pinned = [segment["parent"] for segment in later if segment["reason"].startswith("pinned")]
    assert pinned and all(parent == {"segment": 0, "frame": 3} for parent in pinned)
    chosen = {segment["parent"]["segment"] for segment in later if not segment["reason"].startswith("pinned")}
    assert chosen & set(range(len(earlier))) <= {spared}
    assert api.ok("DELETE", f"{campaign}/pins/0")["pins"] == []
