"""Simulated time until each policy has found every state, and until it holds 50 true transition states.

    python -m benchmarks.policies muller alanine thirty-dimensions pentapeptide

The shipped loop runs in this process, paced for two slots. Every step counts, equilibration included.
Each run is kept in benchmarks/results/policies.json, so the command resumes; delete the file to start again.

- A state is found when a stored frame lies in its reference core.
- A transition state has a true committor of 0.3 to 0.7 on the highest barrier.
- It is distinct if it is another structure than the frame before, and 10 frames past the last in its segment.
- Two are from independent crossings if their ancestries last lay in a core at different frames.
- A rival stops at twice the default policy's median.
"""

import argparse
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.policy_cases import CASES, ROOT, Case
from tests.support.in_process import InProcess
from tsdar.pieces import FrameId, Piece
from tsdar.units import format_time
from tsdar_server import campaigns
from tsdar_worker import xtc
from tsdar_worker.messages import StoredPiece

RIVALS = ("least-counts", "ood", "max-entropy")
WANTED_FRAMES, WANTED_CROSSINGS, NEIGHBOUR_FRAMES = 50, 5, 10


@dataclass
class Tally:
    """Judges pieces in the order in which they were simulated."""

    case: Case
    found_ps: dict[int, float] = field(default_factory=dict)
    states: int = 0
    crossings: list[FrameId] = field(default_factory=list)  # one entry for each transition state
    exits: dict[int, list[FrameId]] = field(default_factory=dict)  # by segment: each frame's last in a core
    done_ps: float | None = None

    def add(self, stored: StoredPiece, began_ps: float, interval_ps: float) -> None:
        parent, xyz = Piece.unpack(stored.features).parent, xtc.decode(stored.solute)[0]
        cores = self.case.cores(xyz)
        near = self.case.near_barrier(xyz) if self.case.near_barrier else np.zeros(len(xyz), bool)
        near[1:] &= np.diff(xyz, axis=0).any(axis=(1, 2))
        self.states = cores.shape[1]
        last_exit, last_taken = (
            self.exits[parent[0]][parent[1]] if parent else (stored.segment, -1),
            -math.inf,
        )
        self.exits[stored.segment] = []
        for frame in range(len(xyz)):
            now_ps = round(began_ps + (frame + 1) * interval_ps, 6)
            for state in np.flatnonzero(cores[frame]).tolist():
                self.found_ps.setdefault(state, now_ps)
                last_exit = (stored.segment, frame)
            self.exits[stored.segment].append(last_exit)
            wanted = len(self.crossings) < WANTED_FRAMES or len(set(self.crossings)) < WANTED_CROSSINGS
            fresh = len(self.crossings) < WANTED_FRAMES or last_exit not in self.crossings
            distinct = near[frame] and frame - last_taken >= NEIGHBOUR_FRAMES
            if wanted and fresh and distinct and self.case.is_transition_state(xyz[frame]):
                self.crossings.append(last_exit)
                last_taken = frame
            refined = not wanted or self.case.near_barrier is None
            if refined and len(self.found_ps) == self.states:
                self.done_ps = now_ps
                return


def race(loop: InProcess, case: Case, policy: str, random_seed: int, limit_ps: float) -> dict:
    sampling = {"policy": policy, "random_seed": random_seed}
    loop.start(**case.tables | {"sampling": case.tables["sampling"] | sampling})
    tally, spent_ps = Tally(case), 0.0
    while tally.done_ps is None and spent_ps < limit_ps:
        task, campaign = loop.due()[0], loop.campaign
        result = loop.run(task)
        if task.kind == "simulate":
            spent_ps = campaign.equilibration["length_ps"] + campaigns.totals(campaign)["simulated_ps"]
            for piece in result.pieces:
                if tally.done_ps is None and spent_ps < limit_ps:
                    tally.add(piece, spent_ps, campaign.frame_interval_ps)
                    spent_ps += campaigns.time_ps(campaign, piece.frames)
    return {
        "found_ps": max(tally.found_ps.values()) if len(tally.found_ps) == tally.states else None,
        "done_ps": tally.done_ps,
        "limit_ps": limit_ps,
        "states_found": len(tally.found_ps),
        "transition_states": len(tally.crossings),
        "crossings": len(set(tally.crossings)),
    }


def times(runs: list[dict], key: str) -> list[float]:
    return [run[key] or math.inf for run in runs]


def summary(runs: list[dict], key: str) -> str:
    def written(time_ps: float) -> str:
        return format_time(time_ps) if time_ps < math.inf else f"> {format_time(runs[0]['limit_ps'])}"

    values = times(runs, key)
    return f"{written(np.median(values))} ({written(min(values))} to {written(max(values))})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("systems", nargs="+", choices=CASES)
    parser.add_argument("--random-seeds", type=int, help="how many, in place of each system's usual number")
    parser.add_argument("--first-random-seed", type=int, default=101)
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=RIVALS)
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results/policies.json")
    options = parser.parse_args()
    options.results.parent.mkdir(exist_ok=True)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}

    for name in options.systems:
        with TemporaryDirectory(prefix="tsdar-") as folder:
            case = CASES[name](Path(folder))
            loop, limit_ps = (
                InProcess(f"sqlite:///{folder}/tsdar.db", case.settings, case.files),
                case.longest_ps,
            )
            for policy in ["tsdar", *(options.rivals if case.near_barrier else options.rivals[:1])]:
                runs = []
                for offset in range(options.random_seeds or case.random_seeds):
                    random_seed = options.first_random_seed + offset
                    if (key := f"{name} {policy} {random_seed}") not in results:
                        results[key] = race(loop, case, policy, random_seed, limit_ps)
                        options.results.write_text(json.dumps(results, indent=1) + "\n")
                        print(key, results[key], flush=True)
                    runs.append(results[key])
                if policy == "tsdar":
                    limit_ps = min(limit_ps, 2 * float(np.median(times(runs, "done_ps"))))
                held = np.median([run["transition_states"] for run in runs])
                print(
                    f"{name}, {policy}: every state in {summary(runs, 'found_ps')}; "
                    f"done in {summary(runs, 'done_ps')}; transition states by then: {held:g}"
                )
            loop.database.close()


if __name__ == "__main__":
    main()
