"""report.html, in a real browser."""

import gzip
import json
import re
from contextlib import contextmanager

import mdtraj
import numpy as np
import plotly.graph_objects
import pytest
from playwright.sync_api import expect
from scipy.spatial.distance import pdist
from sqlalchemy import delete, select

from tests.server.browsing import (
    HOSTILE,
    RELEASED,
    chromium,
    click_point,
    downloaded,
    plot,
    shown_frame,
    traces,
    visiting,
)
from tsdar.estimates import Ensemble, Estimates, Passage
from tsdar.mechanism import Average, Changes, Mechanism, ResiduePair, Route, Side, Stage, Step, TellingFeature
from tsdar.results import Committor, Estimate, MarkovChecks, Profile
from tsdar_server import ensembles, frames
from tsdar_server.api.results import get_surface
from tsdar_server.db import blobs
from tsdar_server.db.database import Database
from tsdar_server.db.tables import CampaignRow, RoundRow, SegmentRow
from tsdar_server.errors import NotFound
from tsdar_server.report import report
from tsdar_server.results import results
from tsdar_server.views import campaign as campaign_views
from tsdar_worker import xtc
from tsdar_worker.messages import PREPARED_BLOB
from tsdar_worker.prepared import PreparedSystem, Topology


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def stored(tmp_path):
    """A session on a short campaign of alanine dipeptide, as the first release stored it, and that campaign."""
    (tmp_path / "tsdar.db").write_bytes(gzip.decompress(RELEASED.read_bytes()))
    database = Database(f"sqlite:///{tmp_path}/tsdar.db")
    with database.write() as session:
        campaign = session.scalars(select(CampaignRow)).one()
        campaign.spec = campaign.spec | {"name": HOSTILE}
        yield session, campaign
    database.close()


@pytest.fixture
def reading(browser, stored, tmp_path):
    @contextmanager
    def read(**options):
        (tmp_path / "report.html").write_text(report(*stored), encoding="utf-8")
        with visiting(browser, (tmp_path / "report.html").as_uri(), **options) as page:
            yield page

    return read


def test_a_clicked_frame_is_turned_explained_and_downloaded_offline(stored, reading, tmp_path):
    found = results(*stored)
    with reading() as page:
        assert page.inner_text("h1") == HOSTILE
        assert f"{len(found.states)} states" in page.inner_text(".headline")
        assert "is not verified" in page.inner_text(".answer")
        assert "Not a free energy" in page.inner_text("#maps") and "kJ/mol" not in page.inner_text("#maps")
        best = found.transition_states[0].frames[0]
        assert shown_frame(page) == (best.segment, best.frame)
        assert page.evaluate("viewer.getModel().selectedAtoms({}).length") == 22

        before, box = page.evaluate("viewer.getView()"), page.locator(".viewer").bounding_box()
        page.mouse.move(box["x"] + 50, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 150, box["y"] + 90)
        page.mouse.up()
        assert page.evaluate("viewer.getView()")[4:] != before[4:]

        click_point(page, "The network of states", 1)
        expect(page.locator("#inspector h2")).to_have_text("State 1")
        assert shown_frame(page) == (found.states[1].segment, found.states[1].frame)
        # Loading the viewer has not taken the figures' style sheet away.
        assert page.evaluate("getComputedStyle(document.querySelector('.main-svg')).position") == "absolute"

        page.select_option("#map-seeds", "all")
        seeds = [trace for trace in traces(page, "Where the campaign") if "round" in trace["meta"]]
        assert seeds and all(trace["visible"] for trace in seeds)
        page.evaluate("pick => inspect(pick)", seeds[-1]["customdata"][0])
        segment, frame = shown_frame(page)
        children = select(SegmentRow.reason).filter_by(parent_segment=segment, parent_frame=frame)
        assert any(reason in page.inner_text(".why") for reason in stored[0].scalars(children))
        (tmp_path / "seed.pdb").write_bytes(downloaded(page, ".download"))

    saved = mdtraj.load(tmp_path / "seed.pdb")
    assert pdist(saved.xyz[0]) == pytest.approx(
        pdist(frames.stored_frame(*stored, segment, frame).positions), abs=2e-3
    )
    angles = np.degrees([mdtraj.compute_phi(saved)[1].item(), mdtraj.compute_psi(saved)[1].item()])
    assert [seeds[-1]["x"][0], seeds[-1]["y"][0]] == pytest.approx(angles, abs=2)


def measured(found):
    """The same results with every estimate filled in."""

    def about(value):
        return Estimate(value=value, low=value / 2, high=value * 1.5, method="Markov model")

    n = len(found.states)
    for state in found.states:
        state.name, state.population = HOSTILE, about(0.2)
    for step in found.transitions:
        step.mfpt_ps, step.barrier_kj_mol = about(2.9e6), about(39)
    barrier = found.transition_states[0]
    barrier.committor, barrier.committor_spread, barrier.ensemble_verified = about(0.5), about(0.1), True
    barrier.committor_histogram = [0, 2, 9, 3, 0]
    barrier.frames[0].verified = True
    barrier.frames[0].committor = Committor(value=0.5, low=0.4, high=0.6, shots=90, elsewhere=2)
    found.profiles = [
        Profile(
            between=barrier.between,
            method="Markov model",
            progress=[-1, 0, 1],
            free_energy_kt=[0, 9, 3],
            error_kt=[0, 1, 1],
        )
    ]
    found.markov_model = MarkovChecks(
        lag_ps=2,
        lags_ps=[1, 2, 4],
        timescales_ps=[[about(80), about(100), None]],
        test_times_ps=[2, 4],
        predicted=[[[0.1, 0.2]] * n] * n,
        observed=[[[about(0.1), None]] * n] * n,
    )
    history = [
        (
            time,
            Estimates(
                populations=[about(0.2), None], passages=[Passage(source=0, target=1, mfpt_ps=about(time))]
            ),
        )
        for time in (50, 100)
    ]
    return found, history


def explained():
    some = Average(value=-2, low=-3, high=-1)
    pair = ResiduePair(first=HOSTILE, second="NME3", before=1, after=0, change=some)
    changes = Changes(broken=Average(value=3, low=2, high=5), formed=Average(value=1), net=some, pairs=[pair])
    names = ("state 0", "TS 0-1", "state 1")
    route = Route(
        between=(0, 1),
        stages=[
            Stage(name=name, frames=9, lineages=3, weighted="TS" not in name, energy_kj_mol=some)
            for name in names
        ],
        steps=[
            Step(start=names[i], end=names[i + 1], hydrogen_bonds=changes, contacts=changes) for i in (0, 1)
        ],
        features=[TellingFeature(name=HOSTILE, unit="°", averages=[some] * 3, separation=some)],
    )
    return Mechanism(status="ready", sides=[Side(description=HOSTILE, atoms=11)] * 2, routes=[route])


def test_every_estimate_is_drawn_on_a_phone_and_names_stay_text(stored, reading, monkeypatch):
    found, history = measured(results(*stored))
    # Two wells, at φ = −100° and 100°, sampled equally often. The first is e³ times as likely.
    phi = np.radians(np.repeat([-100, 100], 50))
    weights = np.repeat([np.e**3, 1], 50)
    ensemble = Ensemble(
        ids=np.zeros((100, 2), int),
        features=np.column_stack([np.sin(phi), np.cos(phi), np.full((100, 2), [0.6, 0.8])]).astype(
            np.float32
        ),
        states=np.repeat([0, 1], 50),
        on_barrier=np.full((100, 2), -1),
        lineages=np.arange(100),
        weights=weights / weights.sum(),
    )
    monkeypatch.setattr(campaign_views, "results", lambda *_: found)
    monkeypatch.setattr(campaign_views, "estimates_so_far", lambda *_: history)
    monkeypatch.setattr(campaign_views, "mechanism", lambda *_: explained())
    monkeypatch.setattr(ensembles, "ensemble", lambda *_: ensemble)

    with reading(width=380) as page:
        assert "takes 2.9 µs (1.4–4.3)" in page.inner_text(".answer")
        assert "3.4 × 10⁵" in page.inner_text("#states")
        assert "unweighted: TS 0-1" in page.inner_text("#mechanism")
        titles = page.locator("figure h4").all_inner_texts()
        for title in dict.fromkeys(title.partition(",")[0] for title in titles):
            plot(page, title)
        wanted = "Committors|profile|timescales|Chapman|bonds|Contacts|Interaction|circle|Discovery|populations|passage"
        assert all(any(word in title for title in titles) for word in wanted.split("|"))
        assert HOSTILE in plot(page, "The network of states").text_content()
        for spec in page.locator("figure script").all_text_contents():
            plotly.graph_objects.Figure(json.loads(spec))  # refuses what plotly.js would pass over in silence

        surface = traces(page, "Free energy")[0]
        heights = np.array(surface["z"], float)
        rows, columns = np.nonzero(np.isfinite(heights))
        assert heights[rows, columns] == pytest.approx([0, 3 * found.kt_kj_mol], abs=0.01)
        assert np.array(surface["x"])[columns] == pytest.approx([-100, 100], abs=15)
        by_rest = get_surface(*stored[::-1], x="phi ALA2").free_energy_kt
        assert np.array(by_rest, float)[rows - 1, columns - 1] == pytest.approx([0, 3])
        page.select_option("#map-x", index=1)
        page.select_option("#map-y", index=0)
        assert traces(page, "Free energy")[0]["transpose"]
        assert plot(page, "Free energy").locator(".ytitle").text_content() == "φ ALA2 (°)"
        assert b"contacts" in downloaded(page, "[download='mechanism.csv']")

        expect(page.locator("#inspector")).to_be_hidden()
        page.click("text=frame 1")
        assert "0.50 (0.40–0.60)" in page.inner_text("#inspector") and "third state" in page.inner_text(
            "#inspector"
        )
        page.click("#inspector .close")
        expect(page.locator("#inspector")).to_be_hidden()


def test_the_report_of_a_campaign_that_is_deleted_meanwhile_ends(stored, monkeypatch):
    monkeypatch.setattr(frames.pieces, "packed_features", lambda *_: iter([]))
    with pytest.raises(NotFound):
        report(*stored)


def test_a_campaign_that_failed_before_any_round_says_why(stored, reading):
    session, campaign = stored
    session.execute(delete(RoundRow))
    campaign.status = campaign.stop_reason = "failed"
    campaign.error = HOSTILE
    with reading() as page:
        assert f"The campaign failed. {HOSTILE}" in page.inner_text(".answer")
        assert "No analysis of the 100 ps" in page.inner_text(".headline")


@pytest.mark.parametrize("copies", [600, 5000])
def test_the_report_of_a_large_solute_stays_under_15_mb(stored, copies, monkeypatch):
    session, campaign = stored
    prepared = PreparedSystem.unpack(blobs.get(session, campaign.system_id, PREPARED_BLOB))
    one = prepared.topology
    atoms, residues = len(one.atoms), len(one.residues)
    large = Topology(
        chains=one.chains,
        residues=one.residues * copies,
        atoms=[(residue + copy * residues, *rest) for copy in range(copies) for residue, *rest in one.atoms],
        bonds=np.concatenate([one.bonds + copy * atoms for copy in range(copies)]),
        solute=np.arange(atoms * copies),
    )
    frame = xtc.encode(np.random.default_rng(0).uniform(0, 12, (1, atoms * copies, 3)), None)
    monkeypatch.setattr(frames, "topology", lambda *_: large)
    monkeypatch.setattr(frames.pieces, "solute_around", lambda *keys: (keys[-1], [], frame))
    page = report(session, campaign)
    carried = json.loads(re.search(r'id="structures">(.*?)</script>', page)[1])
    assert len(page.encode()) < 15e6
    assert carried["whole"] == (copies == 600)
    assert {f"{each.segment}:{each.frame}" for each in results(*stored).reported_frames[:8]} <= set(
        carried["frames"]
    )


def test_four_states_of_feature_arrays_lie_on_a_sphere(browser, tsdar, tmp_path):
    rng = np.random.default_rng(0)
    states = np.repeat(rng.integers(4, size=150), 40)
    np.save(tmp_path / "features.npy", np.eye(4)[states] + 0.1 * rng.normal(size=(len(states), 4)))
    out = tmp_path / "out"
    tsdar(
        "analyze",
        tmp_path / "features.npy",
        "--frame-interval",
        "1ps",
        "--random-seed",
        0,
        "--states",
        4,
        "--lag",
        "1ps",
        "--out",
        out,
    )
    with visiting(browser, (out / "report.html").as_uri()) as page:
        assert "4 states" in page.inner_text(".headline")
        frames_drawn = next(
            trace for trace in traces(page, "The sphere") if "colorbar" in trace.get("marker", {})
        )
        assert np.linalg.norm([frames_drawn[axis] for axis in "xyz"], axis=0) == pytest.approx(1, abs=0.01)
        expect(plot(page, "The sphere").locator(".gl-container canvas")).to_have_count(1)
        page.click("#states [data-pick='3']")
        assert "features.npy" in page.inner_text("#inspector")
        expect(page.locator(".viewer")).to_be_hidden()
