"""The slots that have joined."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter

from tsdar.operations import Slot, SlotTask
from tsdar.schemas import Page
from tsdar_server.api.dependencies import Running
from tsdar_server.controller import Controller

VERSION = version("tsdar")

router = APIRouter(tags=["workers"])


@router.get("/workers")
def list_workers(controller: Running) -> Page[Slot]:
    """Every slot, with its device and its task, as of a few seconds ago."""
    return Page(items=slots_of(controller))


@router.get("/worker/hello", include_in_schema=False)
async def greet_worker(name: str, controller: Running) -> dict[str, Any]:
    """Tells a worker that its token is good, and how many of its slots the controller sees."""
    names = [str(worker["name"]) for worker in controller.workers.values()]
    return {"version": VERSION, "slots": sum(slot.startswith(f"{name}-") for slot in names)}


def slots_of(controller: Controller) -> list[Slot]:
    dispatcher = controller.dispatcher
    tasks = {each.slot: each.task for each in dispatcher.assignments.copy().values()}
    slots = []
    for address, about in controller.workers.items():
        task, trouble = tasks.get(address), dispatcher.troubles.get(address)
        slot = Slot(
            name=str(about["name"]),
            status="leaving" if about["status"].startswith("clos") else "busy" if task else "idle",
            task=SlotTask(id=task.id, kind=task.kind, campaign_id=task.campaign_id) if task else None,
            trouble=trouble.message if trouble else None,
            last_seen=about["last_seen"],
            **about["slot"],
        )
        slots.append(slot)
    return sorted(slots, key=lambda slot: slot.name)
