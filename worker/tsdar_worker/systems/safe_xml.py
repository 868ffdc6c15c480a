"""OpenMM's XML files, checked so that loading them can neither run code nor open another file."""

from xml.etree import ElementTree

from tsdar.errors import InputError
from tsdar_worker.systems.inputs import InputFile

_FORCES = """
    HarmonicBond HarmonicAngle PeriodicTorsion RBTorsion CMAPTorsion Nonbonded GBSAOBC GayBerne LCPO RMSD RG
    OrientationRestraint ConstantPotential ATM Drude HippoNonbonded CustomBond CustomAngle CustomTorsion
    CustomNonbonded CustomExternal CustomCompoundBond CustomCentroidBond CustomGB CustomHbond
    CustomManyParticle CustomCV CustomVolume AmoebaMultipole AmoebaVdw AmoebaTorsionTorsion
    AmoebaGeneralizedKirkwood AmoebaWcaDispersion
"""
_PLAIN_DATA = (
    {"System", "CMMotionRemover", "AndersenThermostat"}
    | {f"{name}Force" for name in _FORCES.split()}
    | {f"MonteCarlo{name}Barostat" for name in ("", "Anisotropic", "Membrane", "Flexible")}
    | {f"{name}{size}DFunction" for name in ("Continuous", "Discrete") for size in "123"}
)


def parse_xml(file: InputFile) -> ElementTree.Element:
    class Builder(ElementTree.TreeBuilder):
        def doctype(self, name: str, public: str | None, system: str | None) -> None:
            raise InputError(f"{file.name} has a DOCTYPE, which can refer to other files. Delete it.")

    with file.reading():
        return ElementTree.fromstring(file.text().lstrip(), ElementTree.XMLParser(target=Builder()))


def safe_system_xml(file: InputFile) -> str:
    """Written anew from the checked tree, since OpenMM's own parser may see more in the original."""
    root = parse_xml(file)
    for element in root.iter():
        kind = element.get("type", "System")
        if kind not in _PLAIN_DATA and not kind.removeprefix("-").isdecimal():
            raise InputError(
                f"{file.name} holds an element of type {kind[:60]!r}, which is not one of OpenMM's built-in "
                "forces and could run code. Export the System without it."
            )
    return ElementTree.tostring(root, encoding="unicode")


def safe_force_field(file: InputFile) -> tuple[ElementTree.Element, list[str]]:
    """The force field without its includes, and their names."""
    root = parse_xml(file)
    for element in root.iter():
        if element.tag in ("Script", "InitializationScript"):
            raise InputError(
                f"{file.name} has a <{element.tag}>, which would run as code. Delete it, name one of "
                "OpenMM's own force fields, or build the System yourself and give its XML."
            )
        if element.get("useDispersionCorrection", "True") not in ("True", "False", "1", "0"):
            raise InputError(
                f"useDispersionCorrection in {file.name} would run as code. Set it to True or False."
            )
    includes = root.findall("Include")
    for include in includes:
        root.remove(include)
    return root, [include.get("file", "") for include in includes]
