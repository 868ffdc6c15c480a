"""Systems for the measuring benchmark, each with its true answers."""

from dataclasses import dataclass, field, replace

import numpy as np
import openmm
from openmm import app

from benchmarks.policy_cases import DIPEPTIDE, VACUUM
from tsdar.exact import ExactAnswers
from tsdar.potentials import POTENTIALS
from tsdar.units import GAS_CONSTANT


@dataclass(frozen=True)
class Case:
    """`truths` takes a campaign's results and its states' features, and returns {name: (estimate, true value)}."""

    budget: str
    runs: int
    tables: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Model(Case):
    name: str = "muller"
    kT: float = 0.4

    def system(self, folder):
        return {"model": self.name, "kT": self.kT}, []

    def truths(self, results, bottoms):
        potential = replace(POTENTIALS[self.name], kT=self.kT)
        gaps = np.linalg.norm(np.array(potential.minima)[:, None] - bottoms, axis=2)
        # Each minimum's state, if it has one. A further state, such as a high plateau, has no exact answer.
        minimum_of = {
            int(state): minimum
            for minimum, state in enumerate(gaps.argmin(axis=1))
            if gaps[:, state].argmin() == minimum
        }
        if len(minimum_of) < 2:
            return {}
        exact = ExactAnswers(potential, [potential.minima[each] for each in minimum_of.values()], size=150)
        place = {state: index for index, state in enumerate(minimum_of)}
        found = {
            f"population {minimum + 1}": (results.states[state].population, exact.populations[place[state]])
            for state, minimum in minimum_of.items()
        }
        for step in results.transitions:
            if step.source in place and step.target in place:
                name = f"{minimum_of[step.source] + 1} to {minimum_of[step.target] + 1}"
                ends = place[step.source], place[step.target]
                found[f"time {name}"] = step.mfpt_ps, exact.mfpt(*ends)
                if step.barrier_kj_mol:
                    found[f"barrier {name}"] = step.barrier_kj_mol, self.kT * exact.barrier_kt(*ends)
        return found


@dataclass(frozen=True)
class Dipeptide(Case):
    """The references are from umbrella-flattened runs and the reactive flux at φ = 0, each good to about 10%."""

    def system(self, folder):
        return VACUUM, [DIPEPTIDE]

    def ends(self, results, bottoms):
        """The states nearest to C7eq and to C7ax, or None if the second was not found."""
        phi, psi = np.degrees(np.arctan2(bottoms[:, ::2], bottoms[:, 1::2])).T
        major, minor = (int(np.hypot(phi - x, psi - y).argmin()) for x, y in ((-80, 70), (65, -55)))
        return (major, minor) if 30 < phi[minor] < 100 else None

    def truths(self, results, bottoms):
        major, minor = self.ends(results, bottoms) or (None, None)
        times = {(step.source, step.target): step.mfpt_ps for step in results.transitions}
        return {
            "population B": (None if minor is None else results.states[minor].population, 0.031),
            "time A to B": (times.get((major, minor)), 2.9e6),
            "time B to A": (times.get((minor, major)), 92e3),
        }


@dataclass(frozen=True)
class Hidden(Case):
    """A particle in two double wells. The one feature sees x; y tilts its well, and is slow. It starts at either y."""

    hidden_barrier_kt: float = 9.0

    def energy_kt(self, x, y):
        return f"8*({x}^2-1)^2 + {self.hidden_barrier_kt}*({y}^2-1)^2 + 0.7*{x}*{y} + 0.8*{y}"

    def system(self, folder):
        system, topology = openmm.System(), app.Topology()
        residue = topology.addResidue("TOY", topology.addChain())
        for name, mass in (("C1", 0.0), ("C2", 40.0), ("C3", 0.0)):
            system.addParticle(mass)
            topology.addAtom(name, app.element.carbon, residue)
        force = openmm.CustomExternalForce(
            f"{GAS_CONSTANT * 300}*({self.energy_kt('(5*x)', '(5*y)')} + 200*z^2)"
        )
        force.addParticle(1)
        system.addForce(force)
        (folder / "system.xml").write_text(openmm.XmlSerializer.serialize(system))
        for name, y in (("up", 2), ("down", -2)):
            with (folder / f"{name}.pdb").open("w") as file:
                app.PDBFile.writeFile(topology, np.array([[-900, 0, 0], [-2, y, 0], [0, -900, 0]]), file)
        return {}, [folder / name for name in ("system.xml", "up.pdb", "down.pdb")]

    def truths(self, results, bottoms):
        x, y = np.meshgrid(*[np.linspace(-2, 2, 400)] * 2)
        weights = np.exp(-eval(self.energy_kt("x", "y").replace("^", "**"), {"x": x, "y": y}))
        right = weights[x > 0].sum() / weights.sum()
        if len(bottoms) != 2:
            return {"population right": (None, right)}
        return {"population right": (results.states[int(bottoms[:, 0].argmax())].population, right)}


_HIDDEN = {
    "dynamics": {"timestep": "10 fs", "friction": "5 /ps"},
    "model": {"features": {"kind": "distances", "selection": "index 0", "between": "index 1"}},
}

CASES = {
    "alanine": Dipeptide("50 ns", 10),
    "muller": Model("2000 ps", 20),
    "muller-hot": Model("800 ps", 3, kT=0.6),
    "muller-cold": Model("2000 ps", 2, kT=0.3),
    "two-channels": Model("5000 ps", 3, name="two-channels", kT=0.35),
    "protein-like": Model("400 ps", 10, name="broad", kT=1.0),
    "too-short": Model("400 ps", 5, {"sampling": {"shares": {"measure": 0.7}}}),
    "hidden": Hidden("25 ns", 3, _HIDDEN),
    "half-hidden": Hidden("25 ns", 3, _HIDDEN, hidden_barrier_kt=5.5),
}
