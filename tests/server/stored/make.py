"""Store a small campaign in today's format, with shots, a survey and a token, beside what it found.

Usage: python -m tests.server.stored.make, once for each release that changes the format.
"""

import gzip
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from tests.support.in_process import InProcess
from tsdar_server import campaigns
from tsdar_server.db.access import TokenRow
from tsdar_server.loop import surveys
from tsdar_server.results import results
from tsdar_server.tokens import _hash

READER = "a-reader-of-the-stored-campaign"


def main():
    # The usual least effort of flat walkers would make the file ten times as large.
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.multiple("tsdar.survey", FEWEST_MOVES=0, FEWEST_SHOTS=0),
    ):
        run = InProcess(f"sqlite:///{folder}/tsdar.db", {"model": "two-channels", "kT": 0.7})
        sampling = {"budget": "500 ps", "random_seed": 1, "shares": {"explore": 0.15, "refine": 0.1}}
        run.start(sampling=sampling).finish()
        assert {segment.kind for segment in run.segments() if segment.probe} == {"shot", "walker"}
        with run.database.write() as session:
            assert surveys.stored(session, campaigns.find(session, run.id)).estimates
            session.add(TokenRow(name="reader", role="read", sha256=_hash(READER)))
            found = results(session, campaigns.find(session, run.id))
        run.database.close()
        with closing(sqlite3.connect(f"{folder}/tsdar.db")) as database:
            database.execute("VACUUM")
            [(revision,)] = database.execute("SELECT version_num FROM alembic_version")
            stored = Path(__file__).with_name(f"format-{revision}.db.gz")
        with stored.open("xb") as file:
            file.write(gzip.compress(Path(folder, "tsdar.db").read_bytes()))
    kept = {"simulated_ps", "frames", "rounds", "states", "transitions", "transition_states"}
    stored.with_name(f"format-{revision}.json").write_text(
        found.model_dump_json(include=kept, by_alias=True) + "\n"
    )


if __name__ == "__main__":
    main()
