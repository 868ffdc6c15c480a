"""Turn INPUT... into settings and named files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tsdar.campaign_file import is_campaign_file, read_tables, with_structures
from tsdar.errors import InputError
from tsdar.export import EXPORTED_NAMES
from tsdar.file_names import name_files
from tsdar.spec import CampaignFile
from tsdar_server.limits import DATABASE_FILE, MAX_FILES, MAX_SYSTEM_BYTES, TOKEN_FILE
from tsdar_worker.trajectories.formats import is_trajectory


@dataclass(frozen=True)
class Inputs:
    spec: CampaignFile
    files: dict[str, Path]


def read_inputs(given: Sequence[Path], sampling_options: Mapping[str, Any]) -> Inputs:
    """Options from the command line override the campaign file's."""
    listed = list_files(given)
    named = [path for path in given if is_campaign_file(path) and not path.is_dir()]
    found = named or [path for path in listed if is_campaign_file(path) and path.parent in given]
    if len(found) > 1:
        raise InputError(f"There are several campaign files: {', '.join(map(str, found))}. Give one of them.")
    tables = read_tables(found[0]) if found else {}

    options = {key: value for key, value in sampling_options.items() if value is not None}
    if isinstance(sampling := tables.get("sampling", {}), dict):
        tables["sampling"] = sampling | options
    defaults = {"name": default_name(found[0] if found else given[0]), "system": {}}
    spec = CampaignFile.read(defaults | tables)
    if spec.sampling.budget == 0:
        raise InputError("The budget is 0, so there is nothing to run. Give a budget such as 10ns.")

    paths = [path for path in listed if not is_campaign_file(path)]
    if found:
        folder = found[0].parent
        steering, references = with_structures(spec.steering, folder)
        spec = spec.model_copy(update={"steering": steering})
        swept_up = [path for path in paths if path not in given and path.resolve() in references]
        if swept_up and not spec.system.files:
            raise InputError(
                f"[steering] names {swept_up[0]}, so it is not clear whether the campaign should also start from "
                "it. Name the system's files in system.files."
            )
        if spec.system.files or spec.system.model:
            paths = [path for path in given if path.is_file() and path not in found]
            paths += list_files([folder / os.path.expanduser(name) for name in spec.system.files])  # noqa: PTH111
        paths += [folder / name for name in spec.system.forcefield or [] if (folder / name).is_file()]
    for path in given:
        if path.is_file() and is_trajectory(path):
            raise InputError(f"{path} is a trajectory. Leave it out, or analyse it with tsdar analyze.")
    files = name_files([path for path in paths if not is_trajectory(path)])
    if not files and not spec.system.model:
        raise InputError(
            "No system was given. Name its files in system.files, or a model potential in system.model."
        )
    if files and spec.system.model:
        raise InputError("A model potential takes no files. Give either system.model or files.")
    check_size(files)

    # From here on the files go by the names that they are uploaded under.
    names = {os.path.abspath(path): name for name, path in files.items()}  # noqa: PTH100
    forcefield = spec.system.forcefield and [
        names.get(os.path.abspath(found[0].parent / name), name)  # noqa: PTH100
        for name in spec.system.forcefield
    ]
    system = spec.system.model_copy(update={"files": [], "forcefield": forcefield})
    return Inputs(spec.model_copy(update={"system": system}), files)


def list_files(given: Sequence[Path]) -> list[Path]:
    """The files given, and those in the folders given. Hidden files and tsdar's own output are passed over."""
    files: list[Path] = []
    for path in given:
        try:
            for file in _walk(path) if path.is_dir() else [path]:
                if not file.is_file():
                    raise InputError(f"{file} does not exist, or is not a file.")
                file.open("rb").close()
                files.append(file)
                if len(files) > 10 * MAX_FILES:
                    raise InputError(
                        f"{path} holds more than {10 * MAX_FILES:,} files. Name the ones to use."
                    )
        except (OSError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{path} cannot be read: {error}") from None
    return list({file.resolve(): file for file in files}.values())


def check_size(files: Mapping[str, Path]) -> None:
    if len(files) > MAX_FILES:
        raise InputError(
            f"A system can have {MAX_FILES:,} files, and there are {len(files):,}. Name the ones to use."
        )
    if sum(path.stat().st_size for path in files.values()) > MAX_SYSTEM_BYTES:
        raise InputError(
            f"A system's files can hold {MAX_SYSTEM_BYTES:,} bytes in all. Name only the ones it needs."
        )


def could_be_part_of_a_system(path: Path) -> bool:
    from tsdar_worker.systems.inputs import InputFile, Kind

    with TemporaryDirectory(prefix="tsdar-") as scratch:
        return InputFile(path.name, path, Path(scratch)).kind is not Kind.OTHER


def default_name(path: Path) -> str:
    path = path.resolve()
    stem = path.name if path.is_dir() else path.name.partition(".")[0]
    name = path.parent.name if stem.lower() == "campaign" else stem
    return "".join(filter(str.isprintable, name))[:200] or "campaign"


def _walk(folder: Path) -> Iterator[Path]:
    ours = (folder / DATABASE_FILE).exists()
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX", DATABASE_FILE, TOKEN_FILE)):
            continue
        if ours and path.name in EXPORTED_NAMES:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            yield from _walk(path)
