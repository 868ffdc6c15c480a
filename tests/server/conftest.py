import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psycopg
import pytest

TSDAR = str(Path(sys.executable).with_name("tsdar"))
TOKEN = "a-token-for-tests"


class Api(httpx.Client):
    """The REST API as curl would use it."""

    def ok(self, method, path, **request):
        response = self.request(method, path, **request)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def until(self, path, condition):
        deadline = time.monotonic() + 600
        while not condition(answer := self.ok("GET", path)):
            assert time.monotonic() < deadline, answer
            time.sleep(0.1)
        return answer

    def system(self, files=(), settings="{}", **form):
        parts = [("files", (path.name, path.read_bytes())) for path in files]
        submitted = self.ok("POST", "/systems", files=parts, data={"settings": settings, **form})
        return self.until(f"/systems/{submitted['id']}", lambda system: system["status"] != "preparing")

    def start(self, system, budget, **tables):
        body = tables | {
            "system_id": system["id"],
            "sampling": {"budget": budget} | tables.get("sampling", {}),
        }
        return f"/campaigns/{self.ok('POST', '/campaigns', json=body)['id']}"

    def end_of(self, campaign):
        return self.until(campaign, lambda answer: answer["status"] != "running")

    def finished(self, campaign):
        ended = self.end_of(campaign)
        assert ended["status"] == "finished", ended["error"]
        return ended

    def all(self, path):
        page = self.ok("GET", path, params={"limit": 1000})
        assert page["next"] is None
        return page["items"]


@contextmanager
def serving(folder, *options, **variables):
    environment = os.environ | {"TSDAR_TOKEN": TOKEN} | variables
    command = [TSDAR, "serve", "--data", folder, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            headers = {"Authorization": f"Bearer {TOKEN}"}
            with Api(base_url=f"{url}/api/v1", headers=headers, timeout=120, trust_env=False) as api:
                api.root, api.process = url, process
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
def new_postgres_database():
    """A server of our own, reached by a socket in a private folder. Each call gives an empty database's URL."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found:
        assert not os.getenv("CI"), "CI must test on PostgreSQL"
        pytest.skip("PostgreSQL is not installed")
    programs = Path(found[0]).parent
    with tempfile.TemporaryDirectory() as folder:
        user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        def create():
            name = f"test_{secrets.token_hex(4)}"
            with psycopg.connect(host=folder, user="tsdar", dbname="postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"postgresql://tsdar@/{name}?host={folder}"

        run("initdb", "--username=tsdar", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -c listen_addresses= -c fsync=off")
        try:
            yield create
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database_url(request, tmp_path_factory):
    if request.param == "postgresql":
        return request.getfixturevalue("new_postgres_database")
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/tsdar.db"
