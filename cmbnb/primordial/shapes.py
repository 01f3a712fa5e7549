"""The shape of P(k), a power law times 1 + sum_a m_a S_a, as the emulator's nodes see it."""

from dataclasses import dataclass

import numpy as np

from cmbnb.cosmology import MAX_ELL, PIVOT
from cmbnb.jit import cached_njit
from cmbnb.primordial import grids
from cmbnb.primordial.modes import Modes

# In ln k. The nodes of the emulator are never closer than 0.005.
_FINEST_STEP = 0.003
# Unsigned indices spare numba its test for negative ones.
_ONE = np.uint64(1)


@dataclass(frozen=True)
class Ansatz:
    """Modes laid out for quick evaluation of 1 + sum_a m_a S_a."""

    ln_k: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, modes: Modes) -> Ansatz:
        k, values = grids.padded(modes.k), np.pad(modes.values, ((0, 0), (1, 1)))
        if np.diff(np.log(k)).min() < _FINEST_STEP:
            # The emulator would miss a sharp edge, so it gets the closest fit on its nodes.
            nodes = grids.covering_nodes(MAX_ELL)
            k, values = nodes, grids.density(nodes, values @ grids.overlap(nodes, k).T).T
        return cls(np.log(k), values.astype(np.float32))

    def factor(self, amplitudes: np.ndarray) -> np.ndarray:
        factor = amplitudes.astype(np.float32) @ self.values
        factor += 1
        return factor


@cached_njit(fastmath=True, error_model="numpy")
def departures(
    ln_nodes: np.ndarray,
    stretch: np.ndarray,
    tilt: np.ndarray,
    ln_k: np.ndarray,
    factor: np.ndarray,
) -> np.ndarray:
    """(k / k0)^tilt times ``factor``, tabulated at ``ln_k``, on nodes shifted by ``stretch``.

    One is subtracted, so that single precision holds the rest.
    """
    count, inverse_step = len(ln_nodes), 1 / (ln_k[1:] - ln_k[:-1])
    result = np.empty((len(stretch), count), np.float32)
    fraction, sampled = np.empty(count), np.empty(count + 2)
    uppers = np.append(ln_k[1:-1], np.inf)  # So that rounding cannot run a search off the end.
    for row in range(len(stretch)):
        below, values, shift = np.uint64(0), factor[row], stretch[row]
        first = np.searchsorted(ln_nodes, ln_k[0] + shift)
        last = np.searchsorted(ln_nodes, ln_k[-1] + shift)
        # Beyond its ends the table is level.
        fraction[:], sampled[: first + 1], sampled[last + 1 :] = 0, values[0], values[-1]
        # This loop has to go node by node. The next is apart, so that it compiles to SIMD.
        for node in range(np.uint64(first), np.uint64(last)):
            here = ln_nodes[node] - shift
            while uppers[below] < here:
                below += _ONE
            fraction[node] = share = (here - ln_k[below]) * inverse_step[below]
            sampled[node + _ONE] = values[below] + share * (values[below + _ONE] - values[below])
        sampled[0], sampled[-1] = sampled[1], sampled[-2]
        slope, ln_pivot = tilt[row] / 64, shift + np.log(PIVOT)
        for node in range(count):
            # The power law's 64th root is so near one that a series gives it, far faster than exp.
            e = slope * (ln_nodes[node] - ln_pivot)
            power_law = (1 + e * (1 + e * (1 / 2 + e * (1 / 6 + e * (1 / 24 + e / 120))))) ** 64
            # Joining the samples by straight lines would smooth the modes a second time: undo that.
            curvature = sampled[node] - 2 * sampled[node + 1] + sampled[node + 2]
            blur = fraction[node] * (1 - fraction[node]) / 2
            result[row, node] = power_law * (sampled[node + 1] - blur * curvature) - 1
    return result
