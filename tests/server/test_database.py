import io
import os
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from tsdar.errors import InputError
from tsdar_server.db import blobs
from tsdar_server.db.database import Database
from tsdar_server.db.tables import Base


@pytest.fixture
def database(new_database_url):
    database = Database(new_database_url())
    yield database
    database.close()


def test_the_migrations_build_the_schema_that_the_code_expects(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_release_is_refused(database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer tsdar"):
        Database(database.engine.url)


@pytest.mark.parametrize("size", [0, 9, 10, 11, 30])
def test_a_file_comes_back_whole_and_goes_if_nothing_came_to_own_it(database, monkeypatch, size):
    monkeypatch.setattr(blobs, "PART_BYTES", 10)
    content = bytes(range(size))
    blobs.put_file(database, "owner", "name", io.BytesIO(content))
    with database.write() as session:
        assert blobs.get(session, "owner", "name") == content
        blobs.remove_orphans(session)
        with pytest.raises(LookupError):
            blobs.get(session, "owner", "name")


def test_a_controller_that_lost_its_database_to_another_writes_nothing(postgres):
    url = postgres.new_database()
    with closing(Database(url, sole=True)) as first:
        with first.write() as session:
            holder = session.scalar(text("SELECT pg_backend_pid()"))
        postgres.execute(f"SELECT pg_terminate_backend({holder})")  # as a restart of the server would
        with (
            closing(Database(url, sole=True)),
            pytest.raises(OperationalError, match=f"another controller is using it: process {os.getpid()}"),
        ):
            blobs.put_file(first, "owner", "name", io.BytesIO(b"refused"))
        blobs.put_file(first, "owner", "name", io.BytesIO(b"taken back"))
