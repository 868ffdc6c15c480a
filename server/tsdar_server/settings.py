"""The service's settings: from the command line, then from TSDAR_* variables."""

import secrets
from pathlib import Path

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


def new_token() -> SecretStr:
    return SecretStr(secrets.token_hex(24))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TSDAR_", env_ignore_empty=True)

    data: Path = Path("tsdar-data")
    database_url: SecretStr | None = None
    token: SecretStr = Field(default_factory=new_token)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int | None = Field(None, ge=1, le=1024)

    @field_validator("token")
    @classmethod
    def _fits_in_a_header(cls, token: SecretStr) -> SecretStr:
        if not all("!" <= character <= "~" for character in token.get_secret_value()):
            raise ValueError("a token may hold only ASCII letters, digits and punctuation")
        return token
