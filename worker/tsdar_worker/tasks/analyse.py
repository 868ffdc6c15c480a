"""Run a round's analysis, fetching only the frames that this slot has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from tsdar.analysis import analyse
from tsdar.findings import Analysis
from tsdar.pieces import FrameId, Piece
from tsdar_worker.messages import AnalyseOrder

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

KEYS_PER_REQUEST = 1000
CACHED_CAMPAIGNS = 4
TRAINING_S_PER_BYTE = 2e-6  # many times what it takes; training does not pulse

_samples: dict[str, tuple[bytes, list[Piece]]] = {}  # by campaign, with the mark of the analysis that drew it


@dataclass(frozen=True)
class _Stream:
    """Pieces in order, each time that it is iterated. Those that anything still holds are not fetched again."""

    job: "Job"
    campaign_id: str
    keys: list[FrameId]
    alive: WeakValueDictionary[FrameId, Piece]

    def __iter__(self) -> Iterator[Piece]:
        fetched: list[Piece] = []  # keeps the latest response alive
        size = 0
        for index, key in enumerate(self.keys):
            if key not in self.alive:
                wanted = [key for key in self.keys[index : index + KEYS_PER_REQUEST] if key not in self.alive]
                fetched = [
                    Piece.unpack(packed) for packed in self.job.link.features(self.campaign_id, wanted)
                ]
                self.alive.update((piece.key, piece) for piece in fetched)
                size += sum(piece.features.nbytes for piece in fetched)
                self.job.allow_silence(TRAINING_S_PER_BYTE * size)
                self.job.pulse()
            yield self.alive[key]


def run(job: "Job", packed_order: bytes) -> Analysis:
    order = AnalyseOrder.unpack(packed_order)
    previous = None
    if order.previous_blob:
        previous = Analysis.unpack(job.link.blob(order.campaign_id, order.previous_blob))
    mark, sample = _samples.pop(order.campaign_id, (b"", []))
    # After a backup is restored, the same segment numbers stand for other frames.
    if previous is None or mark != _mark(previous):
        sample = []
    alive: WeakValueDictionary[FrameId, Piece] = WeakValueDictionary()
    alive.update((piece.key, piece) for piece in sample)

    analysis, sample = analyse(
        new=_Stream(job, order.campaign_id, order.new, alive),
        kept=_Stream(
            job, order.campaign_id, sorted({*previous.sample, *order.recalled}) if previous else [], alive
        ),
        earlier=previous,
        settings=order.settings,
    )
    _samples[order.campaign_id] = _mark(analysis), sample
    if len(_samples) > CACHED_CAMPAIGNS:
        del _samples[next(iter(_samples))]
    return analysis


def _mark(analysis: Analysis) -> bytes:
    return analysis.frontier.microstates.centres.tobytes()
