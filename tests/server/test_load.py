"""Many requests at once."""

import asyncio
from contextlib import ExitStack

import httpx

from tsdar_server.api.dependencies import MOST_READERS


def test_a_burst_of_reads_and_downloads_is_answered_while_many_clients_watch(serve, tmp_path):
    async def burst(url, token):
        limits, headers = httpx.Limits(max_connections=None), {"Authorization": f"Bearer {token}"}
        async with httpx.AsyncClient(limits=limits, headers=headers, timeout=120, trust_env=False) as client:
            answers = await asyncio.gather(*(client.get(url) for _ in range(300)))
        return {answer.status_code for answer in answers}

    with serve(tmp_path, "--workers", "1") as api, ExitStack() as streams:
        system = api.system(settings='{"model": "muller"}')
        campaign = api.start(system, "1 ms")
        for _ in range(MOST_READERS + 1):
            assert streams.enter_context(api.stream("GET", f"{campaign}/events")).is_success
        worker_token = api.ok("POST", "/tokens", json={"name": "node", "role": "worker"})["token"]
        token = api.headers["Authorization"].split()[1]
        assert asyncio.run(burst(f"{api.root}/api/v1{campaign}", token)) == {200}
        assert asyncio.run(
            burst(f"{api.root}/api/v1/worker/blobs/{system['id']}/prepared", worker_token)
        ) == {200}
