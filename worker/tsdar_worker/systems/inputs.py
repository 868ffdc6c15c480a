"""The user's files: what each one is, judged by its content, and a clean copy for the parsers."""

import gzip
import io
import posixpath
import re
import tempfile
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, cast

from tsdar.errors import InputError
from tsdar_worker.systems import limits
from tsdar_worker.systems.report import listed

_HEAD_BYTES = 2**18
_SYSTEM_SUFFIXES = (".prmtop", ".parm7", ".top", ".psf", ".pdb", ".gro", ".inpcrd", ".rst7", ".ncrst")


class Kind(Enum):
    PRMTOP = "an Amber topology"
    GROMACS_TOP = "a GROMACS topology"
    GROMACS_ITP = "a GROMACS include file"
    PSF = "a CHARMM PSF file"
    CHARMM_RTF = "a CHARMM residue topology file"
    CHARMM_PARAMETERS = "a CHARMM parameter file"
    CHARMM_STREAM = "a CHARMM stream file"
    BOX = "a box file"
    SYSTEM = "an OpenMM System"
    INTEGRATOR = "an OpenMM Integrator"
    FORCE_FIELD = "an OpenMM force field"
    STATE = "an OpenMM State"
    NETCDF_RESTART = "an Amber NetCDF restart"
    AMBER_RESTART = "an Amber coordinate file"
    CHARMM_CRD = "a CHARMM coordinate file"
    GRO = "a GRO file"
    MMCIF = "an mmCIF file"
    PDB = "a PDB file"
    OTHER = "a text file"


_XML = r"\A(?=\s*<)(?:<!--(?s:.*?)-->|<[?!]|[^<])*+<{}[\s>/]"  # by its root element
_CHARMM_READ = r"(?i:^ *read +(?:rtf|para))"
_CHARMM_SECTION = r"^(?:BONDS|ANGLES|DIHEDRALS|NONBONDED|NBFIX)\b"
_CHARMM_RESIDUE = r"^(?:MASS +-?\d+ |RESI +\S+ +-?\d)"

# The first pattern that is found near the start of a file decides.
_SIGNATURES = {
    Kind.NETCDF_RESTART: r"\ACDF[\x01\x02](?s:.*?)AMBERRESTART",
    Kind.OTHER: r"\x00",
    Kind.FORCE_FIELD: _XML.format("ForceField"),
    Kind.SYSTEM: _XML.format("System"),
    Kind.STATE: _XML.format("State"),
    Kind.INTEGRATOR: _XML.format("Integrator"),
    Kind.PRMTOP: r"^%FLAG +POINTERS",
    Kind.PSF: r"\APSF\b",
    Kind.MMCIF: r"\A(?>(?s:.*?)^data_)(?s:.*?)^ *_(?:atom_site|entity|audit_author|database_2)\.",
    Kind.PDB: r"^(?:ATOM  |HETATM)[ \w*]{5}.{19}[ \d-]{4}\.\d|\AHEADER {4}",
    Kind.AMBER_RESTART: r"\A.*\n *\d+(?: +[-+.\dEe]+){0,4} *\n(?:[ \d-]{4}\.\d{7}){3}",
    Kind.GRO: r"\A.*\n *\d+ *\n[ \d-]{5}.{10}[ \d]{5} *-?\d+\.\d+ *-?\d+\.\d+ *-?\d+\.\d",
    Kind.CHARMM_CRD: r"\A(?:\*.*\n| *\n)* *\d+(?: +EXT)? *\n *\d+ +\d+ +\S+ +\S+ +-?\d+\.\d",
    Kind.GROMACS_ITP: r"^[ \t]*(?:#include\b|\[ *(?:defaults|atomtypes|moleculetype|molecules) *\])",
    Kind.CHARMM_STREAM: rf"\A(?>(?s:.*?){_CHARMM_READ})(?s:.*?)(?:{_CHARMM_SECTION}|{_CHARMM_RESIDUE})",
    Kind.CHARMM_PARAMETERS: _CHARMM_SECTION,
    Kind.CHARMM_RTF: _CHARMM_RESIDUE,
    Kind.BOX: r'(?i:^ *SET +A *= *\d)|\A\s*\{.*"dimensions"|^#\$LABELS step a_x',
}


@dataclass(eq=False)
class InputFile:
    name: str  # relative to the user's folder
    source: Path
    scratch: Path

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self.source.open("rb") as stream:
            compressed = stream.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if compressed else stream

    @cached_property
    def kind(self) -> Kind:
        with refusing(f"{self.name} cannot be opened", "Send a complete copy."), self._open() as stream:
            head = _as_text(io.BytesIO(stream.read(_HEAD_BYTES))).read()
        found = (kind for kind, pattern in _SIGNATURES.items() if re.search(pattern, head, re.MULTILINE))
        kind = next(found, Kind.OTHER)
        if kind is Kind.GROMACS_ITP:
            self.kind = kind
            if re.search(r"^[ \t]*\[\s*molecules\s*\]", self.text(), re.MULTILINE):
                return Kind.GROMACS_TOP
        return kind

    @cached_property
    def path(self) -> str:
        """A copy that any parser reads: not compressed, and if it is text, UTF-8 with plain line ends."""
        binary = self.kind is Kind.NETCDF_RESTART
        with (
            self.reading(),
            self._open() as stream,
            tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as copy,
        ):
            reader = stream if binary else _as_text(stream)
            while chunk := reader.read(2**20):
                copy.write(chunk if isinstance(chunk, bytes) else chunk.encode())
                if copy.tell() > limits.MAX_FILE_BYTES:
                    raise InputError(
                        f"{self.name} holds more than {limits.MAX_FILE_BYTES:,} bytes, which is the limit "
                        "for one file of a system. Send a smaller system, or fewer models."
                    )
        return copy.name

    def text(self) -> str:
        return Path(self.path).read_text(encoding="utf-8")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn whatever a parser raises into a refusal that names this file."""
        advice = "Check that it is complete, or write it again with the program that made it."
        try:
            with refusing(f"{self.name} cannot be read as {self.kind.value}", advice):
                yield
        except InputError as error:
            message = re.sub(re.escape(str(self.scratch)) + r"/\w+", lambda _: self.name, str(error))
            raise InputError(message) from error.__cause__


def _as_text(stream: IO[bytes]) -> IO[str]:
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


@contextmanager
def refusing(what_failed: str, advice: str) -> Iterator[None]:
    """OpenMM reports bad input with exceptions of every class, the base class included."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        detail = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        if isinstance(error, LookupError | AttributeError | StopIteration):
            detail = f"something that it needs is missing ({detail})"
        cause = " ".join(detail.split("For more information")[0].split())[:500].rstrip(".")
        raise InputError(f"{what_failed}: {cause}. {advice}") from error


@dataclass
class Inputs:
    files: list[InputFile]
    used: set[InputFile] = field(default_factory=set)

    def of(self, *kinds: Kind) -> list[InputFile]:
        """The files of these kinds, in the order of `kinds`."""
        return [file for kind in kinds for file in self.files if file.kind is kind]

    def take(self, *kinds: Kind) -> list[InputFile]:
        self.used.update(found := self.of(*kinds))
        return found

    def take_one(self, what: str, *kinds: Kind) -> InputFile | None:
        found = self.take(*kinds)
        if len(found) > 1:
            raise InputError(
                f"There is more than one {what}: {names_of(found)}. Give only the files of one system."
            )
        return found[0] if found else None

    def take_named(self, name: str, beside: InputFile | None = None) -> InputFile | None:
        """The file that another file or a setting refers to. Only the user's files are searched."""
        wanted = _comparable(name)
        by_name = {_comparable(file.name): file for file in self.files}
        nearby = _comparable(posixpath.join(posixpath.dirname(beside.name), wanted)) if beside else wanted
        match = by_name.get(nearby) or by_name.get(wanted)
        if not match:
            # The path was written for another machine, or the folders above the files were left out.
            tail = "/" + wanted.replace("../", "")
            found = [f for key, f in by_name.items() if tail.endswith(f"/{key}") or f"/{key}".endswith(tail)]
            if len(found) > 1:
                raise InputError(f"{name} could be any of {names_of(found)}. Give only one of them.")
            match = found[0] if found else None
        if match:
            self.used.add(match)
        return match

    def unused(self) -> list[InputFile]:
        return [file for file in self.files if file not in self.used]


def _comparable(name: str) -> str:
    path = posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    return path.lower().removesuffix(".gz")


def names_of(files: list[InputFile]) -> str:
    return listed(file.name for file in files)


@contextmanager
def open_inputs(folder: Path) -> Iterator[Inputs]:
    """Every plain file below `folder`, but for hidden files and the backups of editors and GROMACS."""
    folder = folder.resolve()
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.resolve() == path)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".clean-") as scratch:
        files = [InputFile(path.relative_to(folder).as_posix(), path, Path(scratch)) for path in paths]
        files = [file for file in files if not _is_clutter(PurePosixPath(file.name))]
        for file in files:
            _refuse_damaged(file)
        yield Inputs(files)


def _is_clutter(name: PurePosixPath) -> bool:
    return any(part.startswith(".") for part in name.parts) or name.name.endswith(("~", "#"))


def _refuse_damaged(file: InputFile) -> None:
    """Ignoring a topology that is empty or cut short would simulate its structure with other parameters."""
    suffix = PurePosixPath(_comparable(file.name)).suffix
    promised = suffix in _SYSTEM_SUFFIXES or (suffix == ".xml" and not file.source.stat().st_size)
    if promised and file.kind is Kind.OTHER:
        raise InputError(
            f"{file.name} does not hold what its name says: it is empty, cut short, out of its columns, or "
            "not UTF-8 text. Write it again with the program that made it, or leave it out."
        )
