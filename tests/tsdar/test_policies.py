import numpy as np
import pytest

from tests.support.two_states import TWO_STATES, frontier_of, positions
from tsdar.errors import InputError
from tsdar.policies import POLICIES, find_policy


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    (tmp_path / "lab_policies.py").write_text(
        "from tsdar.policies import Seed, seed_of\n"
        "def rightmost(frontier, count, rng):\n"
        "    pool = frontier.candidates\n"
        "    return [seed_of(frontier, pool, row, 'right') for row in (-pool.features[:, 0]).argsort()]\n"
        "def invents(frontier, count, rng):\n"
        "    return [Seed(10**6, 0, 0.0, 0, None, 'made up')]\n"
        "def crashes(frontier, count, rng):\n"
        "    return 1 / 0\n"
        "number = 3\n"
    )
    (record := tmp_path / "lab_policies-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-policies\nVersion: 1.0\n")
    lines = [
        f"{name} = lab_policies:{name}" for name in ("rightmost", "invents", "crashes", "number", "absent")
    ]
    (record / "entry_points.txt").write_text("\n".join(["[tsdar.policies]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)


def test_an_installed_package_can_bring_a_policy(pieces, plug_ins):
    seeds = find_policy("rightmost")(frontier_of(pieces, TWO_STATES), 5, np.random.default_rng(0))
    assert len(seeds) == 5 and positions(seeds, pieces)[:, 0].min() > 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "cannot be loaded.*no attribute 'absent'"),
        ("number", "not a function"),
        ("crashes", "'crashes' failed: ZeroDivisionError"),
        ("invents", "made up.*among the frontier's candidates"),
        ("rightmots", "Choose one of: tsdar, .*rightmost"),
    ],
)
def test_a_broken_plug_in_is_named_with_its_fault(pieces, plug_ins, name, message):
    with pytest.raises(InputError, match=message):
        find_policy(name)(frontier_of(pieces[:20], TWO_STATES), 5, np.random.default_rng(0))


@pytest.mark.parametrize("name", sorted(POLICIES.keys() - {"plain"}))
def test_no_policy_repeats_a_seed_or_picks_a_frame_without_its_solvent(pieces, name):
    seeds = POLICIES[name](frontier_of(pieces, TWO_STATES), 200, np.random.default_rng(1))
    assert len({(seed.segment, seed.frame) for seed in seeds}) == len(seeds) == 200
    assert 7 not in {seed.frame for seed in seeds}
