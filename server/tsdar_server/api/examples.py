"""An example of every call, in Python and with curl, for /docs. The tests run them all, in this order."""

import copy
import json
import shlex
from dataclasses import dataclass, field
from typing import Any

from tsdar_server.api.dependencies import PREFIX

INTRODUCTION = """Adaptive sampling of molecular transition states.
To try a call here, press **Authorize** and give your token.

The examples assume `TSDAR_URL` and `TSDAR_TOKEN` in the environment. In the shell, `SYSTEM` and `CAMPAIGN` hold
ids. In Python, `system` and `campaign` are what earlier calls returned, after this:

```python
import tsdar
client = tsdar.Client()
```
"""
PATH_VALUES = {
    "system_id": "$SYSTEM",
    "campaign_id": "$CAMPAIGN",
    "number": "1",
    "segment": "0",
    "frame": "3",
    "token_name": "alice",
}


@dataclass(frozen=True)
class Example:
    python: str | None  # None for a probe, which is for other programs
    query: str = ""
    body: dict[str, Any] | None = None
    form: list[str] = field(default_factory=list)
    saved_as: str | None = None


_CAMPAIGN = f"{PREFIX}/campaigns/{{campaign_id}}"
_FRAME = f"{_CAMPAIGN}/segments/{{segment}}/frames/{{frame}}"
_TABLES = {"sampling": {"budget": "300 ps", "random_seed": 1}, "model": {"n_states": 2}}
_SELECTIONS = {"first": "resname ACE", "second": "resname NME"}

EXAMPLES = {
    f"POST {PREFIX}/systems": Example(
        'system = client.submit_system("alanine-dipeptide.pdb", {"solvent": "vacuum"})',
        form=["files=@alanine-dipeptide.pdb", 'settings={"solvent": "vacuum"}'],
    ),
    f"GET {PREFIX}/systems": Example(
        "ready = [each.id for each in client.systems() if each.status == 'ready']"
    ),
    f"GET {PREFIX}/systems/{{system_id}}": Example(
        "client.system(system.id).status\nsystem = client.wait_for_system(system.id)"
    ),
    f"POST {PREFIX}/campaigns": Example(
        f"tables = {json.dumps(_TABLES)}\ncampaign = client.start_campaign(system.id, tables)",
        body={"system_id": "$SYSTEM"} | _TABLES,
    ),
    f"GET {PREFIX}/campaigns": Example(
        "names = {each.id: each.name for each in client.campaigns()}", "limit=20"
    ),
    f"GET {_CAMPAIGN}/events": Example(
        "for round_or_progress in client.events(campaign.id):\n    print(round_or_progress)"
    ),
    f"GET {_CAMPAIGN}": Example(
        "client.campaign(campaign.id).status\n"
        "campaign = client.wait(campaign.id, progress=lambda now: print(now.stage, now.simulated_ps))"
    ),
    f"GET {_CAMPAIGN}/rounds": Example("scores = [each.vamp2 for each in client.rounds(campaign.id)]"),
    f"GET {_CAMPAIGN}/rounds/{{number}}": Example("client.round(campaign.id, 1).n_states"),
    f"GET {_CAMPAIGN}/segments": Example(
        "reasons = [each.reason for each in client.segments(campaign.id)]", "limit=20"
    ),
    f"GET {_CAMPAIGN}/seeds": Example("seeds = client.seeds(campaign.id, count=5)", "count=5"),
    f"GET {_FRAME}": Example(
        'gro = client.structure(campaign.id, 0, 3, format="gro")', "format=gro", saved_as="seed.gro"
    ),
    f"GET {_CAMPAIGN}/segments/{{segment}}/trajectory": Example(
        'with open("run.xtc", "wb") as file:\n    file.write(client.trajectory(campaign.id, 0))',
        saved_as="run.xtc",
    ),
    f"GET {_FRAME}/ancestry": Example("xtc = client.ancestry(campaign.id, 0, 3)", saved_as="ancestry.xtc"),
    f"GET {_CAMPAIGN}/results": Example("results = client.results(campaign.id)"),
    f"GET {_CAMPAIGN}/report": Example(
        'html = client.report(campaign.id)\nclient.export(campaign.id, "results")  # with all the other files',
        saved_as="report.html",
    ),
    f"GET {_CAMPAIGN}/coordinates": Example("axes = [each.name for each in client.coordinates(campaign.id)]"),
    f"GET {_CAMPAIGN}/surface": Example(
        'surface = client.surface(campaign.id, "phi ALA2", "psi ALA2", bins=36)',
        "x=phi+ALA2&y=psi+ALA2&bins=36",
    ),
    f"GET {_CAMPAIGN}/model": Example("model = client.model(campaign.id)", saved_as="model.safetensors"),
    f"POST {_CAMPAIGN}/mechanism": Example(
        f"mechanism = client.compute_mechanism(campaign.id, {json.dumps(_SELECTIONS)})", body=_SELECTIONS
    ),
    f"GET {_CAMPAIGN}/mechanism": Example("routes = client.mechanism(campaign.id).routes"),
    f"GET {_CAMPAIGN}/mechanism.csv": Example(
        "table = client.mechanism_csv(campaign.id)", saved_as="mechanism.csv"
    ),
    f"POST {_CAMPAIGN}/pins": Example("client.pin(campaign.id, 0, 3)", body={"segment": 0, "frame": 3}),
    f"DELETE {_CAMPAIGN}/pins/{{segment}}": Example("client.unpin(campaign.id, 0, 3)", "frame=3"),
    f"POST {_CAMPAIGN}/bans": Example("client.ban(campaign.id, segment=0)", body={"segment": 0}),
    f"GET {_CAMPAIGN}/steering": Example("bans = client.steering(campaign.id).bans"),
    f"DELETE {_CAMPAIGN}/bans/{{segment}}": Example("client.unban(campaign.id, segment=0)"),
    f"POST {_FRAME}/shots": Example("client.shoot(campaign.id, 0, 3, count=5)", body={"count": 5}),
    f"GET {_FRAME}/shots": Example(
        "client.shots(campaign.id, 0, 3).pending\ncommittor = client.wait_for_shots(campaign.id, 0, 3).committor"
    ),
    f"POST {_CAMPAIGN}/trajectories": Example(
        'client.import_trajectories(campaign.id, ["run.xtc"], {"origin": "biased"})',
        form=["files=@run.xtc", "origin=biased"],
    ),
    f"PATCH {_CAMPAIGN}": Example(
        'client.change(campaign.id, {"sampling": {"budget": "50 ns"}})',
        body={"sampling": {"budget": "50 ns"}},
    ),
    f"POST {_CAMPAIGN}/pause": Example("client.pause(campaign.id)"),
    f"POST {_CAMPAIGN}/resume": Example("client.resume(campaign.id)"),
    f"POST {_CAMPAIGN}/cancel": Example("client.cancel(campaign.id)"),
    f"DELETE {_CAMPAIGN}": Example("client.delete(campaign.id)"),
    f"GET {PREFIX}/workers": Example(
        "busy = [slot.name for slot in client.workers() if slot.status == 'busy']"
    ),
    f"GET {PREFIX}/tokens/me": Example("client.caller().role"),
    f"POST {PREFIX}/tokens": Example(
        'token = client.create_token("bob", "read").token', body={"name": "alice", "role": "read"}
    ),
    f"GET {PREFIX}/tokens": Example("names = [each.name for each in client.tokens()]"),
    f"DELETE {PREFIX}/tokens/{{token_name}}": Example('client.revoke_token("bob")'),
    "GET /metrics": Example(None),
    "GET /healthz": Example(None),
    "GET /readyz": Example(None),
}


def added_to(document: dict[str, Any]) -> dict[str, Any]:
    """The OpenAPI document, with each example in its call's description, and as the body to try."""
    document = copy.deepcopy(document)
    document["info"]["description"] = INTRODUCTION
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if example := EXAMPLES.get(f"{method.upper()} {path}"):
                blocks = [operation.get("description"), f"```sh\n{_curl(method.upper(), path, example)}\n```"]
                blocks.append(example.python and f"```python\n{example.python}\n```")
                operation["description"] = "\n\n".join(filter(None, blocks))
                if example.body:
                    operation["requestBody"]["content"]["application/json"]["example"] = example.body
    return document


def _curl(method: str, path: str, example: Example) -> str:
    address = f"$TSDAR_URL{path.format(**PATH_VALUES)}{example.query and '?' + example.query}"
    lines = [f'curl "{address}"' if method == "GET" else f'curl -X {method} "{address}"']
    if path not in ("/healthz", "/readyz"):
        lines.append('-H @- <<<"Authorization: Bearer $TSDAR_TOKEN"')  # or a process list would show it
    if example.body:
        body = shlex.quote(json.dumps(example.body)).replace("$SYSTEM", "'$SYSTEM'")
        lines += ["-H 'Content-Type: application/json'", f"-d {body}"]
    lines += [f"-F {shlex.quote(part)}" for part in example.form]
    if example.saved_as:
        lines.append(f"-o {example.saved_as}")
    return " \\\n  ".join(lines)
