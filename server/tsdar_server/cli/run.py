"""`tsdar run`: start the folder's campaign, or resume it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tsdar.client import Client, ServiceError
from tsdar.errors import InputError
from tsdar.policies import find_policy
from tsdar.schemas import Campaign, CampaignChange, SamplingChange
from tsdar_server.cli.inputs import Inputs, could_be_part_of_a_system, read_inputs
from tsdar_server.cli.local import follow, private_service, write_results

STOPPED = "Stopped. Every finished segment is kept: run the same command to resume."


def run_campaign(
    given: Sequence[Path], out: Path | None, options: Mapping[str, Any], workers: int | None
) -> None:
    inputs = read_inputs(given, options)
    find_policy(inputs.spec.sampling.policy)
    out = out or Path("runs", re.sub(r"[^\w-]+", "-", inputs.spec.name).strip("-") or "campaign")

    with private_service(out, workers, STOPPED) as (_, client):
        campaign = _resume(client, inputs, out)
        if campaign is None:
            campaign = client.start_campaign(
                client.submit_system(inputs.files, inputs.spec.system).id, inputs.spec
            )
        try:
            follow(client, campaign.id)
        except (KeyboardInterrupt, ServiceError):
            with suppress(ServiceError, OSError):  # the first cause is the one to report
                if client.campaign(campaign.id).frames:
                    write_results(client, campaign.id, out)
            raise
        write_results(client, campaign.id, out)


def _resume(client: Client, inputs: Inputs, out: Path) -> Campaign | None:
    """The folder's campaign, running again. None if there is none, or it never got going and has been dropped."""
    stored = list(client.campaigns())
    if len(stored) > 1:
        raise InputError(
            f"{out} holds several campaigns. Open it with tsdar serve --data, or use another --out."
        )
    if not stored:
        return None
    campaign, spec = stored[0], inputs.spec
    changes = _fixed_things_that_changed(client, campaign, inputs)
    if not campaign.frames and (changes or campaign.bad_input or campaign.status == "cancelled"):
        client.delete(campaign.id)
        return None
    if changes:
        raise InputError(
            f"{out} holds a campaign with other {' and '.join(changes)}, and its frames cannot be mixed with "
            "new ones. Give the same input as before to resume it, or use another --out."
        )
    given = SamplingChange.model_fields.keys() & spec.sampling.model_fields_set
    change = spec.model_dump(
        include={"name": True, "model": True, "mechanism": True, "steering": True, "sampling": given}
    )
    client.change(campaign.id, CampaignChange.read(change))
    print(f"Resuming the campaign in {out}.")
    return client.resume(campaign.id)


def _fixed_things_that_changed(client: Client, campaign: Campaign, inputs: Inputs) -> list[str]:
    if campaign.system_id is None or campaign.settings.sampling.budget == 0:
        return ["files"]
    system = client.system(campaign.system_id)
    before, now = campaign.settings, inputs.spec
    digests = {name: _sha256(path) for name, path in inputs.files.items()}
    # A folder's logs and notes may come and go. A new file that could be the system's may not.
    lost = {file.sha256 for file in system.files if file.used} - set(digests.values())
    known = {file.sha256 for file in system.files} | {file.name for file in system.files}
    new = [name for name, digest in digests.items() if not {name, digest} & known]
    changed = {
        "files": bool(lost) or any(could_be_part_of_a_system(inputs.files[name]) for name in new),
        "[system] settings": system.settings != now.system,
        "[dynamics] settings": before.dynamics != now.dynamics,
        "segment_length": before.sampling.segment_length != now.sampling.segment_length,
        "frame_interval": before.sampling.frame_interval != now.sampling.frame_interval,
        "random_seed": now.sampling.random_seed not in (None, before.sampling.random_seed),
    }
    return [what for what, differs in changed.items() if differs]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
