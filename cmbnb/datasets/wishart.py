"""The compiled sum over multipoles of `FullSky`'s exact likelihood."""

import math

import numba
import numpy as np

from cmbnb.jit import cached_njit

# NaN and infinity keep their meaning, so that impossible models are still recognised.
_FAST = {"reassoc", "contract", "nsz"}


@numba.njit(inline="always", error_model="numpy")
def _block_chi2(
    model: np.ndarray, table: np.ndarray, start: int, stop: int, exact: bool
) -> tuple[float, float]:
    """Sum over some multipoles, and count those at which the sum does not hold.

    A series stands in for the logarithm unless `exact`, so that the loop compiles to SIMD.
    """
    size = table.shape[1]
    real = table.dtype.type  # A bare number would turn single precision into double.
    total, failures, one, two = real(0), real(0), real(1), real(2)
    # Unsigned indices spare the test for negative ones, which would also prevent SIMD.
    step = np.uint64(size)
    for i in range(np.uint64(start), np.uint64(stop)):
        t = (model[i] - table[0, i]) * table[3, i]
        x = (model[i + step] - table[1, i]) * table[4, i]
        e = (model[i + step + step] - table[2, i]) * table[5, i]
        rho, modes = table[6, i], table[7, i]
        # In these units the sky's covariance is [[1, rho], [rho, 1]]; the model adds t, x and e.
        true_det = one - rho * rho
        second_order = t * e - x * x
        change = t + e - two * rho * x + second_order
        det = true_det + change
        inverse = one / (det * (det + true_det))
        if exact:
            log_ratio = math.log(det / true_det)
            holds = (det > 0) & (t > -one)
        else:
            s = change * det * inverse
            q = s * s
            tail = real(1 / 7) + q * (real(1 / 9) + q * real(1 / 11))
            log_ratio = two * s * (one + q * (real(1 / 3) + q * (real(1 / 5) + q * tail)))
            holds = (q < real(0.01)) & (t > -one)  # The next term is then below 2e-14.
        total += modes * (log_ratio - (change + second_order) * (det + true_det) * inverse)
        failures += real(0) if holds else one
    return total, failures


@cached_njit(fastmath=_FAST, error_model="numpy", nogil=True)
def wishart_chi2(models: np.ndarray, table: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """The chi^2 of each model. ``rounded`` is the ``table`` in the models' own precision."""
    chi2 = np.zeros(len(models))
    for row in range(len(models)):
        stop = 0
        while stop < table.shape[1]:
            # The series fails mostly at low multipoles, so the first blocks are short.
            start, stop = stop, min(4 * stop + 64, table.shape[1])
            total, failures = _block_chi2(models[row], rounded, start, stop, False)
            if failures:
                total, failures = _block_chi2(models[row], table, start, stop, True)
            chi2[row] += np.inf if failures or not np.isfinite(total) else total
    return chi2
