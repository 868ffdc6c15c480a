"""One name for each residue and atom, whichever program wrote the file, and elements from names."""

import re

from openmm import app

from tsdar_worker.systems.solute import is_water

app.PDBFile._loadNameReplacementTables()

# Residue names that state a protonation, as (residue, Modeller's variant).
PROTONATIONS = {
    alias: state
    for state, aliases in {
        ("HIS", "HID"): "HID HSD HISD HISA",
        ("HIS", "HIE"): "HIE HSE HISE HISB",
        ("HIS", "HIP"): "HIP HSP HISH",
        ("ASP", "ASH"): "ASH ASPP ASPH",
        ("GLU", "GLH"): "GLH GLUP GLUH",
        ("LYS", "LYN"): "LYN LSN LYSN",
        ("CYS", "CYX"): "CYM",
    }.items()
    for alias in aliases.split()
}
_RESIDUES = (
    app.PDBFile._residueNameReplacements
    | {alias: name for alias, (name, _) in PROTONATIONS.items()}
    | {f"R{base}{end}": base for base in "ACGU" for end in ("", "3", "5")}
    | {"CYS2": "CYS", "CYSH": "CYS", "LYSH": "LYS", "DOD": "HOH"}
)
_CHARMM_IONS = {"SOD": "Na", "POT": "K", "CLA": "Cl", "CAL": "Ca", "CES": "Cs", "LIT": "Li", "RUB": "Rb"}
_TWO_LETTERS = ("CL", "BR", "FE", "ZN", "MG", "MN")


def standard_names(residue: str, atoms: list[str]) -> tuple[str, list[str]]:
    if residue == "HSE" and "NE2" not in atoms:  # homoserine, not CHARMM's histidine
        return residue, atoms
    residue = _RESIDUES.get(residue, residue)
    replacements = app.PDBFile._atomNameReplacements.get(residue, {})
    return residue, [replacements.get(atom, atom) for atom in atoms]


def guess_element(name: str, residue: str, residue_atoms: int) -> app.Element | None:
    """An atom's element, or None for a virtual site. CA is calcium only where it is an ion."""
    letters = re.sub("[^A-Z]", "", name.upper())
    if residue_atoms == 1 and residue not in app.PDBFile._atomNameReplacements:
        symbols = [_CHARMM_IONS.get(letters, letters), letters[:2], letters[:1]]
    elif letters.startswith(("LP", "EP")) or letters == "OM":
        return None
    else:
        symbols = [letters[:2] if letters.startswith(_TWO_LETTERS) else letters[:1]]
    known = app.Element._elements_by_symbol
    return next((known[symbol.upper()] for symbol in symbols if symbol.upper() in known), None)


def standardise(topology: app.Topology) -> None:
    """Rename what OpenMM's readers left alone, and mend their guesses at ions and water sites."""
    for residue in topology.residues():
        atoms = list(residue.atoms())
        if residue.name not in app.PDBFile._atomNameReplacements:
            residue.name, names = standard_names(residue.name, [atom.name for atom in atoms])
            for atom, name in zip(atoms, names, strict=True):
                atom.name = name
        for atom in atoms:
            if atom.element is app.element.deuterium:
                atom.element = app.element.hydrogen
        if len(atoms) == 1 and atoms[0].name in _CHARMM_IONS:
            atoms[0].element = guess_element(atoms[0].name, residue.name, 1)
        elif len(atoms) > 3 and is_water(residue):
            for atom in atoms:
                atom.element = guess_element(atom.name, residue.name, len(atoms)) and atom.element


def label(residue: app.Residue) -> str:
    """Such as "GLY A:140"; the part after the name is what system.remove takes."""
    return f"{residue.name} {address(residue)}"


def address(residue: app.Residue) -> str:
    chain = residue.chain.id.strip()
    return f"{chain}{':' if chain else ''}{residue.id}{residue.insertionCode.strip()}"
