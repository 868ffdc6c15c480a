"""Each campaign's frontier: its round's, plus every result since. A cache, rebuilt from the database at need."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from tsdar.frontier import Frontier
from tsdar.pieces import Piece
from tsdar_server.db import pieces
from tsdar_server.db.tables import CampaignRow, PieceRow, RoundRow, TaskRow
from tsdar_server.loop import rounds

CACHED_CAMPAIGNS = 32
ABSORBED = ("simulate", "import")  # shots and flat walkers are not sampling


@dataclass
class _Cached:
    round: int
    position: int
    frontier: Frontier


class Frontiers:
    """For use inside `Database.write`, whose lock also guards this."""

    def __init__(self) -> None:
        self._cache: dict[str, _Cached] = {}

    def recent(self, campaign: CampaignRow) -> Frontier | None:
        """Needs no lock. While a campaign runs, it may be a result or two behind. None if there is no such copy."""
        cached = self._cache.get(campaign.id)
        if cached is None or cached.round != campaign.round:
            return None
        return cached.frontier if campaign.status == "running" or cached.position == campaign.taken else None

    def current(self, session: Session, campaign: CampaignRow) -> Frontier | None:
        if campaign.round == 0:
            return None
        cached = self._cache.get(campaign.id)
        if cached is None or cached.round != campaign.round or cached.position > campaign.taken:
            through = session.get_one(RoundRow, (campaign.id, campaign.round)).through
            cached = _Cached(
                campaign.round, through, rounds.analysis(session, campaign, campaign.round).frontier
            )
        # One result at a time, so that a rebuilt frontier equals the one that it replaces.
        while cached.position < campaign.taken:
            query = pieces.finished(campaign.id, range(cached.position + 1, cached.position + 2))
            # A larger import brings on its own round.
            query = query.where(TaskRow.kind.in_(ABSORBED), TaskRow.frames < rounds.SAMPLE_FRAMES)
            packed = session.scalars(
                query.with_only_columns(PieceRow.features).execution_options(yield_per=64)
            )
            cached.frontier = cached.frontier.absorb(map(Piece.unpack, packed))
            cached.position += 1
        self._cache.pop(campaign.id, None)  # so that it is the last to be dropped
        self._cache[campaign.id] = cached
        if len(self._cache) > CACHED_CAMPAIGNS:
            del self._cache[next(iter(self._cache))]
        return cached.frontier
