"""`tsdar check`."""

import json
import shutil
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dask.system import CPU_COUNT
from rich.filesize import decimal

from tsdar.policies import find_policy
from tsdar.units import counted, format_time
from tsdar_server.cli.inputs import read_inputs
from tsdar_server.settings import Settings
from tsdar_worker.confined import run_confined
from tsdar_worker.dry_run import Checked, CheckOrder, check_here
from tsdar_worker.gpus import expects_a_gpu


def check_campaign(given: Sequence[Path], options: Mapping[str, Any], as_json: bool) -> None:
    inputs = read_inputs(given, options)
    find_policy(inputs.spec.sampling.policy)
    with TemporaryDirectory(prefix="tsdar-") as folder:
        for name, path in inputs.files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, Path(folder, name))
        gpu = expects_a_gpu(Settings.private(Path(folder), None).device)
        order = CheckOrder(spec=inputs.spec, cores=CPU_COUNT, gpu=gpu)
        checked = Checked.unpack(run_confined(check_here, order, Path(folder)))
    print(checked.model_dump_json(indent=2) if as_json else _describe(checked))


def _describe(checked: Checked) -> str:
    lines = [f"Atoms     {checked.atoms:,}, of which {checked.solute_atoms:,} are solute"]
    if checked.potential_energy_kj_mol is not None:
        lines.append(f"Energy    {checked.potential_energy_kj_mol:,.3f} kJ/mol, as given")
    for table, settings in checked.settings.items():
        lines.append(
            f"{table.title():10}"
            + ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
        )
    duration = timedelta(seconds=round(min(checked.hours * 3600, 1e12)))
    disk, budget = decimal(checked.disk_bytes), format_time(checked.budget_ps)
    slots = counted(checked.slots, "slot")
    return "\n".join(
        [
            *lines,
            f"Features  {checked.features}",
            f"Speed     {checked.ns_per_day:,.1f} ns/day on {slots} ({checked.platform} platform)",
            f"Cost      at least {duration}, and about {disk} for {budget}",
            *(f"- {note}" for note in checked.notes),
        ]
    )
