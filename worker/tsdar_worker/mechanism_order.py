"""What the controller sends for a task of the kind "mechanism", and what it gets back."""

from tsdar.estimates import Ensemble
from tsdar.features import FeatureSet
from tsdar.mechanism import Mechanism, MechanismSpec
from tsdar.records import Record
from tsdar_worker.in_place import FileInPlace


class Basis(Record):
    """All that a mechanism follows from. While it stays the same, there is nothing to compute again."""

    round: int | None
    frames: int  # of every kind of dynamics
    settings: MechanismSpec


class MechanismOrder(Record):
    basis: Basis
    system_id: str | None  # None where there are no molecules
    features: FeatureSet | None
    ensemble: Ensemble | None
    reported: list[tuple[int, int]] = []  # the transition states in the results
    screened: bool = False  # whether shots chose the ensemble's frames on the barriers
    solutes: list[bytes | None]  # each of its frames as XTC, or None if that is in one of `files`
    files: list[FileInPlace]


class Explained(Record):
    basis: Basis
    mechanism: Mechanism
