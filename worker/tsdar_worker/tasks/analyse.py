"""Run a round's analysis, fetching only the frames that this slot has not seen."""

from typing import TYPE_CHECKING

from tsdar.analysis import analyse
from tsdar.findings import Analysis
from tsdar.pieces import FrameId, Piece
from tsdar_worker.messages import AnalyseOrder

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

KEYS_PER_REQUEST = 1000
CACHED_CAMPAIGNS = 4

_samples: dict[tuple[str, int], dict[FrameId, Piece]] = {}  # by campaign and version of its [model] table


def run(job: "Job", packed_order: bytes) -> Analysis:
    order = AnalyseOrder.unpack(packed_order)
    previous = (
        Analysis.unpack(job.link.blob(order.campaign_id, order.previous_blob))
        if order.previous_blob
        else None
    )
    kept = previous.sample if previous else []

    pieces = _samples.pop((order.campaign_id, order.model_version), {})
    while missing := [key for key in kept + order.new if key not in pieces][:KEYS_PER_REQUEST]:
        if not (fetched := job.link.features(order.campaign_id, missing)):
            raise LookupError(f"The controller has no piece {missing[0]}.")
        for packed in fetched:
            piece = Piece.unpack(packed)
            pieces[piece.key] = piece
        job.pulse()

    analysis = analyse(
        new=[pieces[key] for key in order.new],
        kept=[pieces[key] for key in kept],
        previous=previous.frontier if previous else None,
        settings=order.settings,
    )
    _samples[order.campaign_id, order.model_version] = {key: pieces[key] for key in analysis.sample}
    if len(_samples) > CACHED_CAMPAIGNS:
        del _samples[next(iter(_samples))]
    return analysis
