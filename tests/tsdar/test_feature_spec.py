import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsdar.errors import InputError
from tsdar.feature_spec import FeatureRequest, FeatureSpec, parse_features_option
from tsdar.table import Table


class Model(Table):
    features: FeatureSpec = "auto"


@pytest.mark.parametrize(
    "written",
    [
        "auto",
        "dihedrals",
        ["auto", "contacts"],
        {"kind": "dihedrals", "angles": ["chi1"]},
        [{"kind": "contacts", "selection": "chainid 0", "between": "chainid 1", "cutoff": "4.5 Å"}],
    ],
)
def test_a_spec_survives_being_dumped(written):
    model = Model.read({"features": written})
    assert Model.read(model.model_dump()) == model == Model.model_validate_json(model.model_dump_json())


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("dihedral", "Did you mean 'dihedrals'"),
        (["auto", "rmsd"], "entry 2: 'rmsd' is not a kind"),
        ([], "from 1 to 32"),
        ({"kind": "distances", "selecton": "all"}, "Did you mean 'selection'"),
        ({"kind": "distances", "between": "all"}, "Name the other"),
        ({"kind": "distances", "cutoff": "1 nm"}, "belongs to contacts"),
        ({"kind": "contacts", "cutoff": 0.5}, "no unit"),
        ({"kind": "contacts", "cutoff": "0 nm"}, "above zero"),
    ],
)
def test_a_fault_is_named_once(written, message):
    with pytest.raises(InputError, match=message) as refusal:
        Model.read({"features": written})
    assert "\n" not in str(refusal.value)


def test_the_option_reads_shorthand_and_toml_alike():
    expected = [
        FeatureRequest(kind="dihedrals"),
        FeatureRequest(kind="distances", selection="name CA", between="resn LIG"),
    ]
    assert parse_features_option("dihedrals, distances: name CA: resn LIG") == expected
    assert (
        parse_features_option('["dihedrals", {kind="distances", selection="name CA", between="resn LIG"}]')
        == expected
    )
    assert parse_features_option("auto") == "auto"


@given(st.text(max_size=30) | st.text('[]{}=,:"kind auto', max_size=30))
def test_any_option_is_read_or_refused_by_name(text):
    try:
        assert parse_features_option(text)
    except InputError as error:
        assert str(error).startswith("--features")


def test_an_endless_number_in_the_option_is_refused():
    with pytest.raises(InputError, match="not valid TOML"):
        parse_features_option(f"[{'1' * 5000}]")


def test_the_schema_shows_the_keys():
    assert "between" in str(Model.model_json_schema())
