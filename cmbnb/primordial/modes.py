"""Principal components of P(k), and what Leach's eqs 8 to 14 do with them."""

from dataclasses import dataclass

import numpy as np

from cmbnb.errors import CmbnbError
from cmbnb.formatting import Brief
from cmbnb.primordial import grids

MANY_MODES = 30
"""Beyond this many, modes ripple so fast that the emulator needs more multipoles and more slack."""


@dataclass(frozen=True, repr=False)
class Modes(Brief):
    """Functions S_a(k) that are orthonormal in ln k, linear between the nodes and zero outside.

    ``k`` holds the nodes in 1/Mpc, and ``values`` has shape (modes, len(k)). ``errors`` are the
    forecast errors of the amplitudes. Calling the modes gives them at any wavenumbers.
    """

    k: np.ndarray
    values: np.ndarray
    errors: np.ndarray

    @classmethod
    def none(cls) -> Modes:
        """No modes at all, for a fit of the power law alone."""
        return cls(grids.LEACH_NODES, np.empty((0, len(grids.LEACH_NODES))), np.empty(0))

    def __len__(self) -> int:
        return len(self.values)

    def first(self, count: int) -> Modes:
        """The ``count`` best-measured modes."""
        if not 0 <= count <= len(self):
            raise CmbnbError(f"asked for {count} modes, but there are {len(self)}; ask for fewer")
        return Modes(self.k, self.values[:count], self.errors[:count])

    def __call__(self, k: np.ndarray) -> np.ndarray:
        """S_a at any wavenumbers, of shape (modes, len(k))."""
        below, fraction = grids.bracket(grids.padded(self.k), k)
        values = np.pad(self.values, ((0, 0), (1, 1)))
        return values[:, below] * (1 - fraction) + values[:, below + 1] * fraction

    def project(self, departure: np.ndarray) -> np.ndarray:
        """Eq 11: m_a = int dlnk S_a dP/P, for a departure dP/P given at the nodes."""
        return (departure * grids.widths(self.k)) @ self.values.T

    def reconstruct(self, amplitudes: np.ndarray) -> np.ndarray:
        """Eq 13: dP/P = sum_a m_a S_a, at the nodes."""
        return amplitudes @ self.values

    def band(self, covariance: np.ndarray) -> np.ndarray:
        """The standard deviation of :meth:`reconstruct` for amplitudes of this covariance."""
        return np.sqrt(np.sum(self.values * (covariance @ self.values), axis=0))

    @property
    def measured(self) -> np.ndarray:
        """Which nodes lie in the range of k that these modes measure.

        The sum of S_a^2 is the number of modes in a unit of ln k. Towards either end it dies out,
        and :meth:`band` with it, though ever less is known. The range ends where that number last
        has a fifth of its typical value.
        """
        density = np.sum(self.values**2, axis=0)
        dense = density >= 0.2 * np.average(density, weights=density * grids.widths(self.k))
        return np.maximum.accumulate(dense) & np.maximum.accumulate(dense[::-1])[::-1]


def principal_components(k: np.ndarray, fisher: np.ndarray) -> Modes:
    """Eq 8: the eigenvectors of a Fisher matrix of dP/P at the nodes ``k``, best measured first.

    They are also those of its inverse, which is never formed because it is mostly rounding error.
    Modes that the data do not constrain are left out. Each mode's largest component is positive.
    """
    root = np.sqrt(grids.widths(k))
    information, vectors = np.linalg.eigh(fisher / np.outer(root, root))
    kept = np.flatnonzero(information > 1e-10 * information[-1])[::-1]
    values = vectors.T[kept] / root
    largest = np.take_along_axis(values, np.abs(values).argmax(axis=1, keepdims=True), axis=1)
    return Modes(k, values * np.sign(largest), information[kept] ** -0.5)


def signal_to_noise(amplitudes: np.ndarray, covariance: np.ndarray) -> float:
    """S/N = sqrt(m C^-1 m). Leach's eq 12 is this with only the diagonal of C."""
    return float(np.sqrt(amplitudes @ np.linalg.solve(covariance, amplitudes)))
