"""The topology inside an HDF5 trajectory, for a confined process to write out."""

from pathlib import Path

from tsdar_worker.messages import InputFile


def write_carried_topology(packed_file: bytes) -> InputFile:
    """Writes it into the working directory, if the file has one."""
    from tsdar_worker.trajectories.hdf5 import write_topology_file

    file = InputFile.unpack(packed_file)
    write_topology_file(file.path or "", Path.cwd(), name=file.name)
    return file
