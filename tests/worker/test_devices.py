"""Device choice. Scripts stand in for the GPUs and for MPS."""

import json
import sys
from collections import Counter

import openmm
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsdar.errors import InputError
from tsdar_worker import gpu_trial, gpus, platforms
from tsdar_worker.devices import PLATFORM_VARIABLE, VISIBILITY_VARIABLES, Device, Machine, choose_devices


def machine(*names, cores=16, trouble=None):
    return Machine(cores, [Device("CUDA", name, index, {}) for index, name in enumerate(names)], trouble)


def saturating(device, count):
    return min(count, {"big": 4, "small": 1, "endless": 99}[device.gpu])


def choose(wanted, slots, found, strict=True):
    return Counter(device.index for device in choose_devices(wanted, slots, found, saturating, strict=strict))


@pytest.mark.parametrize(
    ("wanted", "found", "expected"),
    [
        ("auto", machine(), {None: 16}),
        ("cpu", machine("big"), {None: 16}),
        ("auto", machine("big", "small", "big"), {0: 4, 1: 1, 2: 4}),
        ("gpu", machine("endless", "endless", cores=6), {0: 3, 1: 3}),
        ("gpu", machine("big", "big", cores=1), {0: 1, 1: 1}),
        ("gpu", machine("small", trouble="the other is broken"), {0: 1}),
    ],
)
def test_a_gpu_gets_as_many_slots_as_make_it_faster_and_have_a_core(wanted, found, expected):
    assert choose(wanted, None, found) == expected


@given(st.integers(1, 40), st.integers(1, 8))
def test_a_given_number_of_slots_is_spread_evenly(slots, count):
    spread = choose("auto", slots, machine(*["untimed"] * count))
    shares = [spread[index] for index in range(count)]
    assert sum(shares) == slots and max(shares) - min(shares) <= 1


def test_a_missing_gpu_stops_a_worker_and_a_local_run_says_so(caplog):
    broken = machine(trouble="the driver is too old")
    for wanted, found, strict in (("gpu", machine(), False), ("gpu", broken, False), ("auto", broken, True)):
        with pytest.raises(InputError, match=f"meant to have a GPU, but {found.trouble or 'no GPU'}"):
            choose(wanted, None, found, strict)
    assert choose("auto", 2, broken, strict=False) == {None: 2}
    assert "Running on the CPU, since the driver is too old" in caplog.text


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    """A batch system has left GPUs 3 and 5. Only under MPS do two simulations overlap on one."""
    found = {
        "gpus": [{"platform": "CUDA", "index": index, "name": "big"} for index in (0, 1)],
        "trouble": None,
    }
    (tmp_path / "trial").write_text(f"""
        [ -z "$CUDA_MPS_PIPE_DIRECTORY" ] || [ -e "$CUDA_MPS_PIPE_DIRECTORY/control" ] || exit 1
        if [ $1 = list ]; then echo '{json.dumps(found)}'; exit; fi
        echo ready; read line; echo "${{CUDA_MPS_ACTIVE_THREAD_PERCENTAGE:-100}}"
    """)
    monkeypatch.setattr(gpus, "TRIAL", ("/bin/sh", str(tmp_path / "trial")))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_MPS_PIPE_DIRECTORY", raising=False)

    def install_mps(start):
        (control := tmp_path / gpus.MPS_CONTROL).write_text(
            f'#!/bin/sh\nif [ "$1" = -d ]; then {start}; else read line; echo $line > {tmp_path}/told; fi'
        )
        control.chmod(0o700)

    return install_mps


def variable(devices, name):
    return [device.variables.get(name) for device in devices]


def test_each_slot_sees_one_of_the_gpus_that_the_batch_system_gave(two_gpus):
    with gpus.slot_devices("auto", 3, 16, strict=True) as devices:
        assert variable(devices, "CUDA_VISIBLE_DEVICES") == ["3", "3", "5"]


def test_slots_share_a_gpu_through_mps_which_ends_with_them(two_gpus, tmp_path):
    two_gpus(start=': > "$CUDA_MPS_PIPE_DIRECTORY/control"')
    with gpus.slot_devices("auto", None, 16, strict=True) as devices:
        assert variable(devices, "CUDA_VISIBLE_DEVICES") == ["0", "0", "1", "1"]
        assert not (tmp_path / "told").exists()
    assert (tmp_path / "told").read_text() == "quit\n"
    with gpus.slot_devices("auto", 8, 16, strict=True) as devices:
        assert variable(devices, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") == ["50"] * 8


@pytest.mark.parametrize("start", ["exit 1", "exit 0"])
def test_slots_do_without_an_mps_that_does_not_work(two_gpus, start, caplog):
    two_gpus(start)
    with gpus.slot_devices("auto", 4, 16, strict=True) as devices:
        assert [device.variables for device in devices] == [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in "3355"]
    assert "MPS does not work" in caplog.text


@pytest.mark.parametrize(
    ("files", "visible", "expected"),
    [
        ([], None, False),
        (["nvidia0"], None, True),
        (["nvidia0"], "", False),
        ([], "0", True),
        ([], "NoDevFiles", False),
    ],
)
def test_a_worker_is_meant_to_have_a_gpu_if_it_was_given_one(monkeypatch, tmp_path, files, visible, expected):
    for name in files:
        (tmp_path / name).touch()
    for name in VISIBILITY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(gpus, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(gpus, "TRIAL", ("/bin/sh", "-c", "echo driver fault >&2; exit 1"))
    try:
        with gpus.slot_devices("auto", None, 2, strict=True) as devices:
            assert not expected and devices == [Device()] * 2
    except InputError as error:
        assert expected and "driver fault" in str(error)


def test_the_timing_trial_runs_on_openmm(monkeypatch):
    small = "import tsdar_worker.gpu_trial as t; t.BOX_NM, t.TIMED_S = 2.1, 0.1; print(t.time_water('CPU'))"
    monkeypatch.setattr(gpus, "TRIAL", (sys.executable, "-c", small))
    assert gpus.throughput(Device(), 1) > 0


@pytest.mark.parametrize("script", ["exec sleep 600", "echo ready; exec sleep 600"])
def test_a_timing_trial_that_hangs_counts_as_failed(monkeypatch, script):
    monkeypatch.setattr(gpus, "TRIAL", ("/bin/sh", "-c", script))
    monkeypatch.setattr(gpus, "TRIAL_TIMEOUT_S", 0.2)
    assert gpus.throughput(Device(), 2) == 0


def test_the_listing_trial_leaves_out_a_broken_gpu_and_stops_after_the_last(monkeypatch):
    def use(platform, index, vendor, asked):
        if index in (0, 2):
            return "big"
        raise openmm.OpenMMException("ECC error" if index == 1 else f"Illegal value for DeviceIndex: {index}")

    monkeypatch.setattr(gpu_trial, "installed_platforms", lambda: {"CUDA"})
    monkeypatch.setattr(gpu_trial, "_try", use)
    found = gpu_trial.list_gpus()
    assert [gpu["index"] for gpu in found["gpus"]] == [0, 2] and "device 1 (ECC error)" in found["trouble"]


@pytest.mark.parametrize(("vendors", "found"), [(["Portable", "NVIDIA CUDA"], ["big"]), (["Portable"], [])])
def test_opencl_counts_only_where_it_drives_an_nvidia_gpu(monkeypatch, vendors, found):
    def use(platform, index, vendor, asked):
        if index or (which := int(vendor["OpenCLPlatformIndex"])) >= len(vendors):
            raise openmm.OpenMMException("Illegal value for DeviceIndex")
        return vendors[which] if asked == "OpenCLPlatformName" else ["a CPU", "big"][which]

    monkeypatch.setattr(gpu_trial, "installed_platforms", lambda: {"OpenCL"})
    monkeypatch.setattr(gpu_trial, "_try", use)
    assert [gpu["name"] for gpu in gpu_trial.list_gpus()["gpus"]] == found


def test_a_slot_never_falls_back_from_its_gpu_and_a_cpu_slot_takes_none(monkeypatch, caplog):
    def fastest(own, **seconds):
        def time_one_step(choice):
            if seconds[choice.name] is None:
                raise openmm.OpenMMException("out of memory")
            return seconds[choice.name]

        monkeypatch.setenv(PLATFORM_VARIABLE, own)
        return platforms.fastest_platform(time_one_step)[0].name

    monkeypatch.setattr(platforms, "installed_platforms", lambda: {"CUDA", "OpenCL", "CPU", "Reference"})
    assert fastest("CUDA", CUDA=1e-4, CPU=0.1) == "CUDA"  # Reference would take minutes to time
    assert fastest("CPU", CPU=0.1) == "CPU"
    with pytest.raises(RuntimeError, match="GPU cannot run the system: out of memory"):
        fastest("CUDA", CUDA=None, CPU=0.1)
    assert fastest("CUDA", CUDA=1e-4, CPU=2e-4, Reference=5e-5) == "Reference"
    assert "2.0 times as fast on the CPU" in caplog.text
