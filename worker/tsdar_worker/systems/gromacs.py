"""GROMACS topologies, with includes taken only from the user's own files."""

from openmm import app

from tsdar.errors import InputError
from tsdar_worker.systems.inputs import InputFile, Inputs
from tsdar_worker.systems.limits import check_atom_count
from tsdar_worker.systems.report import Report
from tsdar_worker.systems.solute import is_water

_DEEPEST_INCLUDE = 20


class GromacsTopology(app.GromacsTopFile):
    """OpenMM's parser, which on its own would open any path and skip the sections that it does not know."""

    def __init__(self, file: InputFile, inputs: Inputs, report: Report) -> None:
        self._inputs, self._report = inputs, report
        self._open_files = [file]
        self._atom_count = 0
        super().__init__(file.path, includeDir=str(file.scratch))
        # OpenMM reads the flexible form of water, and makes it rigid again only under this name.
        for water in filter(is_water, self.topology.residues()):
            water.name = "HOH"

    def _processLine(self, line: str, path: str) -> None:
        statement = line.partition(";")[0].strip()
        if statement.startswith("#"):
            line = statement = "#" + statement[1:].lstrip()
        active = all(self._ifStack)
        if statement.startswith("#include"):
            if active:
                self._include(statement.removeprefix("#include").strip(' \t"<>'))
            return
        if active and statement.startswith("["):
            self._check_section(statement.strip("[] \t"))
        # GROMACS skips whatever precedes the first section, such as a force field's banner.
        if self._currentCategory or statement.startswith(("#", "[")):
            super()._processLine(line, path)

    def _include(self, name: str) -> None:
        parent = self._open_files[-1]
        file = self._inputs.take_named(name, beside=parent)
        if file is None:
            raise InputError(
                f"{parent.name} includes {name}, which is not among the files. Add it in its folder (a "
                "force field's whole .ff folder, from GROMACS's share/top), or give the single topology "
                "that `gmx grompp -pp` writes."
            )
        if len(self._open_files) > _DEEPEST_INCLUDE:
            raise InputError(f"{file.name} includes itself, directly or not. Remove that #include.")
        self._open_files.append(file)
        with file.reading():
            self._processFile(file.path)
        self._open_files.pop()

    def _check_section(self, section: str) -> None:
        name = self._open_files[-1].name
        if section.endswith("_restraints"):
            self._report.note(f"The [ {section} ] of {name} are not applied.")
        elif section in ("intermolecular_interactions", "polarization", "thole_polarization", "pairs_nb"):
            raise InputError(
                f"{name} has [ {section} ], which OpenMM cannot read. Remove the section, or give the "
                "system as OpenMM System XML."
            )

    def _processAtomType(self, line: str) -> None:
        # OpenMM takes any one character for the particle type, so a charge written as 0 shifts the columns.
        fields = line.split()
        super()._processAtomType(
            " ".join(f"{f}.0" if n > 2 and f.isdecimal() else f for n, f in enumerate(fields))
        )

    def _processMolecule(self, line: str) -> None:
        super()._processMolecule(line)
        name, copies = self._molecules[-1]
        if name not in self._moleculeTypes:
            raise InputError(
                f"{self._open_files[-1].name} lists the molecule {name}, which no [ moleculetype ] defines. "
                "Include its .itp file."
            )
        self._atom_count += max(copies, 0) * max(len(self._moleculeTypes[name].atoms), 1)
        check_atom_count(self._atom_count, self._open_files[0].name)
