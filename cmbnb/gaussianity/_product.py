"""The inner loop of the likelihood: a product over modes, on a grid of band power and alpha_3.

With alpha_3 = sin(theta) and t = tan(theta), a mode's factor in the exact likelihood is
cos^2(theta) times a quadratic in t. So is the square root of two modes' factors in eq 22. Four
quadratics are expanded into one polynomial of degree eight, whose even and odd parts give its
value at t and at -t together. Values are multiplied, and no logarithm is taken per mode.
"""

from typing import Any

import numpy as np
from numba import njit

from cmbnb.jit import aligned, cached_njit

# Reordering sums lets the compiler vectorise them. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",
}
_RESCALE_AT = 1e50
_ROOT6 = 6**0.5


@njit(**_OPTIONS)
def _expand(
    xi: np.ndarray, inverse_sd: np.ndarray, rho: np.ndarray, exact: bool, octics: np.ndarray
) -> None:
    """Fill octics[group, :8, row] with the coefficients of t to t^8, and [:, 8] with their size."""
    rows = octics.shape[2]
    linear, square = np.empty((4, rows)), np.empty((4, rows))
    for group in range(len(octics)):
        for j in range(4):
            i = 4 * group + j
            if exact:
                for row in range(rows):
                    z, r = xi[i] * inverse_sd[i, row], rho[i, row]
                    z2, r2 = z * z, r * r
                    he4, he6 = (z2 - 6) * z2 + 3, ((z2 - 15) * z2 + 45) * z2 - 15
                    linear[j, row] = _ROOT6 / 3 * r * r2 * z * (z2 - 3)
                    square[j, row] = 1 + r2 * (3 * (z2 - 1) + r2 * (1.5 * he4 + r2 * he6 * (1 / 6)))
            else:
                for row in range(rows):
                    y, z = (
                        xi[2 * i] * inverse_sd[2 * i, row],
                        xi[2 * i + 1] * inverse_sd[2 * i + 1, row],
                    )
                    he_y, he_z = y * (y * y - 3), z * (z * z - 3)
                    linear[j, row] = (he_y + he_z) * (1 / _ROOT6)
                    square[j, row] = he_y * he_z * (1 / 6)
        for row in range(rows):
            a1, a2, a3, a4 = _quartic(
                linear[0, row], square[0, row], linear[1, row], square[1, row]
            )
            b1, b2, b3, b4 = _quartic(
                linear[2, row], square[2, row], linear[3, row], square[3, row]
            )
            octics[group, 0, row] = a1 + b1
            octics[group, 1, row] = a2 + a1 * b1 + b2
            octics[group, 2, row] = a3 + a2 * b1 + a1 * b2 + b3
            octics[group, 3, row] = a4 + a3 * b1 + a2 * b2 + a1 * b3 + b4
            octics[group, 4, row] = a4 * b1 + a3 * b2 + a2 * b3 + a1 * b4
            octics[group, 5, row] = a4 * b2 + a3 * b3 + a2 * b4
            octics[group, 6, row] = a4 * b3 + a3 * b4
            octics[group, 7, row] = a4 * b4
            size_a = 1 + abs(a1) + abs(a2) + abs(a3) + abs(a4)
            octics[group, 8, row] = size_a * (1 + abs(b1) + abs(b2) + abs(b3) + abs(b4))


@njit(**_OPTIONS)
def _quartic(p1: float, q1: float, p2: float, q2: float) -> tuple[float, float, float, float]:
    return p1 + p2, q1 + q2 + p1 * p2, p1 * q2 + p2 * q1, q1 * q2


@cached_njit(**_OPTIONS)
def multiply(
    xi: np.ndarray,
    chosen: np.ndarray,
    inverse_sd: np.ndarray,
    rho: np.ndarray,
    log_norm: np.ndarray,
    exact: bool,
    alpha: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add weights times the likelihood of the `chosen` modes to `out`, on each sky's own scale.

    `xi` is (skies, modes). `inverse_sd` and `rho` are (chosen modes, rows), padded to a multiple
    of eight modes, with a row for each band power; `log_norm` is the sum of ln(inverse_sd).
    `alpha` is the grid's positive half. The last axes of `weights` (rows, grid) and `out`
    (skies, rows, grid) run over `alpha`, ``-alpha`` and zero. An `out` of one row sums the rows.
    """
    rows, half = inverse_sd.shape[1], len(alpha)
    octics = np.empty((len(rho) // (4 if exact else 8), 9, rows))
    tables = aligned(4, half, np.float64)
    t2, cos8, t_cos8, t2_cos8 = tables[0], tables[1], tables[2], tables[3]
    for j in range(half):
        cos2 = 1 - alpha[j] * alpha[j]
        t2[j], cos8[j] = alpha[j] * alpha[j] / cos2, cos2 * cos2 * cos2 * cos2
        t_cos8[j], t2_cos8[j] = np.sqrt(t2[j]) * cos8[j], t2[j] * cos8[j]
    size = 2 * half + 1
    values, log_row = aligned(rows, size, np.float64), np.empty(rows)
    amplitudes = np.zeros(len(rho))
    # An unsigned offset tells the compiler that the index cannot wrap round.
    mirror = np.uint64(half)
    for sky in range(len(xi)):
        for row in range(rows):
            log_row[row] = log_norm[row]
        for i in range(len(chosen)):
            amplitudes[i] = x = xi[sky, chosen[i]]
            if rows > 1:
                for row in range(rows):
                    log_row[row] -= 0.5 * (x * inverse_sd[i, row]) ** 2
        _expand(amplitudes, inverse_sd, rho, exact, octics)
        largest = -np.inf
        for row in range(rows):
            for j in range(size):
                values[row, j] = 1.0
            bound, log_factor = 1.0, 0.0
            for group in range(len(octics)):
                e1, e2 = octics[group, 0, row], octics[group, 1, row]
                e3, e4 = octics[group, 2, row], octics[group, 3, row]
                e5, e6 = octics[group, 4, row], octics[group, 5, row]
                e7, e8 = octics[group, 6, row], octics[group, 7, row]
                for k in range(mirror):
                    s = t2[k]
                    even = cos8[k] + t2_cos8[k] * (e2 + s * (e4 + s * (e6 + s * e8)))
                    odd = t_cos8[k] * (e1 + s * (e3 + s * (e5 + s * e7)))
                    values[row, k] *= even + odd
                    values[row, mirror + k] *= even - odd
                bound *= octics[group, 8, row]
                if bound > _RESCALE_AT:
                    total = 0.0
                    for j in range(size):
                        total += abs(values[row, j])
                    shrink = 1 / total
                    for j in range(size):
                        values[row, j] *= shrink
                    bound, log_factor = 1.0, log_factor + np.log(total)
            log_row[row] += log_factor if exact else 2 * log_factor
            largest = max(largest, log_row[row])
        for row in range(rows):
            scale, target = np.exp(log_row[row] - largest), min(row, out.shape[1] - 1)
            for j in range(size):
                value = values[row, j] if exact else values[row, j] * values[row, j]
                out[sky, target, j] += scale * (weights[row, j] * value)
