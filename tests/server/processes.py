"""The product's roles, and PostgreSQL, as processes on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

TSDAR = str(Path(sys.executable).with_name("tsdar"))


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


def api_at(url, token):
    api = Api(
        base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False
    )
    api.root = url
    return api


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return answer


def free_port():
    """Below the range from which the system picks, so that it stays free while its server restarts."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(12_000))) as probe,
        ):
            return probe.getsockname()[1]


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def listening_hosts(pid):
    sockets = [socket for process in family(pid) for socket in process.net_connections()]
    return {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"}


def kill_family(pid):
    with suppress(psutil.NoSuchProcess):
        for process in family(pid):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def read_secrets(path):
    return dict(line.split("=", 1) for line in Path(path).read_text().splitlines())


class Cluster:
    """A scheduler, a controller and workers. `start` a role again after `kill` or `stop`. Logs are in `folder`."""

    def __init__(self, folder, database_url):
        self.folder = Path(folder)
        subprocess.run([TSDAR, "secrets", folder], check=True, stdout=subprocess.DEVNULL)
        self.secrets = read_secrets(self.folder / ".env")
        self.processes = {}
        port = free_port()
        self.variables = {
            "TSDAR_SCHEDULER": f"127.0.0.1:{free_port()}",
            "TSDAR_CONTROLLER": f"127.0.0.1:{free_port()}",
            "TSDAR_PORT": str(port),
            "TSDAR_DATA": str(self.folder / "data"),
            "TSDAR_DATABASE_URL": database_url,
            "TSDAR_SECRETS": str(self.folder / ".env"),
            "TSDAR_DEVICE": "cpu",
            "TSDAR_SLOTS": "1",
        }
        self.api = api_at(f"http://127.0.0.1:{port}", self.secrets["TSDAR_TOKEN"])

    def start(self, name, *options, **variables):
        """`name` is "scheduler", "controller" or "worker", and may have a suffix, as in "worker-2"."""
        command = name.partition("-")[0].replace("controller", "serve")
        return self.spawn(name, [TSDAR, command, *map(str, options)], self.variables | variables)

    def spawn(self, name, command, variables):
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("TSDAR_")}
        scratch = {"TMPDIR": str(self.folder)}  # a killed process cannot tidy up
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                command, env=inherited | scratch | variables, stdout=log, stderr=log
            )
        return self.processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait_for_slots(self, count):
        def joined():
            for name, process in self.processes.items():
                assert process.poll() is None, self.log(name)
            with suppress(httpx.TransportError):
                return self.api.get(f"{self.api.root}/readyz").json().get("slots") == count

        wait_for(joined, f"{count} slots")

    def slot_pids(self, name):
        children = psutil.Process(self.processes[name].pid).children()
        return [child.pid for child in children if "spawn_main" in " ".join(child.cmdline())]

    def kill(self, name):
        """kill -9, with its children."""
        process = self.processes.pop(name)
        if process.poll() is None:
            kill_family(process.pid)
        process.wait()

    def stop(self, name):
        """SIGTERM. Returns the exit status."""
        self.processes[name].terminate()
        self.processes[name].wait(timeout=120)
        return self.processes.pop(name).returncode

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for name in list(self.processes):
            self.kill(name)
        self.api.close()


def postgres_programs():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    return Path(found[0]).parent if found else None


class Postgres:
    """A server of our own. Its socket, in a private folder, asks for no password; its loopback port does."""

    def __init__(self, folder, settings):
        self.folder, self.port, self._settings = folder, free_port(), settings
        self._as_owner = {"user": "postgres" if os.geteuid() == 0 else None, "cwd": folder}  # it refuses root
        if self._as_owner["user"]:
            shutil.chown(folder, "postgres")
        options = [
            "--username=tsdar",
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
            "--encoding=UTF8",
            "--no-sync",
        ]
        subprocess.run(
            [*self._command("initdb"), *options], check=True, stdout=subprocess.DEVNULL, **self._as_owner
        )

    def _command(self, program):
        return [postgres_programs() / program, "-D", f"{self.folder}/data"]

    def start(self):
        options = [
            "-k",
            self.folder,
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            *(f"--{s}" for s in self._settings),
        ]

        def launch():
            with Path(self.folder, "log").open("a") as log:
                self.process = subprocess.Popen(
                    [*self._command("postgres"), *options], stderr=log, **self._as_owner
                )

        def answers():
            if self.process.poll() is not None:  # it waits until the children of a killed server have gone
                launch()
            with suppress(psycopg.OperationalError):
                self.execute("SELECT 1")
                return True

        launch()
        wait_for(answers, "PostgreSQL", 120)

    def kill(self):
        kill_family(self.process.pid)
        self.process.wait()

    def execute(self, statement):
        with psycopg.connect(
            host=self.folder, port=self.port, user="tsdar", dbname="postgres", autocommit=True
        ) as server:
            server.execute(statement)

    def new_database(self, name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name}")
        return f"postgresql://tsdar@/{name}?host={self.folder}&port={self.port}"


@contextmanager
def running_postgres(settings=("fsync=off",)):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, settings)
        server.start()
        try:
            yield server
        finally:
            server.process.send_signal(3)  # SIGQUIT: at once, but freeing its shared memory
            server.process.wait()
