"""The REST API's documents about the service itself: its slots and its tokens."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from tsdar.table import Table

Role = Literal["read", "write", "worker"]
TokenName = Annotated[str, Field(pattern=r"^[0-9A-Za-z][0-9A-Za-z_.@-]{0,63}$")]


class SlotTask(BaseModel):
    id: str
    kind: str
    campaign_id: str | None


class Slot(BaseModel):
    name: str
    host: str
    platform: str = Field(description="CPU, or the OpenMM platform that drives its GPU.")
    gpu: str | None
    gpu_index: int | None = Field(description="Among the GPUs that its worker found.")
    version: str
    status: Literal["idle", "busy", "leaving"]
    task: SlotTask | None
    trouble: str | None = Field(description="How its latest task failed, if that one did.")
    joined_at: datetime
    last_seen: datetime


class Caller(BaseModel):
    name: str
    role: Role | Literal["admin"] = Field(description="`admin` is the service's own token, TSDAR_TOKEN.")


class NewToken(Table):
    name: TokenName
    role: Role


class Token(BaseModel):
    name: str
    role: Role
    created_at: datetime


class IssuedToken(Token):
    token: str = Field(repr=False, description="Shown this once. The service keeps only its hash.")
