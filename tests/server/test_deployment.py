"""The Compose files, and the cluster that they describe, run as processes on loopback."""

import base64
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.server.processes import TSDAR, Cluster, api_at, family, free_port, listening_hosts, wait_for
from tsdar_server.credentials import certificate_file, new_certificate

ROOT = Path(__file__).parents[2]
ROLES = ("scheduler", "controller", "worker")
PATH = os.pathsep.join([str(Path(TSDAR).parent), os.environ["PATH"]])


@pytest.fixture(scope="module")
def compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
            if version.returncode == 0 and not version.stdout.startswith("1."):
                break
    else:
        assert not os.getenv("CI"), "CI must check the Compose files"
        pytest.skip("Docker Compose is not installed")

    def config(secrets, *files, **variables):
        options = [option for file in files for option in ("--file", ROOT / file)]
        done = subprocess.run(
            [*command, "--env-file", secrets, *options, "config", "--format", "json"],
            env={"PATH": PATH, "HOME": str(Path.home())} | variables,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return config


class Deployment(Cluster):
    """Each service with its own command, environment and secrets. Only hosts, ports and paths are replaced."""

    def __init__(self, folder, compose, postgres):
        super().__init__(folder, "")
        project = compose(folder / ".env", "docker-compose.yml", "deploy/cpu.yml", TSDAR_SLOTS="1")
        self.services = project["services"]
        self.ports = {"8000": free_port(), "8785": free_port(), "8786": free_port(), "5432": postgres.port}
        self.api = api_at(f"http://127.0.0.1:{self.ports['8000']}", self.secrets["TSDAR_TOKEN"])
        for name, service in self.services.items():
            for path in ("run/secrets", "data"):
                (folder / name / path).mkdir(parents=True)
            for secret in service["secrets"]:
                value = self.secrets[project["secrets"][secret["source"]]["environment"]]
                Path(self.local(name, secret["target"])).write_text(value)

        database = self.environment("database")  # what the PostgreSQL image does with it
        password = Path(database["POSTGRES_PASSWORD_FILE"]).read_text()
        postgres.execute(f"ALTER ROLE {database['POSTGRES_USER']} PASSWORD '{password}'")
        self.database_url = postgres.new_database(database["POSTGRES_DB"])

    def local(self, name, text):
        if text.startswith("/"):
            return f"{self.folder / name}{text}"
        text = re.sub(rf"\b({'|'.join(self.services)})(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        return re.sub(r"\b\d{4}\b", lambda port: str(self.ports[port[0]]), text)

    def environment(self, name):
        given = self.services[name]["environment"]
        return {"PATH": PATH} | {key: self.local(name, value) for key, value in given.items()}

    def up(self, name):
        self.spawn(name, self.services[name]["command"], self.environment(name))

    def healthy(self, name):
        command = [self.local(name, word) for word in self.services[name]["healthcheck"]["test"][1:]]
        return (
            subprocess.run(command, env=os.environ | self.environment(name), capture_output=True).returncode
            == 0
        )

    def run(self, name, *arguments, status=0, **variables):
        """As `docker compose run` would."""
        environment = os.environ | self.environment(name) | variables
        done = subprocess.run(
            [TSDAR, *arguments], env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done


@pytest.fixture(scope="module")
def deployment(compose, postgres, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("deployment"), compose, postgres) as deployment:
        for name in reversed(ROLES):  # the worst order
            deployment.up(name)
        deployment.wait_for_slots(1)
        yield deployment


@pytest.fixture(scope="module")
def campaign(deployment):
    api = deployment.api
    path = api.start(api.system(settings='{"model": "muller"}'), "2 ps")
    api.finished(path)
    return path


def test_the_compose_files_reserve_gpus_keep_to_loopback_and_run_nothing_as_root(compose, deployment):
    head, node = deployment.folder / ".env", deployment.folder / "worker.env"
    with_gpus, further = (
        compose(head, "docker-compose.yml"),
        compose(node, "deploy/node.yml", TSDAR_SCHEDULER="head"),
    )
    assert not [
        secret for secret in deployment.secrets.values() if secret in json.dumps([with_gpus, further])
    ]
    assert set(with_gpus["services"]) == {"database", *ROLES}
    for service in with_gpus["services"].values():
        assert service["restart"] == "unless-stopped" and service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
    for worker in (with_gpus["services"]["worker"], further["services"]["worker"]):
        assert worker["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
        assert worker["environment"]["TSDAR_DEVICE"] == "gpu"
        assert {secret["source"] for secret in worker["secrets"]} == {
            "tsdar_worker_token",
            "tsdar_certificate",
        }
        dockerfile = Path(worker["build"]["context"], worker["build"]["dockerfile"]).read_text()
        assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE)[-1] not in ("0", "root")
    assert with_gpus["services"]["database"]["user"] == "postgres"
    assert "deploy" not in deployment.services["worker"]


def test_the_services_run_a_campaign_and_pass_their_health_checks(deployment, campaign):
    assert deployment.api.ok("GET", f"{campaign}/results")["frames"] == 200
    assert deployment.api.ok("GET", f"{campaign}/seeds?count=3")["items"]
    assert [name for name in ROLES if not deployment.healthy(name)] == []
    for process in deployment.processes.values():
        assert listening_hosts(process.pid) == {"127.0.0.1"}


@pytest.mark.parametrize("port", ["8785", "8786"])
def test_the_clusters_ports_answer_only_to_its_certificate(deployment, port, tmp_path):
    def answers(certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            context.load_cert_chain(certificate)
        try:
            with (
                socket.create_connection(("127.0.0.1", deployment.ports[port]), 60) as plain,
                context.wrap_socket(plain) as line,
            ):
                if port == "8785":  # Dask speaks first
                    line.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                return bool(line.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False

    (tmp_path / "ours.pem").write_bytes(base64.b64decode(deployment.secrets["TSDAR_CERTIFICATE"]))
    with certificate_file(new_certificate()) as another:
        assert [answers(certificate) for certificate in (tmp_path / "ours.pem", another, None)] == [
            True,
            False,
            False,
        ]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (
            {"TSDAR_DEVICE": "gpu", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""},
            "meant to have a GPU",
        ),
        ({"TSDAR_WORKER_TOKEN": "mistyped"}, "refuses TSDAR_WORKER_TOKEN"),
        ({"TSDAR_CERTIFICATE": new_certificate().get_secret_value()}, "another certificate"),
    ],
    ids=["no GPU", "token", "certificate"],
)
def test_a_worker_that_cannot_work_says_why_and_stops(deployment, variables, cause):
    assert cause in deployment.run("worker", "worker", status=2, **variables).stderr


def test_a_worker_gives_up_on_an_absent_cluster_and_a_scheduler_on_a_taken_port(deployment):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        absent = f"127.0.0.1:{deaf.getsockname()[1]}"
        gave_up = deployment.run("worker", "worker", "--controller", absent, "--patience", "0.1", status=1)
    assert f"Waiting for the controller at https://{absent}" in gave_up.stderr.splitlines()[-2]
    assert "already in use" in deployment.run("scheduler", "scheduler", status=2).stderr


def test_a_slurm_job_joins_with_a_named_token_and_ends_when_that_is_revoked(deployment, tmp_path):
    api, secrets = deployment.api, tmp_path / "worker.env"
    token = api.ok("POST", "/tokens", json={"name": "slurm", "role": "worker"})["token"]
    secrets.touch(0o600)
    secrets.write_text(f"{(deployment.folder / 'worker.env').read_text()}TSDAR_WORKER_TOKEN={token}\n")
    variables = {"PATH": PATH, "TSDAR_DEVICE": "cpu", "TSDAR_SLOTS": "1"}
    variables["TSDAR_CONTROLLER"] = deployment.local("worker", "controller:8785")
    script = [ROOT / "deploy" / "worker.sbatch", deployment.local("worker", "scheduler:8786"), secrets]
    job = deployment.spawn("job", script, variables)
    deployment.wait_for_slots(2)
    api.ok("DELETE", "/tokens/slurm")
    assert job.wait(timeout=120) == 2
    del deployment.processes["job"]
    assert "revoked" in deployment.log("job") and token not in deployment.log("job")
    deployment.wait_for_slots(1)


def test_a_backup_of_the_running_service_brings_a_deleted_campaign_back(deployment, campaign, tmp_path):
    api, backup = deployment.api, tmp_path / "backup.db"
    before = [api.ok("GET", f"{campaign}/{part}") for part in ("results", "segments", "seeds")]
    token = api.ok("POST", "/tokens", json={"name": "kept", "role": "read"})["token"]
    deployment.run("controller", "backup", backup)
    assert list(tmp_path.iterdir()) == [backup] and backup.stat().st_mode & 0o077 == 0
    assert token.encode() not in backup.read_bytes()

    api.ok("DELETE", campaign)
    api.ok("DELETE", "/tokens/kept")
    deployment.run("controller", "restore", backup)
    assert [api.ok("GET", f"{campaign}/{part}") for part in ("results", "segments", "seeds")] == before
    assert api.all("/tokens") == []
    api.ok("PATCH", campaign, json={"sampling": {"budget": "3 ps"}})
    assert api.finished(campaign)["frames"] == 300


def test_the_services_end_on_sigterm_and_no_secret_was_in_a_log_or_a_process_list(deployment, campaign):
    secrets = deployment.secrets.values()
    httpx.post(
        f"{deployment.api.root}/api/v1/campaigns?token={deployment.secrets['TSDAR_TOKEN']}", trust_env=False
    )
    for process in [member for role in deployment.processes.values() for member in family(role.pid)]:
        shown = str([process.cmdline(), process.environ()])
        assert not [secret for secret in secrets if secret in shown]

    assert deployment.stop("worker") == 0
    wait_for(lambda: not deployment.api.all("/workers"), "the slot to leave")
    assert not deployment.healthy("worker")
    assert [deployment.stop(name) for name in ("controller", "scheduler")] == [0, 0]
    records = []
    for name in ROLES:
        assert not [secret for secret in secrets if secret in deployment.log(name)]
        lines = deployment.log(name).splitlines()
        records += [json.loads(line) for line in lines if not line.startswith("tsdar is serving at")]
    started = {"caller": "TSDAR_TOKEN", "route": "start_campaign", "status": 201, "level": "info"}
    assert any(started.items() <= record.items() for record in records)
    assert [record for record in records if record["level"] == "error"] == []
