"""What a new user does: follow the README, or install a wheel."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import mdtraj

ROOT = Path(__file__).parent.parent


def test_the_curl_walk_through_in_the_readme_works(tmp_path):
    section = (ROOT / "README.md").read_text("utf-8").partition("## As a service")[2].partition("\n## ")[0]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "TSDAR_PORT": port,
    }
    command = ["bash", "-e", "-o", "pipefail", "-c", script.replace("8000", port)]
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=log, stderr=log, process_group=0
        )
        try:
            assert shell.wait(timeout=600) == 0, (tmp_path / "log").read_text()
        finally:
            os.killpg(shell.pid, signal.SIGTERM)
    assert "event: round" in (tmp_path / "log").read_text()
    assert mdtraj.load(tmp_path / "seed.pdb").n_atoms == 22


def test_a_wheel_runs_a_campaign_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl")], check=True
    )
    (tmp_path / "c.toml").write_text('[system]\nmodel = "muller"')

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    for package in ("tsdar", "tsdar_worker", "tsdar_server"):
        assert python("-c", f"import {package}; print({package}.__file__)").startswith(str(site))
    python(site / "bin" / "tsdar", "run", "c.toml", "--out", "out", "--budget", "5ps")
    assert json.loads((tmp_path / "out" / "results.json").read_text("utf-8"))["simulated_ps"] == 5
    assert (tmp_path / "out" / "report.html").exists()
