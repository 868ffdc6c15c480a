"""Open the database, bring its schema up to date, and hand out sessions."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import (
    ArgumentError,
    DatabaseError,
    DBAPIError,
    InterfaceError,
    InternalError,
    OperationalError,
)
from sqlalchemy.orm import Session

from tsdar.errors import InputError
from tsdar_server.db.claim import claim_connection, claim_file
from tsdar_server.outage import Outage

# Without these, a database whose host has vanished holds a request for a quarter of an hour.
POSTGRESQL_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 20_000,
}


class Database:
    def __init__(self, url: str | URL, sole: bool = False) -> None:
        """A `sole` database is a controller's: it is refused if another controller has it."""
        try:
            url = make_url(url)
        except ArgumentError:
            raise InputError(
                "The database URL should look like postgresql://user:password@host/name."
            ) from None
        if url.drivername == "postgresql":
            url = url.set(drivername="postgresql+psycopg")
        embedded = url.get_backend_name() == "sqlite"
        if embedded and url.database not in (None, "", ":memory:"):
            with suppress(OSError):  # it is there already, or opening it will say what is wrong
                Path(str(url.database)).touch(0o600, exist_ok=False)
        self.outage = Outage()
        self._writer = threading.Lock()
        with ExitStack() as stack:
            self.engine = self._writing = stack.enter_context(_engine(url, pool_size=15, max_overflow=50))
            if sole and embedded:
                stack.enter_context(claim_file(url))
            elif sole:
                self._writing = stack.enter_context(_engine(url, pool_size=1, max_overflow=0))
                event.listen(self._writing, "connect", claim_connection)
            try:
                self._migrate()
            except CommandError:
                raise InputError(
                    f"{url.database} was written by a newer tsdar. Upgrade tsdar to open it."
                ) from None
            except DatabaseError as error:
                raise InputError(f"The database {url.database} cannot be opened: {error.orig}") from None
            self.close = stack.pop_all().close

    def read(self) -> Session:
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, and one at a time: a writer sees all that was decided before it."""
        try:
            with self._writer, Session(self._writing, expire_on_commit=False) as session, session.begin():
                yield session
        except (OperationalError, InterfaceError, InternalError) as error:
            # A closed connection and a read-only server are outages too, and no fault of what was being written.
            self.note_outage(error)
            raise OperationalError(None, None, error.orig or error) from error

    def note_outage(self, error: DBAPIError) -> None:
        cause = str(error.orig).partition("\n")[0]
        advice = " Is its disk full?" if re.search("disk|space", cause) else ""
        self.outage.note(f"The database cannot be written ({cause}).{advice}")

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
        )
        with self._writing.begin() as connection:
            if self.engine.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN")  # sqlite3 would otherwise commit each CREATE by itself
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


@contextmanager
def _engine(url: URL, **pool: int) -> Iterator[Engine]:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, **pool)
        event.listen(engine, "connect", _configure_sqlite)
    else:
        timeouts = {name: value for name, value in POSTGRESQL_TIMEOUTS.items() if name not in url.query}
        engine = create_engine(url, pool_pre_ping=True, connect_args=timeouts, **pool)
    try:
        yield engine
    finally:
        engine.dispose()


def _configure_sqlite(connection: Any, record: object) -> None:
    for setting in ("busy_timeout=60000", "journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {setting}")
