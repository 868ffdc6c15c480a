"""Each role's settings: from the command line, then from TSDAR_* variables, then from the secrets."""

import base64
import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tsdar.errors import InputError
from tsdar.table import describe_faults
from tsdar_server.credentials import new_token
from tsdar_server.limits import DATABASE_FILE
from tsdar_worker.devices import Wanted
from tsdar_worker.logs import Logs

if TYPE_CHECKING:
    from sqlalchemy import URL

SCHEDULER_PORT, WORKERS_PORT = 8786, 8785


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address_with(default_port: int) -> BeforeValidator:
    def parse(given: Any) -> Any:
        if not isinstance(given, str):
            return given
        parts = re.fullmatch(r"(?:tls://)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", given, re.ASCII)
        if not parts or int(parts[3] or 0) > 65535:
            raise ValueError(f"should be HOST or HOST:PORT, such as head.lab:{default_port}")
        return Address(parts[1] or parts[2], int(parts[3] or default_port))

    return BeforeValidator(parse)


def _concrete(address: Address) -> Address:
    try:
        wildcard = ipaddress.ip_address(address.host).is_unspecified
    except ValueError:
        wildcard = False
    if wildcard:
        raise ValueError(
            f"give the name or address by which the workers know the machine, not {address.host}"
        )
    return address


def _fits_in_a_header(token: SecretStr) -> SecretStr:
    if not re.fullmatch("[!-~]+", token.get_secret_value()):
        raise ValueError("a token may hold only ASCII letters, digits and punctuation")
    return token


def _is_a_certificate(given: SecretStr) -> SecretStr:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        pem = base64.b64decode(given.get_secret_value())
        matched = (
            x509.load_pem_x509_certificate(pem).public_key() == load_pem_private_key(pem, None).public_key()
        )
    except (ValueError, TypeError):
        matched = False
    if not matched:
        raise ValueError("this is not what `tsdar secrets` wrote. Was it cut short?")
    return given


Token = Annotated[SecretStr, AfterValidator(_fits_in_a_header)]
Certificate = Annotated[SecretStr, AfterValidator(_is_a_certificate)]
SchedulerAddress = Annotated[Address, _address_with(SCHEDULER_PORT), AfterValidator(_concrete)]
ControllerAddress = Annotated[Address, _address_with(WORKERS_PORT)]


class _Role(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TSDAR_",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        enable_decoding=False,
    )

    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def read(cls, options: Mapping[str, Any]) -> Self:
        """`secrets` is a file of NAME=value lines, or a folder with a file for each, as Docker mounts them."""
        given = {key: value for key, value in options.items() if value is not None}
        if secrets := given.pop("secrets", os.environ.get("TSDAR_SECRETS")):
            _check_secrets(path := Path(secrets))
            given["_secrets_dir" if path.is_dir() else "_env_file"] = path
        return cls._validated(given)

    @classmethod
    def _validated(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            faults = [_as_variable(fault) for fault in error.errors()]
            raise InputError(f"In the TSDAR_* variables: {describe_faults(faults)}") from None
        except UnicodeDecodeError:
            raise InputError("The secrets are not text. `tsdar secrets` makes the file to give.") from None

    @property
    def logs(self) -> Logs:
        return Logs(self.log_format, self.log_level)


def _check_secrets(path: Path) -> None:
    if not os.access(path, os.R_OK):
        raise InputError(f"The secrets in {path} cannot be read. `tsdar secrets` makes them.")
    if path.is_file() and path.stat().st_mode & 0o077:
        raise InputError(f"{path} is open to other users. Run: chmod 600 {path}")


def _as_variable(fault: Mapping[str, Any]) -> Mapping[str, Any]:
    if fault["type"] != "missing":
        return fault
    return {"loc": (), "msg": _missing(fault["loc"][0])}


def _missing(field: str) -> str:
    return f"TSDAR_{field.upper()} is not set. Make the secrets with `tsdar secrets`, and give them with --secrets."


class DatabaseSettings(_Role):
    data: Path = Path("tsdar-data")
    database_url: SecretStr | None = None
    database_password: SecretStr | None = None

    def database(self) -> "URL":
        from sqlalchemy import URL, make_url
        from sqlalchemy.exc import ArgumentError

        if self.database_url is None:
            return URL.create("sqlite", database=str(self.data.resolve() / DATABASE_FILE))
        try:
            url = make_url(self.database_url.get_secret_value())
        except (ArgumentError, ValueError):
            url = None
        if url is None or url.get_backend_name() not in ("sqlite", "postgresql"):
            raise InputError("The database URL should look like postgresql://user:password@host/name.")
        if self.database_password and url.get_backend_name() == "postgresql" and not url.password:
            return url.set(password=self.database_password.get_secret_value())
        return url


class Settings(DatabaseSettings):
    """Of the service. With `scheduler` it is a cluster's controller, and has no slots of its own."""

    token: Token = Field(default_factory=new_token)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int | None = Field(None, ge=1, le=1024)
    device: Wanted = "auto"

    scheduler: SchedulerAddress | None = None
    controller: ControllerAddress = Address("127.0.0.1", WORKERS_PORT)
    worker_token: Token | None = None
    certificate: Certificate | None = None

    @classmethod
    def private(cls, folder: Path, workers: int | None) -> Self:
        """For one command's own service. Of the variables, which may be a cluster's, it heeds only the device."""
        own = {name: field.get_default(call_default_factory=True) for name, field in cls.model_fields.items()}
        del own["device"]
        return cls._validated(own | {"data": folder, "port": 0, "workers": workers})

    @model_validator(mode="after")
    def _suits_a_cluster(self) -> Self:
        if self.worker_token == self.token:
            raise ValueError("TSDAR_WORKER_TOKEN must differ from TSDAR_TOKEN")
        if self.scheduler and self.workers:
            raise ValueError("with a scheduler, slots come from `tsdar worker`. Leave out --workers")
        if self.scheduler and self.certificate is None:
            raise ValueError(_missing("certificate"))
        return self


class SchedulerSettings(_Role):
    scheduler: SchedulerAddress = Address("127.0.0.1", SCHEDULER_PORT)
    certificate: Certificate


class WorkerSettings(SchedulerSettings):
    controller: ControllerAddress | None = None
    worker_token: Token
    slots: int | None = Field(None, ge=1, le=1024)
    device: Wanted = "auto"
    patience: float | None = Field(None, gt=0)

    @property
    def controller_url(self) -> str:
        return f"https://{self.controller or Address(self.scheduler.host, WORKERS_PORT)}"
