"""From trajectories to the paper's figures, with the library alone: no service, and no simulation engine.

    python examples/trajectories_to_figures.py --states 3 --out figures
    python examples/trajectories_to_figures.py protein.pdb run-*.xtc --out figures

Without files, it makes trajectories on the Müller potential. With them, the features are backbone dihedrals.
The free energy is a plain histogram, so give it unbiased runs that are long enough to be in equilibrium.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tsdar
from tsdar import brownian, plots
from tsdar.potentials import MULLER


def muller_runs():
    """Features, the same as points to plot, and the names of those two axes."""
    rng = np.random.default_rng(0)
    runs = list(brownian.simulate(MULLER, brownian.equilibrium_points(MULLER, 200, rng), 300, rng))
    return runs, runs, ("x", "y")


def molecular_runs(topology, files):
    """The sine and cosine of every φ and ψ, the first two angles to plot, and their names."""
    import mdtraj

    angles = []
    for file in files:
        run = mdtraj.load(file, top=topology)
        phi, psi = mdtraj.compute_phi(run)[1], mdtraj.compute_psi(run)[1]
        angles.append(np.hstack([phi[:, :1], psi, phi[:, 1:]]))
    features = [np.hstack([np.sin(run), np.cos(run)]) for run in angles]
    return features, [np.degrees(run[:, :2]) for run in angles], ("first φ / °", "first ψ / °")


def draw(result, points, names):
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    surface = plots.plot_free_energy(points, figure.add_subplot(221), bins=60)
    colours = itertools.cycle(["orangered", "white", "pink", "orange"])
    for (i, j), rows in result.transition_states(count=50).items():
        chosen = np.array([points[trajectory][frame] for trajectory, frame in rows]).reshape(-1, 2)
        surface.scatter(
            *chosen.T,
            s=18,
            c=next(colours),
            edgecolors="black",
            linewidths=0.4,
            label=f"TS {i}–{j}",
            zorder=3,
        )
        surface.legend()
    surface.set(title="Transition states", xlabel=names[0], ylabel=names[1])

    scores = plots.plot_ood(points, result.ood_scores, figure.add_subplot(222))
    scores.set(title="Out-of-distribution scores", xlabel=names[0], ylabel=names[1])

    if result.n_states > 1:
        centres = result.model.centres
        sphere = figure.add_subplot(223, projection="3d" if centres.shape[1] > 2 else None)
        plots.plot_embedding(result.embeddings, result.ood_scores, centres, sphere).set(title="Embedding")
        plots.plot_vamp2_curve(result.vamp2_curve, figure.add_subplot(224), "Stage").set(title="Training")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="a topology, and then trajectories")
    parser.add_argument("--states", type=int, help="default: chosen from the data")
    parser.add_argument("--out", type=Path, default=Path("figures"))
    arguments = parser.parse_args()
    if len(arguments.files) == 1:
        parser.error("give a topology and at least one trajectory")
    given = arguments.files
    features, points, names = molecular_runs(given[0], given[1:]) if given else muller_runs()

    result = tsdar.fit(features, n_states=arguments.states)
    print(*result.notes, sep="\n")
    for (i, j), rows in result.transition_states(count=1).items():
        for trajectory, frame in rows:
            print(f"Between states {i} and {j}: frame {frame} of trajectory {trajectory}")

    arguments.out.mkdir(parents=True, exist_ok=True)
    draw(result, points, names).savefig(arguments.out / "transition-states.png", dpi=120)
    result.model.save(arguments.out / "model.safetensors")
    print(f"The figure and the model are in {arguments.out}.")


if __name__ == "__main__":
    main()
