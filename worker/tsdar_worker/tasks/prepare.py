"""Build a system from a user's files."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tsdar_worker.confined import run_confined
from tsdar_worker.messages import PrepareOrder
from tsdar_worker.prepared import PreparedSystem

if TYPE_CHECKING:
    from tsdar_worker.slot import Job


def run(job: "Job", packed_order: bytes) -> PreparedSystem:
    order = PrepareOrder.unpack(packed_order)
    with TemporaryDirectory(prefix="tsdar-") as folder:
        for file in order.files:
            assert file.blob is not None
            job.link.download(order.system_id, file.blob, Path(folder, file.name))
        return PreparedSystem.unpack(run_confined(prepare_here, order, Path(folder), job.pulse))


def prepare_here(packed_order: bytes) -> PreparedSystem:
    """Prepare the files in the working directory."""
    order = PrepareOrder.unpack(packed_order)
    if order.spec.model:
        from tsdar_worker.model_potential import prepare_model

        return prepare_model(order.spec.model, order.spec.kT)

    from tsdar_worker.systems.prepare import prepare_system, read_topology

    return read_topology(Path.cwd()) if order.topology_only else prepare_system(Path.cwd(), order.spec)
