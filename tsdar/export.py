"""A campaign's results as a folder of files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tsdar.connection import NotFound, ServiceError
from tsdar.errors import InputError
from tsdar.mechanism_csv import as_csv
from tsdar.results import Results

if TYPE_CHECKING:
    from tsdar.client import Client

_FILES = ("results.json", "report.html", "model.safetensors", "mechanism.json", "mechanism.csv")
_FOLDERS = ("states", "transition-states", "paths")
EXPORTED_NAMES = _FILES + _FOLDERS

_NAME_IN_A_FOLDER = re.compile(
    r"((states/state|transition-states/ts)(-\d+)+|paths/topology)\.(pdb|cif)|paths/path(-\d+)+\.xtc"
)


def export(client: "Client", campaign_id: str, folder: Path) -> Results:
    """An earlier export is replaced only once all of this one has arrived. Other files are left alone."""
    results = client.results(campaign_id)
    make_folder(folder)
    with TemporaryDirectory(prefix=".export-", dir=folder) as staging:
        names: list[str] = []
        for name, content in _contents(client, campaign_id, results):
            if name not in _FILES and not _NAME_IN_A_FOLDER.fullmatch(name):
                raise ServiceError(f"The results name the file {name!r}, which has no place in an export.")
            Path(staging, str(len(names))).write_bytes(content)
            names.append(name)
        outdated = _earlier_export(folder) - set(names)
        for index, name in enumerate(names):
            (folder / name).parent.mkdir(exist_ok=True)
            Path(staging, str(index)).replace(folder / name)
    for name in outdated:
        (folder / name).unlink(missing_ok=True)
    return results


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made a folder ({error.strerror}). Name another.") from None


def _earlier_export(folder: Path) -> set[str]:
    if not (folder / "results.json").exists():
        return set()
    inside = (f"{name}/{path.name}" for name in _FOLDERS for path in (folder / name).glob("*"))
    return {*_FILES, *filter(_NAME_IN_A_FOLDER.fullmatch, inside)}


def _contents(client: "Client", campaign_id: str, results: Results) -> Iterator[tuple[str, bytes]]:
    """results.json comes last, so that whatever it names is there."""
    yield "report.html", client.report(campaign_id).encode()
    with suppress(NotFound):
        yield "model.safetensors", client.model_file(campaign_id)
    if (mechanism := client.mechanism(campaign_id)).status != "absent":
        yield "mechanism.json", mechanism.model_dump_json(indent=2).encode()
        yield "mechanism.csv", as_csv(mechanism)
    for reported in results.reported_frames:
        if reported.structure:
            yield reported.structure, client.structure(campaign_id, reported.segment, reported.frame)
    paths = [path for barrier in results.transition_states for path in barrier.paths]
    for path in paths:
        yield path.trajectory, client.trajectory(campaign_id, path.segment)
    if paths:
        solute = client.structure(campaign_id, paths[0].segment, 0, solvent=False)
        yield f"paths/topology{Path(results.states[0].structure or '.pdb').suffix}", solute
    yield "results.json", results.model_dump_json(indent=2).encode()
