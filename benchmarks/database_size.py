"""The bytes that a database takes on disk."""

from sqlalchemy import text

QUERIES = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "postgresql": "SELECT pg_database_size(current_database())",
}


def database_size(session):
    return session.scalar(text(QUERIES[session.bind.name]))
