"""What every table of the campaign file shares: it is frozen, and an unknown key gets a suggestion."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from tsdar.errors import InputError, did_you_mean

# For a field that may be left to tsdar: "auto" reads as None.
AUTO = BeforeValidator(lambda value: None if value == "auto" else value)


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    keys = f"The keys here are: {', '.join(cls.model_fields)}"
                    hint = did_you_mean(str(key).lower(), cls.model_fields, keys)
                    raise InputError(f"unknown key {key!r}. {hint}")
        return given

    @classmethod
    def read(cls, given: Any) -> Self:
        """Validate `given`, raising one InputError that names every fault."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(describe_faults(error.errors())) from None


def describe_faults(faults: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's errors, one per line, each after the key that it concerns."""
    lines = []
    for fault in faults:
        key = ".".join(str(part) for part in fault["loc"] if part != "body")
        message = fault["msg"].removeprefix("Value error, ")
        lines.append(f"{key}: {message}" if key else message)
    return "\n".join(lines)
