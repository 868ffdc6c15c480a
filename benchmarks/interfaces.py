"""Seconds for each feature through each interface, on a small and on a large input.

Usage: python -m benchmarks.interfaces [FOLDER ...]    (folders that hold a campaign, in place of the two recorded)
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import tsdar
from benchmarks import USERS_ENVIRONMENT
from benchmarks import library_cases as cases
from benchmarks.dashboard import small_and_large
from tests.server.conftest import TOKEN, TSDAR, serving


def seconds(work, repeats=1):
    """The median."""

    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def command(*arguments, url=""):
    variables = USERS_ENVIRONMENT | {"TSDAR_TOKEN": TOKEN, "TSDAR_URL": url}
    subprocess.run([TSDAR, *arguments], check=True, capture_output=True, env=variables)


def analysing(scratch):
    """Müller trajectories, to states and rates. The library's time leaves out its imports; the command's does not."""
    xy = cases.positions("muller", 0)
    sizes = {"30,000 × 2": xy[:1], "300,000 × 52": cases.hidden_in_noise(xy, np.random.default_rng(0))}
    tsdar.fit(list(xy[:1]))
    for size, trajectories in sizes.items():
        (folder := scratch / f"arrays-{len(trajectories)}").mkdir()
        files = [folder / f"{number}.npy" for number in range(len(trajectories))]
        for file, trajectory in zip(files, trajectories, strict=True):
            np.save(file, trajectory)

        def in_python(files=files):
            tsdar.estimate_kinetics(tsdar.fit([np.load(file) for file in files]), "0.01 ps")

        options = [*files, "--frame-interval", "0.01ps", "--out", folder / "out"]
        yield (
            f"States and rates, {size}",
            {
                "Python": seconds(in_python),
                "command": seconds(lambda options=options: command("analyze", *options)),
            },
        )


def asking(folder, scratch):
    """Of a service that holds the campaign in `folder`."""
    with serving(folder, "--workers", "1") as api, tsdar.Client(api.root, TOKEN) as client:
        campaign = next(client.campaigns())
        if campaign.status == "running":
            client.pause(campaign.id)
        name, [seed] = campaign.id, client.seeds(campaign.id, 1)
        frame, out = (seed.segment, seed.frame), scratch / "exported"
        features = {
            "Status": ("", lambda: client.campaign(name), ["status", name]),
            "Seeds": ("/seeds", lambda: client.seeds(name), ["seeds", name]),
            "A structure": (
                "/segments/{}/frames/{}".format(*frame),
                lambda: client.structure(name, *frame),
                None,
            ),
            "Results": ("/results", lambda: client.results(name), None),
            "The report": ("/report", lambda: client.report(name), None),
            "Export": (None, lambda: client.export(name, out), ["export", name, "--out", out]),
        }
        for feature, (path, call, arguments) in features.items():
            found = {"Python": seconds(call, 3)}
            if path is not None:
                found["REST"] = seconds(
                    lambda path=path: api.get(f"/campaigns/{name}{path}").raise_for_status(), 3
                )
            if arguments:
                found["command"] = seconds(lambda arguments=arguments: command(*arguments, url=api.root))
            yield f"{feature}, {campaign.frames:,} frames", found


def print_table(folders, scratch):
    print("| Seconds | REST | Python | Command |\n| --- | --- | --- | --- |")
    for rows in (analysing(scratch), *(asking(folder, scratch) for folder in folders)):
        for name, found in rows:
            cells = (f"{found[way]:.2g}" if way in found else "" for way in ("REST", "Python", "command"))
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        print_table(parser.parse_args().folders or small_and_large(Path(scratch)), Path(scratch))


if __name__ == "__main__":
    main()
