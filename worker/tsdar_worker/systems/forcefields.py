"""The force field for a bare structure: OpenMM's own files, and the user's once they are checked."""

import difflib
import io
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from openmm import app
from openmm.app import forcefield as matching

from tsdar.errors import InputError
from tsdar_worker.systems.bonds import is_hydrogen
from tsdar_worker.systems.environment import IMPLICIT_MODELS
from tsdar_worker.systems.inputs import InputFile, Inputs, Kind, refusing
from tsdar_worker.systems.naming import standard_names
from tsdar_worker.systems.report import Report, listed
from tsdar_worker.systems.safe_xml import safe_force_field

DEFAULT = "amber14-all.xml"

_BUNDLED = Path(app.__file__).parent / "data"


class ForceField(app.ForceField):
    """OpenMM's force field, with the names of its files and the questions that preparation asks of it."""

    _templatePatches: dict[str, Any]

    def __init__(self, names: list[str], inputs: Inputs) -> None:
        self.names = names
        sources: dict[str | InputFile, str | io.StringIO] = {}
        for name in names:
            _gather(name, None, inputs, sources)
        with refusing(f"The force field {listed(names)} cannot be loaded", "Check system.forcefield."):
            super().__init__(*sources.values())
        self._all_patches = self._templatePatches

    def knows(self, residue: app.Residue) -> bool:
        """Whether the atoms that the residue may lack can be added."""
        standard = residue.name in (*app.PDBFile._standardResidues, "ACE", "NME", "NH2")
        return standard or bool(self.template_hydrogens(residue))

    def template_hydrogens(self, residue: app.Residue) -> list[tuple[str, str]]:
        """Each hydrogen and its parent, from a template with the residue's name and heavy atoms."""
        atoms = self._templates[residue.name].atoms if residue.name in self._templates else []
        wanted, given = (
            {atom.name for atom in group if atom.element and not is_hydrogen(atom)}
            for group in (atoms, residue.atoms())
        )
        return [(a.name, atoms[a.bondedTo[0]].name) for a in atoms if is_hydrogen(a) and wanted == given]

    def water_sites(self) -> int:
        """The particles in one water molecule; 0 without a water model."""
        waters = (
            template.atoms
            for template in self._templates.values()
            if len(template.atoms) <= 6
            and sorted(atom.element.symbol for atom in template.atoms if atom.element) == list("HHO")
        )
        return len(next(waters, ()))

    def named_ions(self, topology: app.Topology) -> dict[app.Residue, str]:
        """Only its name tells Fe²⁺ from Fe³⁺."""
        return {
            residue: residue.name
            for residue in topology.residues()
            if len(residue) == 1 and (template := self._templates.get(residue.name))
            if [atom.element for atom in template.atoms] == [atom.element for atom in residue.atoms()]
        }

    def lacks_sites(self, topology: app.Topology) -> bool:
        """Whether some residue fits its template only once virtual sites are added."""
        has_sites = any(template.virtualSites for template in self._templates.values())
        return has_sites and bool(self.getUnmatchedResidues(topology, self.named_ions(topology)))

    def unmatched(self, topology: app.Topology) -> list[app.Residue]:
        """The residues without a template. Unlike getUnmatchedResidues, this allows for patches and sites."""
        data = self._SystemData(topology)
        bonded, ions = data.bondedToAtom, self.named_ions(topology)
        residues = [
            residue
            for residue in topology.residues()
            if residue not in ions
            and self._getResidueTemplateMatches(residue, bonded, ignoreExtraParticles=True)[1] is None
        ]
        patchable = [r for r in residues if self._patches and any(map(is_hydrogen, r.atoms()))]
        if not patchable:
            return residues
        self._narrow_patches(topology)
        failed = matching._applyPatchesToMatchResidues(self, data, patchable, {}, bonded, False, True)
        patched = set(patchable) - set(failed)
        return [residue for residue in residues if residue not in patched]

    def _matchAllResiduesToTemplates(
        self, data: Any, topology: app.Topology, *more: Any, **named: Any
    ) -> Any:
        self._narrow_patches(topology)
        return super()._matchAllResiduesToTemplates(data, topology, *more, **named)

    def _narrow_patches(self, topology: app.Topology) -> None:
        """OpenMM would combine the patches of every template, which for CHARMM takes up to a minute."""

        def family(name: str) -> str:  # CHARMM patches RNA into DNA
            return standard_names(name, ["NE2"])[0].removeprefix("D")

        present = {family(residue.name) for residue in topology.residues()}
        self._templatePatches = {name: p for name, p in self._all_patches.items() if family(name) in present}


def _gather(
    name: str, parent: InputFile | None, inputs: Inputs, sources: dict[str | InputFile, str | io.StringIO]
) -> None:
    bundled = _bundled_files().get(name.lower()) or _bundled_files().get(f"{name.lower()}.xml")
    # A bundled name wins over a file of the user's that only ends like it.
    own = not bundled or any(file.name == name for file in inputs.of(Kind.FORCE_FIELD))
    if own and (file := inputs.take_named(name, beside=parent)):
        if file not in sources:
            root, includes = safe_force_field(file)
            sources[file] = io.StringIO(ElementTree.tostring(root, encoding="unicode"))
            for include in includes:
                _gather(include, file, inputs, sources)
    elif bundled:
        sources[bundled] = bundled
    else:
        close = difflib.get_close_matches(name.lower(), _bundled_files(), n=1)
        hint = (
            f", or did you mean {Path(_bundled_files()[close[0]]).relative_to(_BUNDLED)}?" if close else "."
        )
        raise InputError(
            f"{parent.name if parent else 'system.forcefield'} names {name}, which is neither among the "
            f"files nor one of OpenMM's force fields. Add it to the files{hint}"
        )


@cache
def _bundled_files() -> dict[str, str]:
    return {path.relative_to(_BUNDLED).as_posix().lower(): str(path) for path in _BUNDLED.rglob("*.xml")}


def implicit_file(names: list[str]) -> str | None:
    return next(
        (name for name in names if name.startswith("implicit/") or "_obc" in name or "_gk" in name), None
    )


def choose_force_field(water_model: str | None, inputs: Inputs, report: Report) -> ForceField:
    """The user's choice or the default, completed for the solvent, and with `water_model` if needed."""
    spec = report.settings
    names = list(spec.forcefield or _default_names(inputs))
    given = implicit_file(names)
    model = PurePosixPath(given).stem.lower() if given else None
    if given and (spec.solvent != "implicit" or spec.implicit_model not in (None, model)):
        raise InputError(
            f"system.forcefield has {given}, which contradicts system.solvent or system.implicit_model. "
            "Leave one of them out."
        )
    if model in IMPLICIT_MODELS:
        report.record(implicit_model=model)
    elif spec.solvent == "implicit" and not given:
        names.append(f"implicit/{report.setting('implicit_model', 'gbn2')}.xml")
    forcefield = ForceField(names, inputs)
    if water_model and not forcefield.water_sites():
        forcefield = ForceField([*names, _water_file(names, water_model)], inputs)
    if forcefield.names != spec.forcefield:
        report.note(f"The force field is {', '.join(forcefield.names)}; system.forcefield changes that.")
    report.record(forcefield=forcefield.names)
    return forcefield


def _default_names(inputs: Inputs) -> list[str]:
    """The user's force-field files, after the default unless they cover proteins themselves."""
    files = inputs.of(Kind.FORCE_FIELD)
    contents = [safe_force_field(file) for file in files]
    complete = any(
        root.find("Residues/Residue[@name='ALA']") is not None
        or any(name.lower() in _bundled_files() for name in includes)
        for root, includes in contents
    )
    return [DEFAULT] * (not complete) + [file.name for file in files]


def _water_file(names: list[str], model: str) -> str:
    """The water model in the version, with ions, that goes with the first force field."""
    family = names[0].lower().split("/")[0].removesuffix(".xml").removesuffix("-all")
    if model == "tip3p":
        model = "water" if family.startswith("charmm36") else "opc" if family == "amber19" else model
    own_ions = family.startswith(("amber0", "amber9", "amber10"))
    choices = [f"{family}/{model}.xml", *[f"amber14/{model}.xml"] * (not own_ions), f"{model}.xml"]
    return next(name for name in choices if name in _bundled_files())
