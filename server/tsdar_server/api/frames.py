"""Seeds, and frames as structures and trajectories."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from tsdar.default_policy import refine
from tsdar.errors import InputError
from tsdar.policies import find_policy
from tsdar.schemas import Page, Seed, StructureFormat, TrajectoryFormat
from tsdar.simple_policies import highest_scores
from tsdar.spec import PolicyName
from tsdar_server import campaigns, frames
from tsdar_server.api.dependencies import FoundCampaign, Index, Reading, Running
from tsdar_server.db.tables import CampaignRow, SegmentRow
from tsdar_server.loop.bundles import choose_seeds
from tsdar_server.loop.steering import steered

MAX_SEEDS = 500

router = APIRouter(prefix="/campaigns/{campaign_id}", tags=["frames"])


@router.get("/seeds")
def list_seeds(
    campaign: FoundCampaign,
    request: Request,
    controller: Running,
    session: Reading,
    count: Annotated[int, Query(ge=1, le=MAX_SEEDS)] = 10,
    policy: Annotated[PolicyName | None, Query(description="`ood` gives the raw ranking.")] = None,
    between: Annotated[str | None, Query(pattern=r"^[0-9]{1,3},[0-9]{1,3}$", examples=["0,1"])] = None,
) -> Page[Seed]:
    """The frames that the policy would seed from now, highest OOD score first. Empty before the first round."""
    if (frontier := controller.frontiers.recent(campaign)) is None and campaign.round:
        with controller.database.write() as locked:
            frontier = controller.frontiers.current(locked, campaign := campaigns.find(locked, campaign.id))
    if between is None:
        seeds = choose_seeds(session, campaign, frontier, count, find_policy(policy) if policy else None)
    elif policy not in (None, "tsdar", "ood"):
        raise InputError("With between, the policy is tsdar or ood: no other ranks a barrier's frames.")
    else:
        first, second = sorted(map(int, between.split(",")))
        if frontier is None or (first, second) not in frontier.pairs:
            known = " ".join(f"{i},{j}" for i, j in frontier.pairs) if frontier else ""
            raise InputError(
                f"No transition state is known between {between}. The pairs are: {known or 'none yet'}."
            )
        rng = np.random.default_rng(campaign.segments)
        pair, frontier = (first, second), steered(session, campaign, frontier)
        seeds = (
            highest_scores(frontier, count, rng, pair)
            if policy == "ood"
            else refine(frontier, pair, count, rng)
        )

    def url(segment: int, frame: int) -> str:
        return str(request.url_for("get_structure", campaign_id=campaign.id, segment=segment, frame=frame))

    ranked = sorted(seeds, key=lambda seed: -seed.ood_score)
    return Page(items=[Seed(**asdict(seed), structure_url=url(seed.segment, seed.frame)) for seed in ranked])


@router.get("/segments/{segment}/frames/{frame}", response_class=Response)
def get_structure(
    campaign: FoundCampaign,
    segment: Index,
    frame: Index,
    session: Reading,
    format: Annotated[StructureFormat | None, Query(description="PDB, or mmCIF past 99,999 atoms.")] = None,
    solvent: Annotated[bool, Query(description="Include the solvent, where it was kept.")] = True,
) -> Response:
    from tsdar_worker.structures import FORMATS, write_structure

    frames.finished_segment(session, campaign, segment, frame)
    topology = frames.topology(session, campaign)
    format = format or frames.default_format(session, campaign)
    snapshot = frames.stored_frame(session, campaign, segment, frame, solvent)
    headers = {"Content-Disposition": f'attachment; filename="segment-{segment}-frame-{frame}.{format}"'}
    content = write_structure(topology, snapshot.positions, snapshot.box, format)
    return Response(content, media_type=FORMATS[format], headers=headers)


@router.get("/segments/{segment}/trajectory", response_class=FileResponse)
def get_trajectory(
    campaign: FoundCampaign, segment: Index, session: Reading, format: TrajectoryFormat = "xtc"
) -> FileResponse:
    """The solute's frames. Any of them, fetched with `solvent=false`, serves as their topology."""
    row = frames.finished_segment(session, campaign, segment)
    chunks = frames.solute_frames(session, campaign, segment, row.frames)
    return _download(campaign, chunks, _spacing(row), f"segment-{segment}", format)


@router.get("/segments/{segment}/frames/{frame}/ancestry", response_class=FileResponse)
def get_ancestry(
    campaign: FoundCampaign, segment: Index, frame: Index, session: Reading, format: TrajectoryFormat = "xtc"
) -> FileResponse:
    """The solute's frames, from the starting structure to this one."""
    row = frames.finished_segment(session, campaign, segment, frame)
    chunks = frames.ancestry(session, campaign, segment, frame)
    return _download(campaign, chunks, row.spacing, f"ancestry-{segment}-{frame}", format)


def _spacing(row: SegmentRow) -> float:
    """A shot's path is stored more finely than a segment."""
    return (row.probe or {}).get("spacing", row.spacing)


def _download(
    campaign: CampaignRow, chunks: Iterator[frames.Frames], spacing: float, name: str, format: str
) -> FileResponse:
    from tsdar_worker.structures import write_trajectory

    frames.require_atoms(campaign)
    folder = TemporaryDirectory(prefix="tsdar-")
    path = Path(folder.name, f"{name}.{format}")
    write_trajectory(path, chunks, spacing * campaigns.time_ps(campaign, 1), format)
    cleanup = BackgroundTask(folder.cleanup)
    return FileResponse(path, media_type="application/octet-stream", filename=path.name, background=cleanup)
