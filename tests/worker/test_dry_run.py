import pytest

from tsdar.spec import CampaignFile
from tsdar_worker import dry_run


@pytest.mark.parametrize(("gpu_platforms", "slots"), [((), 16), (("CPU", "Reference"), 1)])
def test_a_gpus_speed_is_not_multiplied_by_the_cores(monkeypatch, tmp_path, gpu_platforms, slots):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dry_run, "GPU_PLATFORMS", gpu_platforms)
    monkeypatch.setattr(dry_run, "trial_speed", lambda *_: 10.0)
    spec = CampaignFile.read({"system": {"model": "muller"}, "sampling": {"budget": "10 ps"}})
    checked = dry_run.check_here(dry_run.CheckOrder(spec=spec, cores=16, cpu_only=False).pack())
    assert (checked.slots, checked.ns_per_day) == (slots, 10 * slots)
