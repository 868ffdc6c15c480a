"""Backups, and moving campaigns between the two kinds of database."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import event, select, text

from tsdar.errors import InputError
from tsdar_server.cli.backup import back_up, restore
from tsdar_server.db import blobs
from tsdar_server.db.access import Base, TokenRow
from tsdar_server.db.copying import copy
from tsdar_server.db.database import Database
from tsdar_server.db.tables import CampaignRow, SystemRow, TaskRow

STORED = Path(__file__).with_name("stored") / "format-0001.db.gz"


def contents(url):
    with closing(Database(url)) as database, database.read() as session:
        tables = Base.metadata.tables.items()
        return {name: sorted(map(repr, session.execute(select(table)))) for name, table in tables}


def add_campaign(database, name):
    with database.write() as session:
        system = SystemRow(id=f"s-{name}", spec={}, files={"b": "1", "a": "2"})
        campaign = CampaignRow(id=name, system=system, spec={"name": "é \"'"})
        session.add(TaskRow(id=f"t-{name}", kind="simulate", campaign=campaign))
        for owner in (system.id, campaign.id, f"t-{name}"):
            blobs.put(session, owner, "blob", b"\x00\xff")


@pytest.fixture
def laptop(tmp_path):
    """The folder of a run, as the first release left it."""
    (folder := tmp_path / "my run #1?").mkdir()
    (folder / "tsdar.db").write_bytes(gzip.decompress(STORED.read_bytes()))
    return folder


def test_a_run_moves_to_another_database_and_back_with_every_row(laptop, new_database_url, tmp_path):
    server = {"database_url": new_database_url()}
    restore(laptop, (), server)
    assert (laptop / "tsdar.db").read_bytes() == gzip.decompress(STORED.read_bytes())
    with closing(Database(server["database_url"])) as database, database.write() as session:
        session.add(TokenRow(name="ada", role="read", sha256="0"))
    back_up(tmp_path / "backup.db", (), server)
    restore(tmp_path / "backup.db", (), {"data": tmp_path / "new"})

    original = contents(f"sqlite:///{(laptop / 'tsdar.db').rename(tmp_path / 'original.db')}")
    moved, back = contents(server["database_url"]), contents(f"sqlite:///{tmp_path}/new/tsdar.db")
    assert original["pieces"] and moved["tokens"]
    assert moved == back == original | {"tokens": moved["tokens"]}


def test_one_campaign_takes_its_own_rows_and_a_clash_copies_nothing(new_database_url, tmp_path):
    source, target, expected = (new_database_url() for _ in range(3))
    for url, names in ((source, ["one", "two"]), (expected, ["two"])):
        with closing(Database(url)) as database:
            for name in names:
                add_campaign(database, name)
    back_up(tmp_path / "all.db", (), {"database_url": source})
    restore(tmp_path / "all.db", ["two"], {"database_url": target})
    copied = contents(target)
    assert copied["blobs"] == contents(expected)["blobs"] and copied["tasks"] == contents(expected)["tasks"]
    assert [len(copied[table]) for table in ("campaigns", "systems")] == [1, 1]
    for only, cause in (((), "has campaign two already"), (["three"], "There are: one, two")):
        with pytest.raises(InputError, match=cause):
            restore(tmp_path / "all.db", only, {"database_url": target})
    assert contents(target) == copied


def test_a_copy_is_of_one_instant_though_the_service_goes_on_writing(new_database_url):
    source_url, target_url = new_database_url(), new_database_url()
    with closing(Database(source_url)) as source, closing(Database(target_url)) as target:
        add_campaign(source, "one")
        before = contents(source_url)

        @event.listens_for(target.engine, "before_cursor_execute", once=True)
        def meanwhile(*_):
            with source.write() as session:
                blobs.remove(session, "t-one")
                session.get(TaskRow, "t-one").status = "finished"

        copy(source.engine, target.engine)
    assert contents(target_url) == before != contents(source_url)


def test_a_bad_backup_is_refused_with_nothing_restored(laptop, tmp_path):
    good, bad, target = tmp_path / "good.db", tmp_path / "bad.db", {"data": tmp_path / "data"}
    back_up(good, (), {"data": laptop})
    whole = good.read_bytes()
    for damage in (b"", b"some text" * 100, whole[: len(whole) // 2], whole[:-200_000] + bytes(200_000)):
        bad.write_bytes(damage)
        with pytest.raises(InputError, match=r"not a tsdar database|Nothing was restored"):
            restore(bad, (), target)
    with closing(sqlite3.connect(good)) as file, file:
        file.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer tsdar"):
        restore(good, (), target)
    assert not any(contents(f"sqlite:///{tmp_path}/data/tsdar.db").values())


def test_a_backup_migrates_no_database_of_an_older_service(laptop, new_postgres_database, tmp_path):
    back_up(tmp_path / "a.db", (), {"data": laptop})
    assert (laptop / "tsdar.db").read_bytes() == gzip.decompress(STORED.read_bytes())
    with closing(Database(url := new_postgres_database())) as database, database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '0001'"))
    with pytest.raises(InputError, match="another version of tsdar"):
        back_up(tmp_path / "b.db", (), {"database_url": url})
    assert not (tmp_path / "b.db").exists()


def test_a_backup_replaces_no_file_and_needs_a_database(laptop, tmp_path):
    for path, data, cause in (
        (laptop / "tsdar.db", laptop, "exists"),
        (tmp_path / "b.db", tmp_path / "mistyped", "no database"),
        (tmp_path / "absent" / "b.db", laptop, "was not written"),
    ):
        with pytest.raises(InputError, match=cause):
            back_up(path, (), {"data": data})
    assert list(tmp_path.iterdir()) == [laptop]
