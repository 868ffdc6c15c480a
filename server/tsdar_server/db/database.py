"""Open the database, bring its schema up to date, and hand out sessions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DatabaseError
from sqlalchemy.orm import Session

from tsdar.errors import InputError


class Database:
    def __init__(self, url: str | URL) -> None:
        try:
            url = make_url(url)
        except ArgumentError:
            raise InputError(
                "The database URL should look like postgresql://user:password@host/name."
            ) from None
        if url.drivername == "postgresql":
            url = url.set(drivername="postgresql+psycopg")
        embedded = url.get_backend_name() == "sqlite"
        self.engine = create_engine(url, pool_pre_ping=not embedded, max_overflow=60)
        if embedded:
            event.listen(self.engine, "connect", _configure_sqlite)
        self._writer = threading.Lock()
        try:
            self._migrate()
        except CommandError:
            raise InputError(
                f"{url.database} was written by a newer tsdar. Upgrade tsdar to open it."
            ) from None
        except DatabaseError as error:
            raise InputError(f"The database {url.database} cannot be opened: {error.orig}") from None

    def read(self) -> Session:
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, and one at a time: a writer sees all that was decided before it."""
        with self._writer, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
        )
        with self.engine.begin() as connection:
            if self.engine.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN")  # sqlite3 would otherwise commit each CREATE by itself
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _configure_sqlite(connection: Any, record: object) -> None:
    for setting in ("busy_timeout=60000", "journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {setting}")
