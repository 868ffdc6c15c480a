"""Who a bearer token belongs to. Named tokens are stored as hashes; the service's own are not stored."""

import hashlib
import threading

from pydantic import SecretStr
from sqlalchemy import select

from tsdar.operations import Caller, IssuedToken, NewToken, Token
from tsdar_server.credentials import new_token
from tsdar_server.db.access import TokenRow
from tsdar_server.db.database import Database
from tsdar_server.errors import Conflict, NotFound

ADMIN, WORKERS = Caller(name="TSDAR_TOKEN", role="admin"), Caller(name="TSDAR_WORKER_TOKEN", role="worker")


class Tokens:
    def __init__(self, database: Database, admin: SecretStr, worker: SecretStr | None) -> None:
        self._database = database
        self._known = {_hash(admin.get_secret_value()): ADMIN}
        if worker:
            self._known[_hash(worker.get_secret_value())] = WORKERS
        self._revoking = threading.Lock()

    def remembered(self, token: str) -> Caller | None:
        """Answers at once, and while the database is away."""
        return self._known.get(_hash(token))

    def look_up(self, token: str) -> Caller | None:
        with self._revoking, self._database.read() as session:
            if (row := session.scalar(select(TokenRow).filter_by(sha256=_hash(token)))) is None:
                return None
            caller = self._known[row.sha256] = Caller.model_validate(row, from_attributes=True)
            return caller

    def issue(self, wanted: NewToken) -> IssuedToken:
        token = f"tsdar_{new_token().get_secret_value()}"
        with self._database.write() as session:
            if (
                wanted.name in (ADMIN.name, WORKERS.name, "me")
                or session.get(TokenRow, wanted.name) is not None
            ):
                raise Conflict(
                    f"The name {wanted.name} is taken. Choose another, or revoke that token first."
                )
            session.add(row := TokenRow(name=wanted.name, role=wanted.role, sha256=_hash(token)))
        return IssuedToken(**describe(row).model_dump(), token=token)

    def revoke(self, name: str) -> None:
        with self._revoking, self._database.write() as session:
            if (row := session.get(TokenRow, name)) is None:
                raise NotFound(f"There is no token named {name}.")
            session.delete(row)
            self._known.pop(row.sha256, None)


def describe(row: TokenRow) -> Token:
    return Token.model_validate(row, from_attributes=True)


def _hash(token: str) -> str:
    """An issued token has 192 random bits, so a fast hash is safe."""
    return hashlib.sha256(token.encode()).hexdigest()
