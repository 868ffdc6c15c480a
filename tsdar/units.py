"""Quantities as users write them ("10ns", "0.01 µs"), read into OpenMM's units and written back."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from tsdar.errors import InputError

GAS_CONSTANT = 0.008314462618  # kJ/mol/K

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(.*)", re.ASCII | re.DOTALL)
_LONGEST_QUANTITY = 64


@dataclass(frozen=True)
class Dimension:
    """A kind of quantity. `factors` maps each lower-case spelling of a unit to its size in `unit`."""

    name: str
    unit: str
    example: str
    factors: dict[str, str]

    def parse(self, written: object) -> float:
        # NFKC folds the two micro signs, the two Ångström signs and non-breaking spaces.
        text = unicodedata.normalize("NFKC", str(written)).strip()
        if re.search(r"\d,\d", text):
            raise InputError(f"the comma in {text!r} is ambiguous. Use a decimal point, and no separators")
        match = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST_QUANTITY else None
        if not match:
            raise InputError(f'{text[:_LONGEST_QUANTITY]!r} is not a {self.name}, such as "{self.example}"')
        number, unit = match.groups()
        if not unit:
            raise InputError(f'{text} has no unit. Write a {self.name} like "{self.example}"')
        spelling = unit.lower().replace(" ", "")
        factor = self.factors.get(spelling) or self.factors.get(spelling.removesuffix("s"))
        if factor is None:
            known = ", ".join(name for name in self.factors if len(name) < 5)
            raise InputError(f"{unit!r} is not a unit of {self.name}. Use one of: {known}")
        value = float(Decimal(number) * Decimal(factor))  # exact, so "0.01 µs" equals "10 ns"
        if value != 0 and not 1e-9 <= value <= 1e15:
            raise InputError(f"a {self.name} cannot be {text}")
        return value

    def write(self, value: float) -> str:
        return f"{value:.15g} {self.unit}"


TIME = Dimension(
    "time",
    "ps",
    "10 ps",
    {"fs": "1e-3", "ps": "1", "ns": "1e3", "μs": "1e6", "us": "1e6", "ms": "1e9"}
    | {"femtosecond": "1e-3", "picosecond": "1", "nanosecond": "1e3", "microsecond": "1e6"},
)
WALL_TIME = Dimension(
    "wall-clock time",
    "s",
    "12 h",
    {"s": "1", "sec": "1", "min": "60", "h": "3600", "hr": "3600", "d": "86400"}
    | {"second": "1", "minute": "60", "hour": "3600", "day": "86400"},
)
LENGTH = Dimension(
    "length", "nm", "1.0 nm", {"nm": "1", "å": "0.1", "a": "0.1", "angstrom": "0.1", "nanometer": "1"}
)
TEMPERATURE = Dimension("temperature", "K", "300 K", {"k": "1", "kelvin": "1"})
PRESSURE = Dimension("pressure", "bar", "1 bar", {"bar": "1", "atm": "1.01325"})
RATE = Dimension("rate", "/ps", "1 /ps", {"/ps": "1", "ps-1": "1", "ps^-1": "1", "ps−1": "1", "/ns": "1e-3"})
MASS = Dimension("mass", "Da", "1.5 Da", {"da": "1", "amu": "1", "dalton": "1"})
CONCENTRATION = Dimension("concentration", "M", "0.15 M", {"m": "1", "mm": "1e-3", "molar": "1"})

_AS_TEXT = WithJsonSchema({"type": "string", "description": "A number and its unit."})

# Each is text with a unit when validated or dumped, and a float in its dimension's unit in between.
Time = Annotated[float, BeforeValidator(TIME.parse), PlainSerializer(TIME.write), _AS_TEXT]
PositiveTime = Annotated[Time, Field(gt=0), _AS_TEXT]
WallTime = Annotated[
    float, Field(gt=0), BeforeValidator(WALL_TIME.parse), PlainSerializer(WALL_TIME.write), _AS_TEXT
]
Length = Annotated[float, BeforeValidator(LENGTH.parse), PlainSerializer(LENGTH.write), _AS_TEXT]
Temperature = Annotated[
    float, Field(gt=0), BeforeValidator(TEMPERATURE.parse), PlainSerializer(TEMPERATURE.write), _AS_TEXT
]
Pressure = Annotated[float, BeforeValidator(PRESSURE.parse), PlainSerializer(PRESSURE.write), _AS_TEXT]
Rate = Annotated[float, Field(gt=0), BeforeValidator(RATE.parse), PlainSerializer(RATE.write), _AS_TEXT]
Mass = Annotated[float, BeforeValidator(MASS.parse), PlainSerializer(MASS.write), _AS_TEXT]
Concentration = Annotated[
    float, BeforeValidator(CONCENTRATION.parse), PlainSerializer(CONCENTRATION.write), _AS_TEXT
]


TIME_UNITS = (("s", 1e12), ("ms", 1e9), ("µs", 1e6), ("ns", 1e3), ("ps", 1.0))


def format_time(time_ps: float) -> str:
    """A time for people to read, in the largest unit that keeps it at 1 or more."""
    for unit, size in TIME_UNITS:
        if time_ps >= size:
            return f"{time_ps / size:.4g} {unit}"
    return f"{time_ps * 1e3:.4g} fs" if 0 < time_ps < 0.01 else f"{time_ps:.4g} ps"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
