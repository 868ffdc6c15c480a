"""What the user asks of the seeds: named states, a goal, bounds, pins and bans."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy.orm import Session

from tsdar.default_policy import linking_pairs
from tsdar.frontier import Aims, Candidates, Frontier
from tsdar.pieces import FrameId
from tsdar.regions import Course, Region, pairs_between
from tsdar.seeds import Seed
from tsdar.state_links import Pair
from tsdar.steering_spec import Marks
from tsdar_server import campaigns, frames
from tsdar_server.db import blobs
from tsdar_server.db.tables import CampaignRow, RoundRow
from tsdar_server.loop import rounds
from tsdar_server.steering_settings import course_of
from tsdar_worker.messages import stacked

MARKS = "marks"
PINNED_SHARE = 0.25  # of the seeds
REMEMBERED_CAMPAIGNS = 32

# By campaign: its course, and each candidate's distance from the bounds and from the goal.
_gaps: dict[str, tuple[Course, dict[FrameId, np.ndarray]]] = {}


@dataclass(frozen=True)
class Focus:
    names: dict[int, str] = field(default_factory=dict)  # of the states whose bottoms lie in a named region
    pairs: list[Pair] | None = None  # on the way between the named states. None if the user named none.


def focus(
    session: Session, campaign: CampaignRow, round_number: int, crossed: Sequence[Pair] | None = None
) -> Focus:
    """In a finished round. `crossed` replaces the pairs of states that it found trajectories to cross between."""
    if (course := course_of(campaign)) is None or not course.states:
        return Focus()
    row = session.get(RoundRow, (campaign.id, round_number))
    if (
        row is None
        or row.findings is None
        or campaign.features is None
        or not (found := rounds.findings(row)).states
    ):
        return Focus(pairs=[])
    bottoms = _Frames.read(session, campaign, [(state.segment, state.frame) for state in found.states])
    inside = np.array([bottoms.gaps(region) == 0 for region in course.states.values()])
    # Where regions overlap, a state goes to the one whose structures it is nearest, or else to the first.
    rmsds = np.array([bottoms.rmsds(region) for region in course.states.values()])
    best, labels = np.where(inside, rmsds, np.inf).argmin(axis=0), list(course.states)
    names = {state: labels[best[state]] for state in np.flatnonzero(inside.any(axis=0)).tolist()}
    if crossed is None:
        crossed = [each.between for each in found.transition_states]
    return Focus(names, pairs_between(names, len(labels), crossed))


def steered(session: Session, campaign: CampaignRow, frontier: Frontier) -> Frontier:
    """As a policy should see it: with the user's aims, and no candidate that is banned or out of bounds."""
    pool, course = frontier.candidates, course_of(campaign)
    aims: dict = {"refining_share": campaigns.spec_of(campaign).sampling.shares.refining_seeds}
    if pool is not None:
        allowed = np.ones(len(pool.ids), bool)
        for ban in marks(session, campaign).bans:
            allowed &= (pool.ids[:, 0] != ban.segment) | (
                ban.frame is not None and pool.ids[:, 1] != ban.frame
            )
        if course:
            outside, from_goal = _gaps_of(session, campaign, course, pool).T
            allowed &= outside == 0
            aims["goal_gaps"] = from_goal[allowed] if course.goal.limits else None
            aims["pairs"] = focus(session, campaign, campaign.round, linking_pairs(frontier)).pairs
        if not allowed.all():
            pool = pool.only(allowed) if allowed.any() else None
    return frontier.model_copy(update={"candidates": pool, "aims": Aims(**aims)})


def pinned_seeds(
    session: Session, campaign: CampaignRow, frontier: Frontier, count: int, rng: np.random.Generator
) -> list[Seed]:
    """The pins' share of `count` seeds."""
    if not (pins := marks(session, campaign).pins):
        return []
    chosen = [pins[index] for index in rng.integers(len(pins), size=int(count * PINNED_SHARE + rng.random()))]
    seeds = []
    for pin in chosen:
        ood, state = 0.0, 0
        if frontier.model:
            scores = frontier.model.score(
                _Frames.read(session, campaign, [(pin.segment, pin.frame)]).features
            )
            ood, state = float(scores.ood[0]), int(scores.states[0])
        seeds.append(Seed(pin.segment, pin.frame, ood, state, None, "pinned: by the user"))
    return seeds


def marks(session: Session, campaign: CampaignRow) -> Marks:
    return Marks.model_validate_json(blobs.find(session, campaign.id, MARKS) or "{}")


def keep_marks(session: Session, campaign: CampaignRow, changed: Marks) -> None:
    blobs.replace(session, campaign.id, MARKS, changed.model_dump_json().encode())


def _gaps_of(session: Session, campaign: CampaignRow, course: Course, pool: Candidates) -> np.ndarray:
    """(candidates, 2). An RMSD needs the stored frame, so each is read only once."""
    regions = (course.bounds, course.goal)
    if not any(limit.aligned for region in regions for limit in region.limits):
        return np.column_stack([region.gaps(pool.features, np.zeros(0), None) for region in regions])
    ids = [(segment, frame) for segment, frame in pool.ids.tolist()]
    earlier, known = _gaps.pop(campaign.id, (None, {}))
    known = dict(known) if earlier is course else {}
    for frame in set(ids) - known.keys():
        read = _Frames.read(session, campaign, [frame])
        known[frame] = np.concatenate([read.gaps(region) for region in regions])
    _gaps[campaign.id] = course, {frame: known[frame] for frame in ids}
    for oldest in list(_gaps)[:-REMEMBERED_CAMPAIGNS]:
        _gaps.pop(oldest, None)
    return np.array([known[frame] for frame in ids])


@dataclass(frozen=True)
class _Frames:
    features: np.ndarray
    solute: np.ndarray
    boxes: np.ndarray | None

    @classmethod
    def read(cls, session: Session, campaign: CampaignRow, ids: Sequence[FrameId]) -> "_Frames":
        stored = [frames.stored_frame(session, campaign, *frame, solvent=False) for frame in ids]
        solute, boxes = stacked(stored, np.float32)
        features = campaigns.features_of(campaign)
        assert features is not None
        return cls(features.compute(solute, boxes), solute, boxes)

    def gaps(self, region: Region) -> np.ndarray:
        return region.gaps(self.features, self.solute, self.boxes)

    def rmsds(self, region: Region) -> np.ndarray:
        each = (
            limit.values(self.features, self.solute, self.boxes) for limit in region.limits if limit.aligned
        )
        return sum(each, np.zeros(len(self.features)))
