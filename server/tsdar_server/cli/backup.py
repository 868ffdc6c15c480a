"""`tsdar backup` and `tsdar restore`. A backup is an SQLite database, whichever kind it was made from."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import URL, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from tsdar.errors import InputError
from tsdar.units import counted
from tsdar_server.data_folder import sole_use_of
from tsdar_server.db.copying import Copied, copy
from tsdar_server.db.database import Database
from tsdar_server.limits import DATABASE_FILE
from tsdar_server.settings import DatabaseSettings


def back_up(path: Path, only: Collection[str], options: Mapping[str, Any]) -> None:
    url = DatabaseSettings.read(options).database()
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        raise InputError(f"There is no database at {url.database}. Give --data, or set TSDAR_DATABASE_URL.")
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Give a new name, so that no backup is lost to one that fails.")
    with _explained(f"{path} was not written"), ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix=".tsdar-backup-", dir=path.parent))
        (partial := Path(folder, DATABASE_FILE)).touch(0o600)
        Database(_url_of(partial)).close()
        with closing(sqlite3.connect(partial)) as file:
            file.execute("PRAGMA journal_mode=DELETE")  # one file, which opens on a read-only disk too
        target = create_engine(_url_of(partial), poolclass=NullPool)
        copied = copy(stack.enter_context(_in_format_of(target, url)), target, only)
        partial.rename(path)
    print(f"Backed up {_summary(copied)} to {path}.")


def restore(path: Path, only: Collection[str], options: Mapping[str, Any]) -> None:
    settings = DatabaseSettings.read(options)
    url = _url_of(path / DATABASE_FILE if path.is_dir() else path)
    with _explained("Nothing was restored"), ExitStack() as stack:
        _revision(_reader(url))  # before any folder is made for it
        if settings.database_url is None:
            stack.enter_context(sole_use_of(settings.data))
        target = stack.enter_context(closing(Database(settings.database()))).engine
        copied = copy(stack.enter_context(_in_format_of(target, url)), target, only)
    print(f"Restored {_summary(copied)}.", *copied.campaigns, sep="\n")


def _reader(url: URL) -> Engine:
    if url.get_backend_name() != "sqlite":
        return create_engine(url.set(drivername="postgresql+psycopg"), poolclass=NullPool)
    uri = f"{Path(url.database or '').resolve().as_uri()}?mode=ro"
    return create_engine(url, creator=lambda: sqlite3.connect(uri, uri=True), poolclass=NullPool)


def _revision(engine: Engine) -> str:
    try:
        with engine.connect() as connection:
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise InputError(
            f"{engine.url.database} is not a tsdar database, or cannot be read: {cause}."
        ) from None


@contextmanager
def _in_format_of(target: Engine, url: URL) -> Iterator[Engine]:
    """The source is never migrated: an older service may be using it, or need it back."""
    source = _reader(url)
    if _revision(source) == _revision(target):
        yield source
        return
    if url.get_backend_name() != "sqlite":
        raise InputError(
            f"{url.database} belongs to another version of tsdar. Back it up with that one, or with pg_dump."
        )
    with TemporaryDirectory(prefix="tsdar-migration-") as folder:
        current = Path(folder, Path(url.database or "").name)
        with source.connect() as old, closing(sqlite3.connect(current)) as new:
            old.connection.backup(new)
        with closing(Database(_url_of(current))) as database:
            yield database.engine


@contextmanager
def _explained(outcome: str) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise InputError(f"{outcome}: {error.orig}.") from None
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"{outcome}: {getattr(error, 'strerror', error)}.") from None


def _url_of(file: Path) -> URL:
    return URL.create("sqlite", database=str(file.resolve()))


def _summary(copied: Copied) -> str:
    return f"{counted(len(copied.campaigns), 'campaign')} and {counted(len(copied.systems), 'system')}"
