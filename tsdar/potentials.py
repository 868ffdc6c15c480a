"""Model potentials in reduced units, with overdamped dynamics between reflecting walls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Potential:
    """A sum of terms A exp[a(x−x₀)² + b(x−x₀)(y−y₀) + c(y−y₀)²], each given as (A, a, b, c, x₀, y₀)."""

    terms: tuple[tuple[float, float, float, float, float, float], ...]
    walls: tuple[tuple[float, float], tuple[float, float]]
    minima: tuple[tuple[float, float], ...]
    kT: float
    timestep: float
    frame_interval: float

    @property
    def expression(self) -> str:
        """The energy as a formula in x and y, in OpenMM's syntax."""
        return "+".join(
            f"({height})*exp(({a})*(x-({x}))^2+({b})*(x-({x}))*(y-({y}))+({c})*(y-({y}))^2)"
            for height, a, b, c, x, y in self.terms
        )


# Eq. 6 of Liu et al. (2025), with the settings of their simulation.
MULLER = Potential(
    terms=(
        (-10.0, -1.0, 0.0, -10.0, 1.0, 0.0),
        (-5.0, -1.0, 0.0, -10.0, 0.0, 0.5),
        (-8.5, -6.5, 11.0, -6.5, -0.5, 1.5),
        (0.75, 0.7, 0.6, 0.7, -1.0, 1.0),
    ),
    walls=((-1.5, 1.2), (-0.2, 2.0)),
    minima=((-0.558, 1.442), (-0.05, 0.467), (0.623, 0.028)),
    kT=0.9,
    timestep=2e-4,
    frame_interval=0.01,
)

# Two basins, joined by a channel on either side of a central hill.
TWO_CHANNELS = Potential(
    terms=(
        (-5.0, -2.0, 0.0, -1.0, -1.0, 0.0),
        (-4.5, -2.0, 0.0, -1.0, 1.0, 0.0),
        (6.0, -6.0, 0.0, -4.0, 0.0, 0.0),
        (0.2, 0.5, 0.0, 1.0, 0.0, 0.0),
    ),
    walls=((-2.0, 2.0), (-1.8, 1.8)),
    minima=((-1.0, 0.0), (1.0, 0.0)),
    kT=0.8,
    timestep=1e-3,
    frame_interval=0.02,
)

# Like a protein: a broad barrier, crossed only once a second coordinate, slower than a segment, has moved aside.
BROAD = Potential(
    terms=(
        (-10.0, -1.0, 0.2, -0.06, -1.5, -0.5),
        (-9.0, -1.0, 0.2, -0.06, 1.5, 0.5),
        (1.0, 0.0, 0.0, 0.3, 0.0, 0.0),
        (2.0, -2.0, 0.0, -0.5, 0.0, -0.5),
    ),
    walls=((-2.6, 2.6), (-2.6, 2.6)),
    minima=((-1.495, -0.325), (1.495, 0.325)),
    kT=1.0,
    timestep=2e-3,
    frame_interval=0.004,
)

POTENTIALS = {"muller": MULLER, "two-channels": TWO_CHANNELS, "broad": BROAD}
