"""A wide matrix of smooth rows, kept in a form that is several times quicker to multiply by.

Over a short stretch of multipoles, all the patterns of an emulator are made of a few curves.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cmbnb.jit import aligned, cached_njit

_WIDTH = 64
# Curves are added this many at a time, which the compiler then does in registers.
_GROUP = 6
# Some ten times the rounding of the single-precision matrix itself.
_LEAST_SINGULAR_VALUE = 1e-6


@cached_njit(fastmath=True)
def _expand(
    weights: np.ndarray,
    curves: np.ndarray,
    ends: np.ndarray,
    centre: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """Add up the curves, by ``weights`` that have a column for each row of the result."""
    result = np.empty((len(scales), len(centre)), np.float32)
    start = 0
    for block, end in enumerate(ends):
        # Unsigned indices spare the test for negative ones, which would also prevent SIMD.
        first, width = np.uint64(block * _WIDTH), min(_WIDTH, len(centre) - block * _WIDTH)
        for group in range(start, end, _GROUP):
            for row, scale in enumerate(scales):
                w0, w1, w2 = weights[group, row], weights[group + 1, row], weights[group + 2, row]
                w3, w4 = weights[group + 3, row], weights[group + 4, row]
                w5 = weights[group + 5, row]
                for i in range(np.uint64(0), np.uint64(width)):
                    total = w0 * curves[group, i] + w1 * curves[group + 1, i]
                    total += w2 * curves[group + 2, i] + w3 * curves[group + 3, i]
                    total += w4 * curves[group + 4, i] + w5 * curves[group + 5, i]
                    so_far = scale * centre[first + i] if group == start else result[row, first + i]
                    result[row, first + i] = so_far + scale * total
        start = end
    return result


def simplified(
    matrix: np.ndarray, whiten: Callable[[np.ndarray], np.ndarray], allowance: float
) -> np.ndarray:
    """The matrix with as few groups of curves in each block as the ``allowance`` permits.

    That is the sum of squares of all that is dropped, once ``whiten`` has been applied to it, plus
    the same in units of each column's size. WMAP's covariance needs EE, which it does not measure.
    """
    result, starts = np.empty_like(matrix), range(0, matrix.shape[1], _WIDTH)
    for start in starts:
        columns = slice(start, start + _WIDTH)
        mixtures, curves = _factors(matrix[:, columns])
        alone = np.zeros((len(curves), matrix.shape[1]))
        alone[:, columns] = curves
        white = np.hstack([whiten(alone), curves / _column_sizes(matrix[:, columns])])
        costs, axes = np.linalg.eigh(mixtures @ (white @ white.T) @ mixtures.T)
        needed = int(np.sum(np.cumsum(costs) > allowance / len(starts)))
        kept = axes[:, ::-1][:, : _whole_groups(needed)]
        result[:, columns] = kept @ (kept.T @ matrix[:, columns])
    return result


def _whole_groups(count: int) -> int:
    return max(count + -count % _GROUP, _GROUP)


def _column_sizes(block: np.ndarray) -> np.ndarray:
    return np.linalg.norm(block, axis=0).clip(1e-100)


def _factors(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The block as mixtures times whole groups of curves."""
    sizes = _column_sizes(block)  # So that a faint spectrum keeps its digits.
    left, values, right = np.linalg.svd(block / sizes, False)
    kept = values > _LEAST_SINGULAR_VALUE * values[0]
    spare = (0, _whole_groups(kept.sum()) - kept.sum())
    mixtures, curves = left[:, kept] * values[kept], right[kept] * sizes
    return np.pad(mixtures, ((0, 0), spare)), np.pad(curves, (spare, (0, 0)))


@dataclass(frozen=True)
class Blocks:
    """Each block of 64 columns is a product of some rows of ``encoder`` and as many of ``curves``.

    ``ends`` says where those of each block end.
    """

    encoder: np.ndarray
    curves: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> Blocks:
        padded = np.pad(matrix.astype(float), ((0, 0), (0, -matrix.shape[1] % _WIDTH)))
        mixtures, curves = zip(*map(_factors, np.hsplit(padded, padded.shape[1] // _WIDTH)))
        ends = np.cumsum([len(block) for block in curves])
        stacked = np.concatenate(curves, out=aligned(ends[-1], _WIDTH, np.float32))
        return cls(np.hstack(mixtures, dtype=np.float32).T.copy(), stacked, ends)

    def apply(self, rows: np.ndarray, centre: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """``scales[:, None] * (centre + rows @ matrix)``, all in single precision."""
        return _expand(self.encoder @ rows.T, self.curves, self.ends, centre, scales)
