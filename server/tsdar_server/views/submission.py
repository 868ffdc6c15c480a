"""The form that submits a system and starts a campaign on it."""

import tomllib
from typing import Any

from pydantic import BaseModel

from tsdar.errors import InputError
from tsdar.spec import CampaignFile
from tsdar.table import Table


class SubmissionForm(Table):
    """Each field as typed. One that is left empty is taken from `campaign_file`, or else chosen."""

    name: str = ""
    model: str = ""
    solvent: str = ""
    temperature: str = ""
    budget: str = ""
    campaign_file: str = ""


class Submission(BaseModel):
    system: dict[str, Any]
    campaign: dict[str, Any]


def read_form(form: SubmissionForm) -> Submission:
    try:
        tables = tomllib.loads(form.campaign_file)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'The settings are not valid TOML: {error}. Quantities go in quotes: "10 ns".'
        ) from None
    if form.name.strip():
        tables["name"] = form.name.strip()
    for table, key in (
        ("system", "model"),
        ("system", "solvent"),
        ("dynamics", "temperature"),
        ("sampling", "budget"),
    ):
        if isinstance(tables.setdefault(table, {}), dict) and (typed := getattr(form, key).strip()):
            tables[table][key] = typed
    campaign = CampaignFile.read(tables).model_dump(mode="json", exclude_unset=True)
    system = campaign.pop("system")
    system.pop("files", None)  # paths on the sender's machine: the files themselves come with the form
    return Submission(system=system, campaign=campaign)
