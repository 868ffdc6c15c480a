"""The REST API from Python."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
from pydantic import BaseModel

from tsdar.errors import InputError
from tsdar.results import Results
from tsdar.schemas import Campaign, CampaignChange, Page, Round, Seed, Segment, StructureFormat, System
from tsdar.spec import CampaignSpec
from tsdar.system_spec import SystemSpec

Answer = TypeVar("Answer", bound=BaseModel)

_STRUCTURE_PATH = re.compile(r"(states/state|transition-states/ts)(-\d+)+\.(pdb|cif)")


class ServiceError(RuntimeError):
    """The service could not do what was asked, through no fault in the input."""


class Client:
    def __init__(self, url: str, token: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self._sleep = sleep
        local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1", headers=headers, timeout=600, trust_env=not local
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def submit_system(
        self, files: Mapping[str, Path], settings: SystemSpec | None = None, topology_only: bool = False
    ) -> System:
        """`files` maps each file's name, with any folders that other files refer to it by, to its path."""
        form = {"settings": (settings or SystemSpec()).model_dump_json(), "topology_only": topology_only}
        with ExitStack() as opened:
            parts = [("files", (name, opened.enter_context(path.open("rb")))) for name, path in files.items()]
            return self._call(System, "POST", "/systems", data=form, files=parts)

    def system(self, system_id: str) -> System:
        return self._call(System, "GET", f"/systems/{system_id}")

    def wait_for_system(self, system_id: str) -> System:
        """The system once it is ready. Raises the cause if it fails."""
        while (system := self.system(system_id)).status == "preparing":
            self._sleep(0.05)
        if system.status == "failed":
            raise (InputError if system.bad_input else ServiceError)(system.error)
        return system

    def start_campaign(self, system_id: str, spec: CampaignSpec) -> Campaign:
        body = spec.model_dump(mode="json", include=set(CampaignSpec.model_fields)) | {"system_id": system_id}
        return self._call(Campaign, "POST", "/campaigns", json=body)

    def campaign(self, campaign_id: str) -> Campaign:
        return self._call(Campaign, "GET", f"/campaigns/{campaign_id}")

    def campaigns(self) -> Iterator[Campaign]:
        return self._pages(Page[Campaign], "/campaigns")

    def change(self, campaign_id: str, change: CampaignChange) -> Campaign:
        body = change.model_dump(mode="json", exclude_unset=True)
        return self._call(Campaign, "PATCH", f"/campaigns/{campaign_id}", json=body)

    def resume(self, campaign_id: str) -> Campaign:
        return self._call(Campaign, "POST", f"/campaigns/{campaign_id}/resume")

    def delete(self, campaign_id: str) -> None:
        self._request("DELETE", f"/campaigns/{campaign_id}")

    def wait(
        self, campaign_id: str, progress: Callable[[Campaign], None] = lambda campaign: None
    ) -> Campaign:
        """The campaign once it has stopped running. Raises the cause if it fails."""
        began = time.monotonic()
        while True:
            progress(campaign := self.campaign(campaign_id))
            if campaign.status == "failed":
                raise (InputError if campaign.bad_input else ServiceError)(campaign.error)
            if campaign.status != "running":
                return campaign
            self._sleep(min(0.1 + (time.monotonic() - began) / 30, 2))  # asking takes time from the dynamics

    def rounds(self, campaign_id: str) -> Iterator[Round]:
        return self._pages(Page[Round], f"/campaigns/{campaign_id}/rounds")

    def segments(self, campaign_id: str) -> Iterator[Segment]:
        return self._pages(Page[Segment], f"/campaigns/{campaign_id}/segments")

    def seeds(self, campaign_id: str, count: int = 10) -> list[Seed]:
        return self._call(Page[Seed], "GET", f"/campaigns/{campaign_id}/seeds", params={"count": count}).items

    def structure(
        self, campaign_id: str, segment: int, frame: int, format: StructureFormat | None = None
    ) -> bytes:
        path = f"/campaigns/{campaign_id}/segments/{segment}/frames/{frame}"
        return self._request("GET", path, params={"format": format} if format else {}).content

    def results(self, campaign_id: str) -> Results:
        return self._call(Results, "GET", f"/campaigns/{campaign_id}/results")

    def export(self, campaign_id: str, folder: Path) -> Results:
        """Write results.json, report.html and the structures that they name, in place of an earlier export."""
        results = self.results(campaign_id)
        files = {"report.html": self._request("GET", f"/campaigns/{campaign_id}/report").content}
        for reported in results.reported_frames:
            if reported.structure and _STRUCTURE_PATH.fullmatch(reported.structure):
                files[reported.structure] = self.structure(campaign_id, reported.segment, reported.frame)
        files["results.json"] = results.model_dump_json(indent=2).encode()

        for outdated in folder.glob("*states/*"):
            if _STRUCTURE_PATH.fullmatch(outdated.relative_to(folder).as_posix()):
                outdated.unlink()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return results

    def _pages(self, kind: type[Page[Answer]], path: str) -> Iterator[Answer]:
        query: dict[str, Any] = {"limit": 1000}
        while True:
            page = self._call(kind, "GET", path, params=query)
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def _call(self, kind: type[Answer], method: str, path: str, **request: Any) -> Answer:
        return kind.model_validate_json(self._request(method, path, **request).content)

    def _request(self, method: str, path: str, **request: Any) -> httpx.Response:
        response = self._http.request(method, path, **request)
        if response.is_error:
            is_problem = response.headers.get("content-type") == "application/problem+json"
            cause = (
                response.json()["detail"]
                if is_problem
                else f"{response.status_code} {response.reason_phrase}"
            )
            raise (InputError if response.is_client_error else ServiceError)(cause)
        return response
