"""The campaign file's `model.features`: which features to compute, as the user asks for them."""

import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from tsdar.errors import InputError, did_you_mean
from tsdar.table import Table, describe_faults
from tsdar.units import Length

Kind = Literal["auto", "dihedrals", "distances", "contacts", "coordinates"]
Angle = Literal["phi", "psi", "omega", "chi1", "chi2", "nucleic", "rotatable"]
Selection = Annotated[str, Field(min_length=1, max_length=2000)]

KINDS: tuple[str, ...] = get_args(Kind)
_KINDS_THAT_TAKE = {
    "between": ("distances", "contacts"),
    "cutoff": ("contacts",),
    "angles": ("dihedrals",),
    "align": ("coordinates",),
}


class FeatureRequest(Table):
    """One kind of feature. Without a selection, it gets atoms that suit the molecule."""

    kind: Kind
    selection: Selection | None = None
    between: Selection | None = None  # pairs join `selection` to these atoms, instead of to itself
    cutoff: Length | None = None  # the distance at which a contact is half formed
    angles: Annotated[list[Angle], Field(min_length=1, max_length=16)] | None = None
    align: Selection | None = None  # the atoms to superpose on, if not `selection`

    @model_validator(mode="before")
    @classmethod
    def _read_kind(cls, given: Any) -> Any:
        table = {"kind": given} if isinstance(given, str) else given
        if isinstance(table, Mapping) and isinstance(kind := table.get("kind"), str) and kind not in KINDS:
            hint = did_you_mean(kind.lower(), KINDS, f"The kinds are: {', '.join(KINDS)}")
            raise InputError(f"{kind[:40]!r} is not a kind of feature. {hint}")
        return table

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        for key, kinds in _KINDS_THAT_TAKE.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                raise InputError(f"{key!r} belongs to {' and '.join(kinds)}, not to {self.kind}. Remove it")
        if self.between and not self.selection:
            raise InputError("'between' names one end of each pair. Name the other with 'selection'")
        if self.cutoff == 0:
            raise InputError("a contact's cutoff must be above zero")
        return self


def _as_requests(given: Any) -> Any:
    if given == "auto":
        return given
    requests = list(given) if isinstance(given, list | tuple) else [given]
    if not 1 <= len(requests) <= 32:
        raise InputError('give from 1 to 32 kinds of feature, or "auto"')
    # Validated here, since a union would report each fault once for every alternative.
    read = []
    for number, request in enumerate(requests, start=1):
        try:
            read.append(FeatureRequest.read(request))
        except InputError as error:
            raise InputError(f"entry {number}: {error}" if len(requests) > 1 else str(error)) from None
    return read


FeatureSpec = Annotated[
    Literal["auto"] | list[FeatureRequest],
    BeforeValidator(_as_requests, json_schema_input_type=Kind | FeatureRequest | list[Kind | FeatureRequest]),
]


def parse_features_option(text: str) -> FeatureSpec:
    """Read `--features`: `KIND,KIND...`, `KIND:SELECTION[:BETWEEN]`, or the campaign file's TOML value."""
    text = text.strip()
    given: Any
    if text.startswith(("[", "{")):
        try:
            given = tomllib.loads(f"features = {text}")["features"]
        except (ValueError, RecursionError) as error:
            example = '{kind = "distances", selection = "name CA"}'
            raise InputError(f"--features is not valid TOML ({error}). Write it like {example}") from None
    elif text == "auto":
        given = text
    else:
        given = [
            dict(zip(("kind", "selection", "between"), map(str.strip, entry.split(":", 2)), strict=False))
            for entry in text.split(",")
        ]
    try:
        return TypeAdapter(FeatureSpec).validate_python(given)
    except ValidationError as error:
        raise InputError(f"--features: {describe_faults(error.errors())}") from None
