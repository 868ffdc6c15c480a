import os
import re
import subprocess
from contextlib import contextmanager

import pytest

from tests.server.processes import TSDAR, api_at, postgres_programs, running_postgres

TOKEN = "a-token-for-tests"


@contextmanager
def serving(folder, *options, **variables):
    environment = os.environ | {"TSDAR_TOKEN": TOKEN} | variables
    command = [TSDAR, "serve", "--data", folder, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            with api_at(url, TOKEN) as api:
                api.process = process
                yield api
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def serve():
    return serving


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service"), "--workers", "2") as api:
        yield api


@pytest.fixture(scope="session")
def tsdar():
    """Run the command to its end."""

    def call(*arguments, status=0, **options):
        done = subprocess.run(
            [TSDAR, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    call.path = TSDAR
    return call


@pytest.fixture(scope="session")
def dipeptide_pdb(examples):
    return examples / "alanine-dipeptide" / "alanine-dipeptide.pdb"


@pytest.fixture(scope="session")
def postgres():
    if postgres_programs() is None:
        assert not os.getenv("CI"), "CI must test on PostgreSQL"
        pytest.skip("PostgreSQL is not installed")
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def new_postgres_database(postgres):
    """Each call gives an empty database's URL."""
    return postgres.new_database


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database_url(request, tmp_path_factory):
    if request.param == "postgresql":
        return request.getfixturevalue("new_postgres_database")
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/tsdar.db"
