"""From a model's values at its own wavenumbers to what the data see of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cmbnb.cosmology import PIVOT, PowerLaw
from cmbnb.primordial import grids
from cmbnb.primordial.compression import models
from cmbnb.primordial.compression.models import Samples
from cmbnb.primordial.compression.projection import Measurement
from cmbnb.primordial.compression.reliability import lens_windows
from cmbnb.primordial.compression.tangent import Tangent

_BANDS = 12
# With so few rows, a table is taken to be made by hand.
_FEW_ROWS = 12


def single(array: object) -> np.ndarray:
    """The array in single precision, which halves the time of a large product."""
    return np.ascontiguousarray(array, dtype=np.float32)


@dataclass(frozen=True)
class Weights:
    """What a data set makes of delta at each of its ``nodes``, for models near ``power``.

    ``density`` (nodes, rows) has the tangent's rows, which are ``row_count``, and then the lens
    windows. ``signal`` is the length in the data of each node's window. No delta has a chi^2 above
    the integral of its square times ``most_information``. ``acoustic`` weighs the nodes for a
    model's nearest power law. ``unabsorbed`` are the Gaussian rows that no parameter moves.
    """

    nodes: np.ndarray
    power: PowerLaw
    density: np.ndarray
    row_count: int
    signal: np.ndarray
    most_information: np.ndarray
    acoustic: np.ndarray
    unabsorbed: slice
    slide_unit: float

    @classmethod
    def of(cls, measured: Measurement, tangent: Tangent, response: np.ndarray) -> Weights:
        k, (low, high), widths = measured.k, measured.k_range, grids.widths(measured.k)
        return cls(
            nodes=k,
            power=measured.power,
            density=grids.density(k, np.vstack([tangent.rows, lens_windows(k) * widths])),
            row_count=len(tangent.rows),
            signal=np.linalg.norm(response, axis=0),
            most_information=np.abs(response.T @ response).sum(axis=1) / widths,  # Gershgorin's
            acoustic=np.sum(tangent.response**2, axis=0) / widths**2 * (k >= low) * (k <= high),
            unabsorbed=slice(len(tangent.best), len(tangent.response)),
            slide_unit=tangent.slide_unit,
        )


class ModelGrid:
    """The matrices for one set of wavenumbers. Models are joined by straight lines between them.

    Beyond the first and the last, a model keeps its end value relative to its nearest power law.
    """

    def __init__(self, weights: Weights, samples: Samples) -> None:
        self._weights, self._k, self._rows = weights, samples.k.copy(), samples.rows
        k = self._k
        self._overlap = grids.overlap(k, weights.nodes)
        self._line = single([np.ones(len(k)), np.log(k / PIVOT)])
        self._reference = 1 / weights.power(k)

        # Bands of equal information, in which a model is averaged to find its power law.
        share = self._overlap @ weights.acoustic
        share /= share.sum()
        band = (_BANDS * (np.cumsum(share) - share / 2)).astype(int)
        bands = share[:, None] * (band[:, None] == np.unique(band[share > 0]))
        self._to_bands = single(bands / bands.sum(axis=0))
        root = np.sqrt(bands.sum(axis=0) + 1e-6)[:, None]
        self._to_line = np.linalg.pinv((self._line @ self._to_bands).T * root) * root.T

        # Weights on the square of delta: for its size and place, and for its whole signal.
        given = k[self._rows]
        most = np.zeros(len(k))
        most[self._rows] = grids.overlap(given, weights.nodes) @ weights.most_information
        offsets = self._line[1] - share @ self._line[1]
        self._moments = single(np.c_[share, share * offsets, most])
        self._sag_information = single(most[self._rows[1:-1]])

        # A row where the spacing jumps is a corner that is meant, and is never left out.
        ln_steps, jump = np.diff(np.log(given)), np.log(1.5 if len(given) <= _FEW_ROWS else 8)
        is_plain = (np.abs(np.diff(np.log([ln_steps, np.diff(given)]))) < jump).any(axis=0)
        self._sag_weights = single(
            is_plain * [ln_steps[1:], ln_steps[:-1]] / (ln_steps[1:] + ln_steps[:-1])
        )
        # The sag of a ripple of frequency w is w^2 times this.
        unit_sags = ln_steps[1:] * ln_steps[:-1] / 2
        self._sag_moments = single(
            self._sag_information * [np.ones(len(unit_sags)), unit_sags**-2.0]
        ).T

    def suits(self, samples: Samples) -> bool:
        return np.array_equal(self._k, samples.k) and np.array_equal(self._rows, samples.rows)

    def departures(self, samples: Samples, chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        """Each model over its nearest power law, less one, and that law's shifts in ln A and ns.

        The data are linear in P, but not in the tilt, which is why the power law comes out first.
        """
        power = samples.power[chunk]
        with np.errstate(all="ignore"):
            ratio = np.multiply(power, self._reference, out=np.empty(power.shape, np.float32))
            means = (ratio @ self._to_bands).astype(float)
            level = np.median(means, axis=1, keepdims=True)
            is_bad = ~(np.abs(np.log(level[:, 0])) < 9) | ~(ratio.min(axis=1) >= 0)
        for row in np.flatnonzero(is_bad | ~np.isfinite(means).all(axis=1))[:1]:
            models.require_valid(samples, chunk.start + row)
        # A tall bump or a gap must not drag the power law far from the rest of the model.
        power_laws = np.log(means.clip(level / 3, 3 * level)) @ self._to_line.T
        power_laws[:, 1] = power_laws[:, 1].clip(-0.5, 0.5)
        inverse = single(-power_laws) @ self._line
        ratio *= np.exp(inverse, out=inverse)
        ratio -= 1
        return ratio, power_laws

    @cached_property
    def _blocks(self) -> list[tuple[slice, np.ndarray]]:
        """The map of :meth:`see`, in blocks of its columns that end where their zeros begin."""
        folded = single(self._overlap @ self._weights.density)
        is_used = np.abs(folded) > 1e-7 * np.abs(folded).max(axis=0)
        reach = len(folded) - is_used[::-1].argmax(axis=0)
        edges = np.flatnonzero(np.diff(reach > 0.7 * len(folded), prepend=2, append=2))
        blocks = map(slice, edges[:-1], edges[1:])
        return [(block, single(folded[: reach[block].max(), block])) for block in blocks]

    def see(self, delta: np.ndarray) -> list[np.ndarray]:
        """``delta`` weighed by each of the tangent's rows, and its areas in the lens windows."""
        if len(delta) < 10 and "_blocks" not in vars(self):
            seen = delta @ self._overlap @ self._weights.density
        else:
            seen = np.empty((len(delta), self._weights.density.shape[1]), np.float32)
            for block, matrix in self._blocks:
                np.matmul(delta[:, : len(matrix)], matrix, out=seen[:, block])
        return np.split(seen, [self._weights.row_count], axis=1)

    def _sags(self, delta: np.ndarray) -> np.ndarray:
        """How far each inner row lies off the straight line between its neighbours."""
        rises = np.diff(delta if len(self._rows) == len(self._k) else delta[:, self._rows])
        sags = rises[:, :-1] * self._sag_weights[0]
        rises[:, 1:] *= self._sag_weights[1]
        sags -= rises[:, 1:]
        return sags

    def moments(self, delta: np.ndarray, *, with_height: bool) -> list[np.ndarray]:
        """Each model's ``lever`` and ``height``, as the doubts need them, and two of its sags.

        Those are their size beside that of delta, the zigzag, and the frequency in ln k of a ripple
        that would have them. Both count only where the data see it.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            squares, sags = np.square(delta), self._sags(delta)
            total, offset, most = (squares @ self._moments).T.astype(float) + 1e-30
            height = 0 * total
            if with_height:  # Power that is missing counts for more than power that is added.
                cubes = squares * delta / (1 + delta).clip(0.1, 1)
                height = np.abs(cubes @ self._moments[:, 2]) / most
            zigzag2, frequency4 = (np.square(sags, out=sags) @ self._sag_moments).T / most
        return [np.abs(offset) / total, height, np.fmin(np.sqrt(zigzag2), 1), frequency4**0.25]

    def slid_signals(self, delta: np.ndarray) -> np.ndarray:
        """The signal (3, models) that no refit absorbs, with delta slid by -1, 0 and 1 errors."""
        density = single(self._weights.density[:, self._weights.unabsorbed])
        seen = np.array([single(delta @ overlap) @ density for overlap in self._slid_overlaps])
        return np.vecdot(seen, seen)

    @cached_property
    def _slid_overlaps(self) -> list[sparse.csr_array]:
        stretches = np.exp(self._weights.slide_unit * np.array([-1, 0, 1]))
        return [
            grids.overlap(self._k * s, self._weights.nodes).astype(np.float32) for s in stretches
        ]

    def thinned(self, delta: np.ndarray) -> np.ndarray:
        """``delta`` as it would be without its odd rows, and then without its even ones."""
        sags, change = self._sags(delta), np.zeros((2, len(delta), len(self._rows)), np.float32)
        change[0, :, 1:-1:2], change[1, :, 2:-1:2] = sags[:, ::2], sags[:, 1::2]
        if len(self._rows) < len(self._k):
            below, fraction = grids.bracket(self._k[self._rows], self._k)
            change = change[..., below] * (1 - fraction) + change[..., below + 1] * fraction
        return single(delta - change).reshape(-1, len(self._k))

    def roughest(self, delta: np.ndarray) -> float:
        """The wavenumber at which one model's rows are most in want of neighbours."""
        return self._k[self._rows[1 + np.argmax(self._sags(delta) ** 2 * self._sag_information)]]

    @cached_property
    def _to_detail(self) -> sparse.csr_array | None:
        """From delta to its fourth differences at half the nodes' steps, in units of the errors."""
        nodes = self._weights.nodes
        if np.diff(np.log(self._k)).min() > 0.9 * np.diff(np.log(nodes)).min():
            return None
        windows = grids.overlap(self._k, grids.subdivided(nodes, 2))
        count = windows.shape[1]
        stencil = sparse.diags_array(
            [1 / 16, -1 / 4, 3 / 8, -1 / 4, 1 / 16],
            offsets=range(0, -5, -1),
            shape=(count, count - 4),
        ).tocsc()[:, ::2]
        return ((windows / windows.sum(axis=0)) @ stencil * self._weights.signal[1:-1]).tocsr()

    def lost_detail(self, delta: np.ndarray) -> np.ndarray:
        """The length in the data of what is too fine for the nodes."""
        if self._to_detail is None:
            return np.zeros(len(delta))
        # The sky damps such structure far more than it does a whole window.
        return 0.2 * np.linalg.norm(delta @ self._to_detail, axis=1)
