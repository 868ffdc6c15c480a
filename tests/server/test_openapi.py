"""schemathesis on the whole OpenAPI document, against a stored campaign.

CI makes a short seeded pass on PostgreSQL, with the oldest stored campaign. FUZZ_EXAMPLES=50 makes a long one,
and another on SQLite with the newest.
"""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.processes import Cluster
from tsdar_server.cli.backup import restore

HERE = Path(__file__).parent
EXAMPLES = os.getenv("FUZZ_EXAMPLES")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


@pytest.mark.parametrize("kind", ["postgresql", "sqlite"] if EXAMPLES else ["postgresql"])
def test_no_request_gets_a_5xx_or_an_answer_off_the_schema_or_in_without_a_token(kind, postgres, tmp_path):
    url = postgres.new_database() if kind == "postgresql" else f"sqlite:///{tmp_path}/fuzzed.db"
    stored = (min if kind == "postgresql" else max)(HERE.glob("stored/*.db.gz"))
    (tmp_path / "tsdar.db").write_bytes(gzip.decompress(stored.read_bytes()))
    restore(tmp_path, (), {"database_url": url})
    (tmp_path / "schemathesis.toml").write_text('headers = {Authorization = "Bearer ${TSDAR_TOKEN}"}')
    with Cluster(tmp_path, url) as cluster:
        for role in ("scheduler", "controller", "worker"):
            cluster.start(role)
        cluster.wait_for_slots(1)
        (campaign,) = cluster.api.all("/campaigns")
        variables = {
            "SCHEMATHESIS_HOOKS": str(HERE / "fuzz_hooks.py"),
            "TSDAR_TOKEN": cluster.secrets["TSDAR_TOKEN"],
            "FUZZ_CAMPAIGN": campaign["id"],
            "FUZZ_SYSTEM": campaign["system_id"],
            "NO_PROXY": "127.0.0.1",
        }

        def fuzz(*options):
            command = [
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{cluster.api.root}/openapi.json",
            ]
            command += [
                "--checks",
                CHECKS,
                "--seed",
                os.getenv("FUZZ_SEED", "1"),
                "--max-examples",
                EXAMPLES or "5",
            ]
            command += ["--phases", "coverage,fuzzing" if EXAMPLES else "fuzzing", "--request-timeout", "120"]
            command += [
                "--generation-database",
                "none",
                "--no-shrink",
                "--suppress-health-check",
                "all",
                *options,
            ]
            done = subprocess.run(
                command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
            )
            print(done.stdout, done.stderr)
            return done.returncode

        # Reading comes first, since the events of a running campaign never end. Nothing that is started then runs.
        reading = fuzz("--include-method", "GET")
        cluster.stop("worker")
        writing = fuzz("--exclude-method", "GET")
        assert (reading, writing) == (0, 0), cluster.log("controller")[-5000:]
        assert "Traceback" not in cluster.log("controller")
