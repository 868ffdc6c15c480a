"""The REST API from Python."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from operator import index
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tsdar.connection import Answer, Connection, ServiceError
from tsdar.errors import InputError
from tsdar.export import export
from tsdar.file_names import name_files
from tsdar.mechanism import Mechanism, MechanismSpec
from tsdar.operations import Caller, IssuedToken, NewToken, Role, Slot, Token
from tsdar.results import Results
from tsdar.schemas import (
    Campaign,
    CampaignChange,
    Page,
    Round,
    Seed,
    Segment,
    StructureFormat,
    System,
    TrajectoryFormat,
)
from tsdar.shot_schemas import NewShots, Shots
from tsdar.spec import CampaignSpec, ImportSettings
from tsdar.steering_spec import Ban, Pin, SteeringStatus
from tsdar.surfaces import Coordinate, Surface
from tsdar.system_spec import SystemSpec

if TYPE_CHECKING:
    from tsdar.trained_model import TrainedModel

__all__ = ["Client", "ServiceError"]

Location = str | PathLike[str]
# One file, several, or each under the name, with any folders, that the others refer to it by.
Files = Location | Iterable[Location] | Mapping[str, Location]
Settings = Mapping[str, Any]  # as in the campaign file
Awaited = TypeVar("Awaited", System, Campaign, Mechanism)


class Client:
    """A tsdar service. `url` and `token` default to TSDAR_URL and TSDAR_TOKEN.

    While the service is away, a call is tried again for `patience_s`, and never takes effect twice. A fault in what
    was asked raises InputError; any other, ServiceError. A wait that outlasts its `timeout_s` raises TimeoutError.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        sleep: Callable[[float], None] = time.sleep,
        patience_s: float = 60,
    ) -> None:
        self._sleep = sleep
        self._service = Connection(url, token, sleep, patience_s)

    def close(self) -> None:
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Systems

    def submit_system(
        self, files: Files = (), settings: SystemSpec | Settings | None = None, topology_only: bool = False
    ) -> System:
        """It is still being prepared when this returns. A campaign can be started on it at once."""
        form = {"settings": SystemSpec.read(settings or {}).model_dump_json(), "topology_only": topology_only}
        return self._upload(System, "/systems", files, form)

    def system(self, system_id: str) -> System:
        return self._service.call(System, "GET", _path("systems", system_id))

    def systems(self) -> Iterator[System]:
        return self._service.pages(Page[System], "/systems")

    def wait_for_system(self, system_id: str, timeout_s: float = math.inf) -> System:
        """The system once it is ready. Raises the cause if it fails."""
        return self._outlast("preparing", lambda: self.system(system_id), timeout_s)

    # Campaigns

    def start_campaign(self, system_id: str, spec: CampaignSpec | Settings | None = None) -> Campaign:
        tables = CampaignSpec.read(spec or {}).model_dump(mode="json", include=set(CampaignSpec.model_fields))
        return self._service.call(Campaign, "POST", "/campaigns", json=tables | {"system_id": system_id})

    def campaign(self, campaign_id: str) -> Campaign:
        return self._service.call(Campaign, "GET", _under(campaign_id))

    def campaigns(self) -> Iterator[Campaign]:
        return self._service.pages(Page[Campaign], "/campaigns")

    def change(self, campaign_id: str, change: CampaignChange | Settings) -> Campaign:
        body = CampaignChange.read(change).model_dump(mode="json", exclude_unset=True)
        return self._service.call(Campaign, "PATCH", _under(campaign_id), json=body)

    def pause(self, campaign_id: str) -> Campaign:
        return self._service.call(Campaign, "POST", _under(campaign_id, "pause"))

    def resume(self, campaign_id: str) -> Campaign:
        return self._service.call(Campaign, "POST", _under(campaign_id, "resume"))

    def cancel(self, campaign_id: str) -> Campaign:
        """It cannot be resumed. Its data is kept."""
        return self._service.call(Campaign, "POST", _under(campaign_id, "cancel"))

    def delete(self, campaign_id: str) -> None:
        self._service.send("DELETE", _under(campaign_id), gone_is_done=True)

    def wait(
        self,
        campaign_id: str,
        progress: Callable[[Campaign], None] | None = None,
        timeout_s: float = math.inf,
    ) -> Campaign:
        """The campaign once it has stopped running. Raises the cause if it fails."""

        def look() -> Campaign:
            campaign = self.campaign(campaign_id)
            if progress:
                progress(campaign)
            return campaign

        return self._outlast("running", look, timeout_s)

    def events(self, campaign_id: str) -> Iterator[Round | Campaign]:
        """Each round once, past ones included, and the campaign every second, until it stops running."""
        latest = 0
        for event in self._service.events(_under(campaign_id, "events")):
            if event.event == "progress":
                yield (campaign := self._service.parse(Campaign, event.data))
                if campaign.status != "running":
                    return
            elif event.event == "round" and (found := self._service.parse(Round, event.data)).number > latest:
                latest = found.number
                yield found

    def rounds(self, campaign_id: str) -> Iterator[Round]:
        return self._service.pages(Page[Round], _under(campaign_id, "rounds"))

    def round(self, campaign_id: str, number: int) -> Round:
        return self._service.call(Round, "GET", _under(campaign_id, "rounds", number))

    def segments(self, campaign_id: str) -> Iterator[Segment]:
        return self._service.pages(Page[Segment], _under(campaign_id, "segments"))

    def import_trajectories(
        self, campaign_id: str, files: Files, settings: ImportSettings | Settings | None = None
    ) -> list[Segment]:
        """A segment for each file, pending until a worker has read it."""
        form = ImportSettings.read(settings or {}).model_dump(mode="json", exclude_none=True)
        return self._upload(Page[Segment], _under(campaign_id, "trajectories"), files, form).items

    # Frames

    def seeds(
        self,
        campaign_id: str,
        count: int = 10,
        policy: str | None = None,
        between: tuple[int, int] | None = None,
    ) -> list[Seed]:
        """The frames that the policy would seed from now, highest OOD score first."""
        query = {"count": count, "policy": policy, "between": between and "{},{}".format(*between)}
        return self._service.call(Page[Seed], "GET", _under(campaign_id, "seeds"), query=query).items

    def structure(
        self,
        campaign_id: str,
        segment: int,
        frame: int,
        format: StructureFormat | None = None,
        solvent: bool = True,
    ) -> bytes:
        return self._file(campaign_id, "segments", segment, "frames", frame, format=format, solvent=solvent)

    def trajectory(self, campaign_id: str, segment: int, format: TrajectoryFormat = "xtc") -> bytes:
        """Of the solute. Any structure fetched with `solvent=False` is its topology."""
        return self._file(campaign_id, "segments", segment, "trajectory", format=format)

    def ancestry(self, campaign_id: str, segment: int, frame: int, format: TrajectoryFormat = "xtc") -> bytes:
        """The solute's trajectory from the starting structure to this frame."""
        return self._file(campaign_id, "segments", segment, "frames", frame, "ancestry", format=format)

    def shoot(self, campaign_id: str, segment: int, frame: int, count: int = 20) -> Shots:
        """Ask for shots from a frame, to measure its committor. They run even if the budget is spent."""
        path = _under(campaign_id, "segments", segment, "frames", frame, "shots")
        return self._service.call(Shots, "POST", path, json=NewShots.read({"count": count}).model_dump())

    def shots(self, campaign_id: str, segment: int, frame: int) -> Shots:
        return self._service.call(
            Shots, "GET", _under(campaign_id, "segments", segment, "frames", frame, "shots")
        )

    def wait_for_shots(
        self, campaign_id: str, segment: int, frame: int, timeout_s: float = math.inf
    ) -> Shots:
        """A frame's shots once they are all in, or once the campaign has stopped running."""
        for _ in self._polls("The shots are still under way", timeout_s):
            running = _unless_failed(self.campaign(campaign_id)).status == "running"
            if not (found := self.shots(campaign_id, segment, frame)).pending or not running:
                break
        return found

    # Steering

    def steering(self, campaign_id: str) -> SteeringStatus:
        return self._service.call(SteeringStatus, "GET", _under(campaign_id, "steering"))

    def pin(self, campaign_id: str, segment: int, frame: int) -> SteeringStatus:
        """Keep seeding from this frame."""
        body = Pin.read({"segment": index(segment), "frame": index(frame)}).model_dump()
        return self._service.call(SteeringStatus, "POST", _under(campaign_id, "pins"), json=body)

    def unpin(self, campaign_id: str, segment: int, frame: int | None = None) -> SteeringStatus:
        path = _under(campaign_id, "pins", segment)
        return self._service.call(SteeringStatus, "DELETE", path, query={"frame": frame})

    def ban(self, campaign_id: str, segment: int, frame: int | None = None) -> SteeringStatus:
        """Seed no more from this frame; without one, from any frame of the segment."""
        body = Ban.read(
            {"segment": index(segment), "frame": None if frame is None else index(frame)}
        ).model_dump()
        return self._service.call(SteeringStatus, "POST", _under(campaign_id, "bans"), json=body)

    def unban(self, campaign_id: str, segment: int, frame: int | None = None) -> SteeringStatus:
        path = _under(campaign_id, "bans", segment)
        return self._service.call(SteeringStatus, "DELETE", path, query={"frame": frame})

    # Results

    def results(self, campaign_id: str) -> Results:
        return self._service.call(Results, "GET", _under(campaign_id, "results"))

    def report(self, campaign_id: str) -> str:
        return self._file(campaign_id, "report").decode()

    def coordinates(self, campaign_id: str) -> list[Coordinate]:
        return self._service.call(Page[Coordinate], "GET", _under(campaign_id, "coordinates")).items

    def surface(
        self, campaign_id: str, x: str | None = None, y: str | None = None, bins: int | None = None
    ) -> Surface:
        """The reweighted free energy on two of `coordinates`. Refused where the frames have no weights."""
        return self._service.call(
            Surface, "GET", _under(campaign_id, "surface"), query={"x": x, "y": y, "bins": bins}
        )

    def model_file(self, campaign_id: str) -> bytes:
        return self._file(campaign_id, "model")

    def model(self, campaign_id: str) -> "TrainedModel":
        from tsdar.trained_model import TrainedModel

        return TrainedModel.from_bytes(self.model_file(campaign_id))

    def mechanism(self, campaign_id: str) -> Mechanism:
        return self._service.call(Mechanism, "GET", _under(campaign_id, "mechanism"))

    def mechanism_csv(self, campaign_id: str) -> bytes:
        return self._file(campaign_id, "mechanism.csv")

    def compute_mechanism(
        self, campaign_id: str, settings: MechanismSpec | Settings | None = None, timeout_s: float = math.inf
    ) -> Mechanism:
        """Compute it from the frames so far, and wait for it. Any settings replace the campaign's."""
        body = None if settings is None else MechanismSpec.read(settings).model_dump(mode="json")
        self._service.send("POST", _under(campaign_id, "mechanism"), json=body)
        return self._outlast("pending", lambda: self.mechanism(campaign_id), timeout_s)

    def export(self, campaign_id: str, folder: Location) -> Results:
        """Write results.json, the files that it names, the report, the mechanism and the model."""
        return export(self, campaign_id, Path(folder))

    # The service

    def workers(self) -> list[Slot]:
        return self._service.call(Page[Slot], "GET", "/workers").items

    def caller(self) -> Caller:
        """The name and role of this client's token."""
        return self._service.call(Caller, "GET", "/tokens/me")

    def create_token(self, name: str, role: Role) -> IssuedToken:
        body = NewToken.read({"name": name, "role": role}).model_dump()
        return self._service.call(IssuedToken, "POST", "/tokens", json=body, repeatable=False)

    def tokens(self) -> list[Token]:
        return self._service.call(Page[Token], "GET", "/tokens").items

    def revoke_token(self, name: str) -> None:
        self._service.send("DELETE", _path("tokens", name), gone_is_done=True)

    def _file(self, campaign_id: str, *parts: str | int, **query: Any) -> bytes:
        return self._service.send("GET", _under(campaign_id, *parts), query=query).content

    def _upload(self, kind: type[Answer], path: str, files: Files, form: dict[str, Any]) -> Answer:
        listed = [files] if isinstance(files, str | PathLike) else files
        named = listed if isinstance(listed, Mapping) else name_files([Path(file) for file in listed])
        with ExitStack() as opened:
            try:
                parts = [
                    ("files", (name, opened.enter_context(Path(file).open("rb"))))
                    for name, file in named.items()
                ]
            except OSError as error:
                raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
            return self._service.call(kind, "POST", path, data=form, files=parts)

    def _outlast(self, status: str, look: Callable[[], Awaited], timeout_s: float) -> Awaited:
        for _ in self._polls(f"It is still {status}", timeout_s):
            if (found := look()).status != status:
                break
        return _unless_failed(found)

    def _polls(self, unfinished: str, timeout_s: float) -> Iterator[None]:
        """Ever more rarely, since asking takes time from the dynamics."""
        began = time.monotonic()
        while True:
            yield
            if (waited := time.monotonic() - began) >= timeout_s:
                raise TimeoutError(f"{unfinished} after {timeout_s:g} s. The service carries on.")
            self._sleep(min(0.1 + waited / 30, 2, timeout_s - waited))


def _unless_failed(found: Awaited) -> Awaited:
    if found.status == "failed":
        raise (InputError if found.bad_input else ServiceError)(found.error)
    return found


def _under(campaign_id: str, *parts: str | int) -> str:
    return _path("campaigns", campaign_id, *parts)


def _path(*parts: str | int) -> str:
    """No part can lead to another route, as an empty one or one with a slash would."""
    for part in parts:
        if not re.fullmatch(r"[\w-][\w.@-]*", str(part), re.ASCII):
            raise InputError(
                f"{str(part)[:80]!r} is not an id, a name or a number that the service could have given."
            )
    return "".join(f"/{part}" for part in parts)
