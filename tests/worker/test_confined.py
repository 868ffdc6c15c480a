import importlib
import sys

import pytest

from tsdar.errors import InputError
from tsdar_worker import confined
from tsdar_worker.messages import Failure

PARSERS = """
import os, time
from tsdar.errors import InputError
from tsdar_worker.messages import Failure

def echo(packed): return Failure(message=f"{Failure.unpack(packed).message} {os.listdir()} {os.getenv('TSDAR_TOKEN')}")
def refuse(packed): raise InputError("no good")
def hoard(packed): return bytearray(2**31)
def dawdle(packed): time.sleep(60)
def crash(packed): os.abort()
def die(packed): os.kill(os.getpid(), 9)
"""


@pytest.fixture
def call(tmp_path, monkeypatch):
    (tmp_path / "parsers.py").write_text(PARSERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (folder := tmp_path / "upload").mkdir()
    (folder / "numpy.py").write_text("raise SystemExit('an uploaded file was imported')")
    parsers = importlib.import_module("parsers")
    yield lambda name: confined.run_confined(getattr(parsers, name), Failure(message="hello"), folder)
    del sys.modules["parsers"]


def test_the_child_sees_the_files_but_neither_imports_them_nor_has_the_token(call, monkeypatch):
    monkeypatch.setenv("TSDAR_TOKEN", "secret")
    assert Failure.unpack(call("echo")).message == "hello ['numpy.py'] None"


@pytest.mark.parametrize(
    ("name", "cause"), [("refuse", "no good"), ("hoard", "1 GB of memory"), ("crash", "crashed")]
)
def test_a_parser_that_fails_is_a_refusal_with_the_cause(call, monkeypatch, name, cause):
    monkeypatch.setattr(confined, "MEMORY_CAP_GB", 1)
    with pytest.raises(InputError, match=cause):
        call(name)


def test_a_parser_that_is_killed_does_not_blame_the_files(call):
    with pytest.raises(RuntimeError, match="was killed"):
        call("die")


def test_a_parser_that_hangs_is_ended(call, monkeypatch):
    monkeypatch.setattr(confined, "TIME_CAP_S", 1)
    with pytest.raises(InputError, match="more than 1 s"):
        call("dawdle")
