import gzip

import pytest

from tsdar.campaign_file import read_tables, with_structures
from tsdar.errors import InputError
from tsdar.spec import CampaignFile, CampaignSpec
from tsdar.steering_spec import Steering


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"sampling": {"budjet": "1 ns"}}, "sampling: unknown key 'budjet'. Did you mean 'budget'"),
        ({"dynamic": {}}, "Did you mean 'dynamics'"),
        ({"dynamics": {"temperature": 300}}, "dynamics.temperature: 300 has no unit"),
        ({"dynamics": {"timestep": "0 fs"}}, "dynamics.timestep: .*greater than 0"),
        ({"sampling": {"segment_length": "1 ps"}, "model": {"lag": "2 ps"}}, "model.lag is 2 ps"),
        (
            {"dynamics": {"timestep": "3 fs"}, "sampling": {"frame_interval": "0.2 ps"}},
            "nearest that is: 0.201 ps",
        ),
        ({"model": {"n_states": 0}}, "model.n_states"),
    ],
)
def test_a_bad_setting_is_named(tables, cause):
    with pytest.raises(InputError, match=cause):
        CampaignSpec.read(tables)


def test_settings_survive_being_stored():
    spec = CampaignSpec.read(
        {
            "dynamics": {"timestep": "2 fs", "friction": "0.5/ps", "pressure": "1 atm"},
            "sampling": {"budget": "0.05 µs", "frame_interval": "auto"},
            "model": {"features": "dihedrals", "lag": "1ps", "n_states": "auto"},
        }
    )
    assert (spec.sampling.budget, spec.dynamics.pressure, spec.model.n_states) == (50_000, 1.01325, None)
    assert CampaignSpec.read(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("crlf.toml", lambda text: text.replace("\n", "\r\n").encode()),
        ("é bom.TOML", lambda text: text.encode("utf-8-sig")),
        ("packed.toml.GZ", lambda text: gzip.compress(text.encode())),
    ],
)
def test_a_campaign_file_reads_the_same_however_it_was_saved(examples, tmp_path, name, save):
    clean = examples / "alanine-dipeptide" / "campaign.toml"
    (tmp_path / name).write_bytes(save(clean.read_text("utf-8")))
    assert CampaignFile.read(read_tables(tmp_path / name)) == CampaignFile.read(read_tables(clean))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"budget = 10 ns", "line 1"),
        ('a = "1 µs"'.encode("cp1252"), "UTF-8"),
        (b"#" * 2_000_000, "limit"),
        (b"a = " + b"1" * 5000, "not valid TOML"),
    ],
    ids=["unquoted", "cp1252", "huge", "endless number"],
)
def test_an_unreadable_campaign_file_is_refused(tmp_path, content, cause):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_tables(tmp_path / "c.toml")


@pytest.mark.parametrize("name", ["missing.pdb", "loop.pdb", "null\0.pdb"], ids=["missing", "loop", "null"])
def test_a_structure_that_cannot_be_opened_is_refused(tmp_path, name):
    (tmp_path / "loop.pdb").symlink_to("loop.pdb")
    with pytest.raises(InputError, match="cannot be read"):
        with_structures(Steering.read({"states": {"bound": {"structure": name}}}), tmp_path)
