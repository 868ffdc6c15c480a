"""Copy campaigns from one database to another, of either kind. It follows the tables' metadata, not their names."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Engine, LargeBinary, Table, false, or_, select, true

from tsdar.errors import InputError
from tsdar_server.db.access import Base, TokenRow
from tsdar_server.db.tables import BlobRow, CampaignRow, SystemRow, TaskRow

ROWS_AT_ONCE, BINARY_ROWS_AT_ONCE = 1000, 8


@dataclass(frozen=True)
class Copied:
    campaigns: list[str]
    systems: list[str]
    everything: bool  # tokens too


def copy(source: Engine, target: Engine, only: Collection[str] = ()) -> Copied:
    """All campaigns, or `only` these, as they were at one instant. The target gets all of that or nothing."""
    with _snapshot(source) as reading, target.begin() as writing:
        copied = _choose(reading, writing, only)
        for table in Base.metadata.sorted_tables:
            binary = any(isinstance(column.type, LargeBinary) for column in table.columns)
            options = {"yield_per": BINARY_ROWS_AT_ONCE if binary else ROWS_AT_ONCE}
            rows = reading.execute(select(table).where(_belongs(table, copied)), execution_options=options)
            for batch in rows.mappings().partitions():
                writing.execute(table.insert(), [dict(row) for row in batch])
        return copied


@contextmanager
def _snapshot(engine: Engine) -> Iterator[Connection]:
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")  # sqlite3 begins none for reading
        else:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection


def _choose(reading: Connection, writing: Connection, only: Collection[str]) -> Copied:
    system_of = {
        row.id: row.system_id for row in reading.execute(select(CampaignRow.id, CampaignRow.system_id))
    }
    if absent := sorted(set(only) - set(system_of)):
        raise InputError(
            f"There is no campaign {absent[0]} to copy. There are: {', '.join(system_of) or 'none'}."
        )
    campaigns = set(only or system_of)
    held = set(writing.scalars(select(CampaignRow.id)))
    if twice := sorted(campaigns & held):
        raise InputError(
            f"The database has campaign {twice[0]} already, so nothing was copied. "
            "Delete it there first, or choose others with --campaign."
        )
    systems = {system_of[id] for id in only} if only else set(reading.scalars(select(SystemRow.id)))
    held_systems = set(writing.scalars(select(SystemRow.id)))  # a system never changes
    empty = not (held or held_systems or writing.scalar(select(TokenRow.name).limit(1)))
    return Copied(sorted(campaigns), sorted(filter(None, systems - held_systems)), empty and not only)


def _belongs(table: Table, copied: Copied) -> ColumnElement[bool]:
    if table is CampaignRow.__table__:
        return table.c.id.in_(copied.campaigns)
    if table is SystemRow.__table__:
        return table.c.id.in_(copied.systems)
    if table is BlobRow.__table__:
        tasks = select(TaskRow.id).where(_belongs(Base.metadata.tables[TaskRow.__tablename__], copied))
        return table.c.owner.in_(copied.campaigns + copied.systems) | table.c.owner.in_(tasks)
    owners = {"campaign_id": copied.campaigns, "system_id": copied.systems}
    if owned := [table.c[name].in_(ids) for name, ids in owners.items() if name in table.c]:
        return or_(*owned)
    return true() if copied.everything else false()
