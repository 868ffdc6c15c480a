"""`tsdar analyze`: a campaign whose budget is zero, and whose segments are read where they lie."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tsdar.campaign_file import is_campaign_file
from tsdar.client import Client
from tsdar.errors import InputError
from tsdar.file_names import name_files
from tsdar.spec import CampaignSpec, ImportSettings
from tsdar_server.cli.inputs import check_size, could_be_part_of_a_system, default_name, list_files
from tsdar_server.cli.local import follow, private_service, write_results
from tsdar_server.service import Service
from tsdar_worker.carried_topology import write_carried_topology
from tsdar_worker.confined import run_confined
from tsdar_worker.messages import InputFile
from tsdar_worker.trajectories.formats import is_feature_array, is_trajectory, trajectory_format

SLOTS = 1  # its tasks follow one another
# Imported while the slot would wait for the service to start.
PRELOAD = ("tsdar_worker.tasks.import_files", "tsdar.training")


def analyze_files(given: Sequence[Path], out: Path, spec: CampaignSpec, options: Mapping[str, Any]) -> None:
    settings = ImportSettings.read(options)
    spec = spec.model_copy(update={"name": default_name(given[0])})
    sources, others = _sort(given, spec)

    with TemporaryDirectory(prefix="tsdar-") as scratch:
        topology = None if is_feature_array(sources[0]) else _topology_files(sources, others, Path(scratch))
        with private_service(out, SLOTS, "Stopped. Nothing was written.", PRELOAD) as (service, client):
            earlier = list(client.campaigns())
            if any(campaign.budget_ps != 0 for campaign in earlier):
                raise InputError(f"{out} holds a campaign of tsdar run or tsdar serve. Use another --out.")
            system = topology and client.wait_for_system(
                client.submit_system(topology, topology_only=True).id
            )
            campaign_id = _start(service, system.id if system else None, spec, sources, settings)
            try:
                follow(client, campaign_id)
                if error := next(
                    (segment.error for segment in client.segments(campaign_id) if segment.error), None
                ):
                    raise InputError(error)
            except BaseException:
                client.delete(campaign_id)
                raise
            write_results(client, campaign_id, out)
            for campaign in earlier:
                _drop_if_read_in_place(service, client, campaign.id)


def _sort(given: Sequence[Path], spec: CampaignSpec) -> tuple[list[Path], list[Path]]:
    """The trajectories or the feature arrays, and the files that may be their topology."""
    listed = list_files(given)
    if named := [path for path in given if is_campaign_file(path)]:
        raise InputError(
            f"{named[0]} is a campaign file, which is for tsdar run. Use this command's options."
        )
    trajectories = [path for path in listed if is_trajectory(path)]
    arrays = [path for path in listed if is_feature_array(path)]
    others = [path for path in listed if path not in {*trajectories, *arrays}]
    if trajectories and arrays:
        raise InputError(
            f"There are trajectories ({trajectories[0]}) and feature arrays ({arrays[0]}). Give one kind."
        )
    if not trajectories and not arrays:
        raise InputError(
            "None of the files is a trajectory (XTC, DCD, TRR, NetCDF, HDF5) or a .npy feature array."
        )
    if arrays and spec.model.features != "auto":
        raise InputError("--features has no use with feature arrays: their columns are the features.")
    # What was named, and would otherwise be passed over, may be a damaged trajectory.
    suffixes = {".xtc", ".dcd", ".trr", ".h5", ".npy", ".npz", ".nc", ".mdcrd"}
    for path in others:
        if suffixes & set(map(str.lower, path.suffixes)) and (path in given or path.suffix.lower() != ".nc"):
            raise InputError(
                f"{path} is not a trajectory in XTC, DCD, TRR, Amber NetCDF or mdtraj HDF5 format, nor a .npy "
                "array. If it is compressed, unpack it; if it is empty or damaged, leave it out."
            )
    return trajectories or arrays, [
        path for path in others if path in given or could_be_part_of_a_system(path)
    ]


def _topology_files(trajectories: list[Path], others: list[Path], scratch: Path) -> dict[str, Path]:
    if not others:
        carriers = [path for path in trajectories if trajectory_format(path) == "hdf5"]
        if carriers:
            carrier = InputFile(name=carriers[0].name, path=str(carriers[0].resolve()))
            run_confined(write_carried_topology, carrier, scratch)
        if not (others := list(scratch.iterdir())):
            raise InputError("The trajectories need a topology. Add a PDB, mmCIF, GRO, prmtop or PSF file.")
    files = name_files(others)
    check_size(files)
    return files


def _start(
    service: Service, system_id: str | None, spec: CampaignSpec, sources: list[Path], settings: ImportSettings
) -> str:
    """Not through the API, which never reads a path that a request names."""
    from tsdar_server import campaigns, systems
    from tsdar_server.db.tables import new_id
    from tsdar_server.loop import imports

    files = [InputFile(name=name, path=str(path)) for name, path in name_files(sources).items()]
    with service.controller.database.write() as session:
        campaign = campaigns.start(session, systems.find(session, system_id) if system_id else None, spec)
        imports.request(session, campaign, new_id(), files, settings)
    service.controller.wake()
    return campaign.id


def _drop_if_read_in_place(service: Service, client: Client, campaign_id: str) -> None:
    """An earlier analysis in this folder has been superseded, and holds nothing that its files do not."""
    from tsdar_server.loop import imports

    with service.controller.database.read() as session:
        superseded = imports.read_in_place(session, campaign_id)
    if superseded:
        client.delete(campaign_id)
