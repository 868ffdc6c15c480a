"""The tables of who may ask, and of what has been asked."""

import time

from sqlalchemy.orm import Mapped, mapped_column

from tsdar_server.db.tables import Base, Json


class TokenRow(Base):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    sha256: Mapped[str]
    created_at: Mapped[float] = mapped_column(default=time.time)


class RequestRow(Base):
    """A POST that came with an Idempotency-Key, and its answer."""

    __tablename__ = "requests"

    key: Mapped[str] = mapped_column(primary_key=True)  # the token's name, then the header's value
    fingerprint: Mapped[str]
    answer: Mapped[Json]
    created_at: Mapped[float] = mapped_column(default=time.time)
