"""The commands and examples that the README and docs/ show."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import mdtraj
import numpy as np
import pytest
from typer.main import get_command

from tests.server.turning_peptide import finished_campaign, write_runs
from tests.support.two_states import TWO_STATES, frontier_of
from tsdar import Client
from tsdar.pieces import Piece
from tsdar.policies import PLUG_INS
from tsdar.spec import CampaignSpec
from tsdar.system_spec import SystemSpec
from tsdar_server.cli import app

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
SMALLER = {
    "50ns": "10ps",
    "--out analysis": "--out analysis --random-seed 0",
    "segments/12/": "segments/0/",
    "seed_segment=12": "seed_segment=0",
    '": 50}': '": 2}',
}
# These are only parsed here. They need Docker, Slurm, another host or hours; or test_deployment.py,
# test_distribution.py or test_client.py runs their like.
ELSEWHERE = re.compile(r"docker |sbatch |head\.lab|localhost/tsdar|-m benchmarks|make |examples/|/readyz")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture(scope="module")
def home(dipeptide_pdb, tmp_path_factory):
    """A reader's folder, with the files that the pages speak of."""
    folder = tmp_path_factory.mktemp("reader")
    write_runs(dipeptide_pdb, folder)
    shutil.copytree(dipeptide_pdb.parent, folder / "alanine-dipeptide")
    (folder / "my-system").mkdir()
    (folder / "my-system/campaign.toml").write_text(*blocks("first-campaign.md", "toml"))
    for name in ("alanine-dipeptide.pdb", "protein.pdb", "my-system/protein.pdb"):
        shutil.copy(dipeptide_pdb, folder / name)
    return folder


@pytest.fixture(scope="module")
def client(serve, home):
    with serve(home / "tsdar-data", "--workers", "1") as api, pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("TSDAR_URL", api.root)
        patch.setenv("TSDAR_TOKEN", api.headers["Authorization"].split()[1])
        with Client() as client:
            yield client


@pytest.fixture(scope="module")
def campaign(client, home):
    return finished_campaign(client, home / "protein.pdb", sorted(home.glob("run-*.xtc")))


def run_in_a_shell(page, campaign=""):
    script = "\n".join(block for block in blocks(page, "sh") if not ELSEWHERE.search(block))
    for shown, smaller in SMALLER.items():
        script = script.replace(shown, smaller)
    [api] = re.findall(r"^api\(\).*", PAGES["README.md"], re.MULTILINE)
    prelude = f"API=$TSDAR_URL/api/v1\nCAMPAIGN={campaign}\n{api}\n"
    done = subprocess.run(["bash", "-e", "-c", prelude + script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_page_with_examples_has_a_test_below():
    def pages(language):
        return {page for page in PAGES if any(not ELSEWHERE.search(each) for each in blocks(page, language))}

    assert pages("sh") == {
        f"{name}.md"
        for name in ["README", "first-campaign", "remote", "dashboard", "measuring", "rest-api", "deployment"]
    }
    assert pages("python") == {
        f"{name}.md" for name in ["library", "markov", "mechanism", "features", "sampling"]
    }


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere_and_commands_have_the_options_shown(page):
    code = "\n".join(re.findall(r"```sh.*?```|`[^`\n]+`", PAGES[page], re.DOTALL))
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = folder / (target or page)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                target
            )
    for module in re.findall(r"-m (benchmarks\.\w+)", PAGES[page]):
        assert importlib.util.find_spec(module)
    for chore in re.findall(r"(?:^|`)make ([a-z-]+)", code, re.MULTILINE):
        assert f"\n{chore}:" in (ROOT / "Makefile").read_text("utf-8")
    for line in re.findall(r"(?:^ *|[`(]|\w+=\S+ )tsdar ([a-z][^`#&)\n]*)", code, re.MULTILINE):
        command, words = get_command(app), shlex.split(line.replace("[", "").replace("]", ""))
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts} | {"--help"}
        assert {word for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "toml")))
def test_settings_are_accepted(page):
    for tables in map(tomllib.loads, blocks(page, "toml")):
        if "project" in tables:
            assert list(tables["project"]["entry-points"]) == [PLUG_INS]
            continue
        system = {key: value for key, value in tables.pop("system", {}).items() if key != "files"}
        assert SystemSpec.read(system).model_fields_set == set(system)
        assert CampaignSpec.read(tables).model_fields_set == set(tables)


def test_a_first_campaign(client, home):
    assert "Features" in run_in_a_shell("first-campaign.md")
    assert json.loads((home / "out/results.json").read_text("utf-8"))["simulated_ps"] == 10
    assert len(json.loads((home / "analysis/results.json").read_text("utf-8"))["states"]) == 2
    shown = [block for block in blocks("README.md", "sh") if not ELSEWHERE.search(block)]
    for line in "".join(shown).splitlines():
        assert line.partition("#")[0].strip() in PAGES["first-campaign.md"]


def test_a_service_from_the_shell(client, home):
    run_in_a_shell("remote.md")
    assert len(list((home / "seeds").glob("*.pdb"))) == 5
    assert json.loads((home / "results/mechanism.json").read_text("utf-8"))["status"] == "ready"


def test_the_library_and_its_markov_models(client, home):
    rng = np.random.default_rng(0)
    features = rng.normal(0, 0.1, (3000, 2)) + np.repeat(np.resize([0, 1, 2, 1], 60), 50)[:, None]
    names = {"trajectories": [features], "features": features}
    for block in blocks("library.md", "python") + blocks("markov.md", "python"):
        exec(block, names)
    assert names["result"].n_states == len(names["estimator"].state_centers) == 3
    assert len(names["kinetics"].estimates.passages) == 6


def test_the_mechanism_features_and_surface_of_a_campaign(client, campaign):
    xyz = np.random.default_rng(0).random((5, 22, 3))
    names = {"campaign_id": campaign, "features": client.model(campaign).features, "xyz": xyz, "boxes": None}
    for block in blocks("mechanism.md", "python") + blocks("features.md", "python"):
        exec(block, names)
    assert [side.atoms for side in names["mechanism"].sides] == [6, 6]
    assert "free_energy" in run_in_a_shell("dashboard.md", campaign)


def test_importing_and_shooting_with_curl(client, campaign, home):
    mdtraj.load(home / "run-0.xtc", top=home / "protein.pdb")[:50].save(home / "run.dcd")
    client.change(campaign, {"sampling": {"budget": "10 ps"}})
    client.wait(campaign)
    assert "arrivals" in run_in_a_shell("measuring.md", campaign)
    assert '"imported"' in run_in_a_shell("rest-api.md", campaign)


def test_a_policy_of_ones_own():
    exec(*blocks("sampling.md", "python"), names := {})
    rng = np.random.default_rng(0)
    piece = Piece(
        segment=0, first_frame=0, features=rng.normal(size=(200, 2)).astype("f"), whole=np.ones(200, bool)
    )
    [seed] = names["rightmost"](frontier_of([piece], TWO_STATES), 1, rng)
    assert piece.features[seed.frame, 0] > 1.5


def test_tokens_and_a_backup(client, home):
    assert "ada" in run_in_a_shell("deployment.md")
    assert (home / "monday.db").exists()
