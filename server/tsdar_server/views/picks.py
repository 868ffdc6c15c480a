"""The frames that can be clicked: states, transition-state frames and seeds, each with why it was chosen."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.lagged_data import evenly
from tsdar.results import ReportedFrame, Results, State, TransitionFrame, TransitionState
from tsdar.units import counted
from tsdar_server.db.tables import CampaignRow, RoundRow, SegmentRow
from tsdar_server.views.wording import between, interval, percent, state_name

MOST_SEEDS, MOST_SEEDS_OF_A_ROUND, MOST_ROUNDS = 360, 60, 90
MOST_FRAMES = 1000  # of all transition states together
BEST_FRAMES = 10  # of each transition state, which come before any seed where room is short
LOOKED_AT = 8  # segments for each seed wanted, since shots and flat walkers are among them


@dataclass(frozen=True)
class Pick:
    kind: Literal["state", "transition", "seed"]
    segment: int
    frame: int
    title: str
    why: str
    facts: dict[str, str]
    group: int  # its state, the number of its transition state, or the round that it seeded
    rank: int = 0
    verified: bool = False
    file: str | None = None


def picks(session: Session, campaign: CampaignRow, results: Results) -> list[Pick]:
    """The most important first, beginning with the states in order."""
    frames = [
        _transition_frame(results, number, barrier, rank, frame)
        for number, barrier in enumerate(results.transition_states)
        for rank, frame in enumerate(barrier.frames[: MOST_FRAMES // len(results.transition_states)])
    ]
    rest = sorted(frames + _seeds(session, campaign), key=_importance)
    return [_state(results, state) for state in results.states] + rest


def _importance(pick: Pick) -> tuple[int, int]:
    return (pick.rank + BEST_FRAMES, -pick.group) if pick.kind == "seed" else (pick.rank, pick.group)


def _facts(results: Results, frame: ReportedFrame) -> dict[str, str]:
    facts = {"OOD score": f"{frame.ood_score:.3f}"}
    if frame.position:
        facts["Position"] = "({:.3f}, {:.3f})".format(*frame.position)
    if file := results.provenance.imported.get(frame.segment):
        facts["Imported from"] = file
    return facts


def _state(results: Results, state: State) -> Pick:
    facts = ({"Population": percent(state.population)} if state.population else {}) | _facts(results, state)
    why = "It lies at the bottom of this state's basin."
    title = state.name or f"State {state.id}"
    return Pick("state", state.segment, state.frame, title, why, facts, state.id, file=state.structure)


def _transition_frame(
    results: Results, number: int, barrier: TransitionState, rank: int, frame: TransitionFrame
) -> Pick:
    why = f"It ranks {rank + 1} of {len(barrier.frames)} {between(results, barrier.between)}. "
    facts = {}
    if committor := frame.committor:
        facts["Committor"] = f"{interval(committor)} to {state_name(results, barrier.between[1])}"
        stray = [(committor.elsewhere, "reached a third state"), (committor.undecided, "reached none")]
        facts["Shots"] = ", ".join([f"{committor.shots:,}", *(f"{n:,} more {end}" for n, end in stray if n)])
        shots = counted(committor.shots, "shot")
        why += (
            f"Its {shots} reached the two about equally often, which verifies it."
            if frame.verified
            else f"Its {shots} do not verify it."
        )
    else:
        why += "The network places it between their centres, but no shots have tested that."
    title = "Transition state {}–{}, frame {}".format(*barrier.between, rank + 1)
    facts |= _facts(results, frame)
    return Pick(
        "transition",
        frame.segment,
        frame.frame,
        title,
        why,
        facts,
        number,
        rank,
        frame.verified,
        frame.structure,
    )


def _seeds(session: Session, campaign: CampaignRow) -> list[Pick]:
    """An even sample of each round's seeds. Segments are fetched by key, so the cost does not grow with them."""
    firsts = session.scalars(select(RoundRow.first_segment).filter_by(campaign_id=campaign.id)).all()
    spans = list(pairwise(sorted({0, campaign.segments, *(n for n in firsts if n < campaign.segments)})))
    spans = [spans[index] for index in evenly(len(spans), MOST_ROUNDS)]
    each = min(MOST_SEEDS // max(len(spans), 1), MOST_SEEDS_OF_A_ROUND)
    numbers = [first + n for first, end in spans for n in evenly(end - first, each * LOOKED_AT).tolist()]
    shown = ("number", "round", "kind", "parent_segment", "parent_frame", "ood_score", "reason")
    query = (
        select(*(getattr(SegmentRow, name) for name in shown))
        .filter_by(campaign_id=campaign.id)
        .where(
            SegmentRow.number.in_(numbers), SegmentRow.probe.is_(None), SegmentRow.parent_frame.is_not(None)
        )
        .order_by(SegmentRow.number)
    )
    by_round = defaultdict(list)
    for row in session.execute(query):
        by_round[row.round].append(row)
    return [
        Pick(
            "seed",
            row.parent_segment,
            row.parent_frame,
            f"A seed of round {number}",
            f"The policy's reason was “{row.reason}”.",
            {"Started": f"segment {row.number} ({row.kind})"}
            | ({} if row.ood_score is None else {"OOD score then": f"{row.ood_score:.3f}"}),
            number,
            rank,
        )
        for number, rows in by_round.items()
        for rank, row in enumerate(rows[index] for index in evenly(len(rows), each))
    ]
