"""Secrets, settings and the service's folder."""

import json
import logging
import os
import subprocess
import sys

import pytest

from tests.server.processes import TSDAR, api_at, read_secrets, wait_for
from tsdar.errors import InputError
from tsdar_server.cli.secrets import make_secrets
from tsdar_server.settings import Settings, WorkerSettings
from tsdar_worker.logs import JsonLines


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TSDAR_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def secrets(tmp_path):
    make_secrets(tmp_path / "secrets")
    return tmp_path / "secrets"


def test_secrets_are_private_new_each_time_and_never_overwritten(secrets, tmp_path):
    assert [path.stat().st_mode & 0o077 for path in (secrets, *secrets.iterdir())] == [0, 0, 0]
    head = read_secrets(secrets / ".env")
    assert read_secrets(secrets / "worker.env") == {
        name: head[name] for name in ("TSDAR_WORKER_TOKEN", "TSDAR_CERTIFICATE")
    }
    make_secrets(tmp_path)
    assert len({*head.values(), *read_secrets(tmp_path / ".env").values()}) == 8
    with pytest.raises(InputError, match="exists"):
        make_secrets(secrets)
    assert read_secrets(secrets / ".env") == head


def test_secrets_that_others_can_read_are_refused(secrets):
    (secrets / "worker.env").chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        WorkerSettings.read({"secrets": secrets / "worker.env"})


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"\ufeff{text}",
        lambda text: text.rstrip(),
        lambda text: "# ours\n\n" + text.replace("TSDAR_", "export TSDAR_"),
    ],
)
def test_secrets_survive_an_editor(secrets, rewrite):
    path = secrets / "worker.env"
    before = WorkerSettings.read({"secrets": path})
    path.write_bytes(rewrite(path.read_text()).encode())
    assert WorkerSettings.read({"secrets": path}) == before


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ({}, "https://127.0.0.1:8785"),
        ({"scheduler": "tls://head.lab:9000"}, "https://head.lab:8785"),
        ({"scheduler": "[fd00::1]"}, "https://[fd00::1]:8785"),
        ({"scheduler": "head", "controller": "other:1"}, "https://other:1"),
    ],
)
def test_a_worker_looks_for_the_controller_beside_the_scheduler(secrets, given, url):
    assert WorkerSettings.read(given | {"secrets": secrets / "worker.env"}).controller_url == url


@pytest.mark.parametrize(
    ("role", "given", "cause"),
    [
        (WorkerSettings, {}, "TSDAR_CERTIFICATE is not set"),
        (WorkerSettings, {"secrets": "absent.env"}, "cannot be read"),
        (WorkerSettings, {"scheduler": "tcp://head:1"}, "HOST:PORT"),
        (WorkerSettings, {"scheduler": "head:70000"}, "HOST:PORT"),
        (WorkerSettings, {"scheduler": "0.0.0.0"}, "by which the workers know"),
        (WorkerSettings, {"certificate": "hush-hush"}, "cut short"),
        (Settings, {"token": "hush-hush hush"}, "ASCII"),
        (Settings, {"token": "hush-hush", "worker_token": "hush-hush"}, "must differ"),
        (Settings, {"scheduler": "head"}, "TSDAR_CERTIFICATE is not set"),
        (Settings, {"scheduler": "head", "workers": 2}, "Leave out --workers"),
        (Settings, {"device": "cuda"}, "'auto', 'gpu' or 'cpu'"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_echoed(role, given, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        role.read(given)
    assert "hush-hush" not in str(refusal.value)


def test_a_local_run_heeds_none_of_a_clusters_variables(monkeypatch, tmp_path):
    given = {
        "SCHEDULER": "head",
        "DATABASE_URL": "postgresql://head/x",
        "HOST": "::",
        "TOKEN": "t",
        "DEVICE": "cpu",
    }
    for name, value in given.items():
        monkeypatch.setenv(f"TSDAR_{name}", value)
    settings = Settings.private(tmp_path, 2)
    assert (settings.scheduler, settings.database_url, settings.host, settings.device) == (
        None,
        None,
        "127.0.0.1",
        "cpu",
    )
    assert settings.token.get_secret_value() != "t"


def test_a_service_keeps_its_token_and_data_private_and_ends_cleanly(tmp_path):
    data, log = tmp_path / "data", tmp_path / "log"
    command = [TSDAR, "serve", "--data", data, "--port", "0", "--workers", "1"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as service:
        try:
            url = wait_for(lambda: log.read_text().partition("serving at ")[2].strip(), "the service")
            token = (data / "tsdar.token").read_text()
            with api_at(url, token) as api:
                campaign = api.start(api.system(settings='{"model": "muller"}'), "1 ms")
                assert [path for path in (data, *data.iterdir()) if path.stat().st_mode & 0o077] == []
                with api.stream("GET", f"{campaign}/events") as events:
                    service.terminate()
                    assert b"event: progress" in events.read()  # it ends, and is not cut off
                service.wait(timeout=120)
        finally:
            service.terminate()
    assert service.returncode == 0 and token not in log.read_text()
    assert "Traceback" not in log.read_text()
    assert not (data / "tsdar.token").exists()


def test_a_terminal_is_shown_the_generated_token(tmp_path):
    screen, terminal = os.openpty()
    command = [TSDAR, "serve", "--data", tmp_path / "data", "--port", "0", "--workers", "1"]
    with os.fdopen(screen) as shown, subprocess.Popen(command, stdout=terminal) as service:
        os.close(terminal)
        try:
            assert shown.readline() == f"Token: {(tmp_path / 'data/tsdar.token').read_text()}\n"
        finally:
            service.terminate()


def test_a_log_record_is_one_line_of_json_whatever_its_text():
    text = 'a "name"\n{"level": "forged"}'
    try:
        raise ValueError(text)
    except ValueError:
        record = logging.makeLogRecord(
            {"msg": "%s", "args": (text,), "levelname": "INFO", "exc_info": sys.exc_info(), "campaign": "c"}
        )
    (line,) = JsonLines().format(record).splitlines()
    fields = json.loads(line)
    assert (fields["message"], fields["level"], fields["campaign"]) == (text, "info", "c")
    assert "ValueError" in fields["exception"]
