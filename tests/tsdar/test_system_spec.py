import pytest

from tsdar.errors import InputError
from tsdar.system_spec import SystemSpec


def test_settings_survive_being_written_and_read():
    given = {
        "box": ["30 Å", "3 nm", "3.5nm"],
        "ionic_strength": "150 mM",
        "implicit_model": "GBn2",
        "remove": "SO4",
    }
    spec = SystemSpec.read(given)
    assert (spec.box, spec.ionic_strength, spec.implicit_model, spec.remove) == (
        (3, 3, 3.5),
        0.15,
        "gbn2",
        ["SO4"],
    )
    assert SystemSpec.read(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"kT": 0.4}, "belongs to a model"),
        ({"model": "muller", "files": ["a.pdb"], "solvent": "vacuum"}, "Leave out: files, solvent"),
        ({"cutoff": 1.0}, "no unit"),
        ({"cutoff": "12 nm"}, "not between 0.4 and 10 nm"),
        ({"hydrogen_mass": "6 Da"}, "hydrogen_mass"),
        ({"pH": 7}, "Did you mean 'ph'"),
        ({"ph": 15}, "ph"),
        ({"forcefield": []}, "forcefield"),
        ({"solvent": "explicit", "implicit_model": "obc2"}, "no effect"),
        ({"solvent": "explicit", "periodic": False}, "always periodic"),
        ({"box_angles": [60, 60, 90]}, "needs box"),
        ({"box": ["3 nm"] * 3, "padding": "1 nm"}, "Leave out: padding"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        SystemSpec.read(given)
