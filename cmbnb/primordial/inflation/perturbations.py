"""Carry each mode from deep inside the horizon to the end of inflation.

In conformal time, v'' + (k^2 - U) v = 0 with U = z''/z, where z is a dphi/dN for the curvature
R = v / z, and a for gravitational waves. All modes share the two tables that `Pump` makes from z.

Inside the horizon, U is a straight line across each of a few hundred cells. A step over a cell is
exact for its mean and of first order in its slope, however many oscillations it spans (the constant
perturbation method of Ixaru). Outside, the final R is a power series in k^2.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cmbnb.jit import cached_njit

# A cell is halved until the integral of what its line misses, times its length, is below this.
_TOLERANCE = 4e-5
_LONGEST_CELL = 0.125  # in e-folds
# A mode starts at the first cell that it crosses in fewer radians than this. Cells are short where
# z has fine structure, so a sharp feature catches modes that are far inside the horizon.
_SHORT_CELL = 6.0
# The series takes over where k times the conformal time that is left falls below this.
_OUTSIDE, _TERMS = 0.6, 4


@njit(error_model="numpy")
def _line(
    left: np.ndarray, area: np.ndarray, volume: np.ndarray, first: int, last: int
) -> tuple[float, float, float]:
    """U's mean and half its rise across a cell, and how badly that line misses.

    ``area`` is the running integral of U, and ``volume`` that of ``area``.
    """
    length = left[first] - left[last]
    mean = (area[last] - area[first]) / length
    moment = (area[first] + area[last]) * length / 2 - (volume[last] - volume[first])
    rise, worst = 6 * moment / length**2 if last > first + 1 else 0.0, 0.0
    for node in range(first + 1, last):
        t = left[first] - left[node]
        expected = area[first] + t * (mean + rise * (t / length - 1))
        worst = max(worst, abs(area[node] - expected))
    return mean, rise, worst * length


@cached_njit(error_model="numpy", nogil=True)
def _cells(
    n: np.ndarray, left: np.ndarray, area: np.ndarray, volume: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that bound the cells, and each cell's mean and half rise."""
    bounds, means, rises = np.zeros(len(n), np.int64), np.empty(len(n)), np.empty(len(n))
    count = 0
    while bounds[count] < len(n) - 1:
        first = bounds[count]
        last = first + 1
        while last < len(n) - 1 and n[last + 1] - n[first] < _LONGEST_CELL:
            last += 1
        mean, rise, miss = _line(left, area, volume, first, last)
        while miss > _TOLERANCE:
            last = (first + last) // 2
            mean, rise, miss = _line(left, area, volume, first, last)
        means[count], rises[count], bounds[count + 1] = mean, rise, last
        count += 1
    return bounds[: count + 1], means[:count], rises[:count]


@cached_njit(error_model="numpy", nogil=True)
def _series(left: np.ndarray, z: np.ndarray) -> np.ndarray:
    """At each node, the final R is the sum over m of k^(2m) (a_m R + b_m z^2 R').

    That sum is constant if a' = k^2 z^2 b and b' = -a / z^2, which are integrated back from the
    end. The result is indexed (node, a or b, m).
    """
    terms = np.zeros((len(left), 2, _TERMS))
    terms[:, 0, 0] = 1
    for node in range(len(left) - 2, -1, -1):
        half = (left[node] - left[node + 1]) / 2
        here, after = z[node] ** 2, z[node + 1] ** 2
        for m in range(_TERMS):
            if m:
                pull = here * terms[node, 1, m - 1] + after * terms[node + 1, 1, m - 1]
                terms[node, 0, m] = terms[node + 1, 0, m] - half * pull
            drift = terms[node, 0, m] / here + terms[node + 1, 0, m] / after
            terms[node, 1, m] = terms[node + 1, 1, m] + half * drift
    return terms


@njit(error_model="numpy")
def _waves(squared: float) -> tuple[float, float, float]:
    """cos x, sin(x) / x, and their difference over -x^2, for an x^2 of either sign."""
    if abs(squared) > 0.3:
        x = np.sqrt(abs(squared))
        cos, sinc = (np.cos(x), np.sin(x) / x) if squared > 0 else (np.cosh(x), np.sinh(x) / x)
        return cos, sinc, (sinc - cos) / squared
    s = -squared
    sinc = 1 + s * (1 / 6 + s * (1 / 120 + s * (1 / 5040 + s / 362880)))
    third = 1 / 3 + s * (1 / 30 + s * (1 / 840 + s / 45360))
    return sinc + s * third, sinc, third


@njit(error_model="numpy")
def _step(cells: np.ndarray, cell: int, k2: float) -> tuple[float, float, float, float]:
    """The matrix that takes v and v' across a cell, row by row."""
    length, mean, rise = cells[cell, 0], cells[cell, 1], cells[cell, 2]
    cos, sinc, third = _waves((k2 - mean) * length**2)
    tilt = rise * length**2 / 2 * third
    return cos - tilt, length * sinc, (mean - k2) * length * sinc, cos + tilt


@cached_njit(error_model="numpy", nogil=True)
def _evolve(
    k: np.ndarray, start: np.ndarray, stop: np.ndarray, cells: np.ndarray, at_rest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """v and v' at the bound ``stop``, for modes in their vacuum at the bound ``start``.

    For each cell, ``cells`` has its length, mean and half rise, and ``at_rest`` its exact matrix
    for k = 0.
    """
    values, slopes = np.empty(len(k), np.complex128), np.empty(len(k), np.complex128)
    for mode in range(len(k)):
        k2, first = k[mode] ** 2, start[mode]
        length, mean, rise = cells[first, 0], cells[first, 1], cells[first, 2]
        frequency = np.sqrt(k2 - mean + rise)
        v = complex((2 * frequency) ** -0.5)
        dv = v * complex(rise / (2 * length * frequency**2), -frequency)
        for cell in range(first, stop[mode]):
            a, b, c, d = _step(cells, cell, k2)
            if k2 * cells[cell, 0] ** 2 < 0.01:
                # In a very sharp step z'/z dwarfs k, and the line's small error would swamp it.
                a0, b0, c0, d0 = _step(cells, cell, 0.0)
                a, b = a - a0 + at_rest[cell, 0], b - b0 + at_rest[cell, 1]
                c, d = c - c0 + at_rest[cell, 2], d - d0 + at_rest[cell, 3]
            v, dv = a * v + b * dv, c * v + d * dv
        values[mode], slopes[mode] = v, dv
    return values, slopes


def _steps_at_rest(z: np.ndarray, growth: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """For k = 0, z^2 R' is constant, and R changes by it times ``drift``, the integral of z^-2."""
    b = z[1:] * z[:-1] * drift
    a = z[1:] / z[:-1] - b * growth[:-1]
    back = z[:-1] / z[1:]
    return np.column_stack([a, b, growth[1:] * a - back * growth[:-1], growth[1:] * b + back])


def _integrals(left: np.ndarray, z: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The running integral of U, and that of this integral, from y = z'/z.

    U = y' + y^2, so they need no second derivative, even at a kink. Within each step, y is the
    parabola that has its two end values and its mean.
    """
    steps = left[:-1] - left[1:]
    mean, rise = np.log(z[1:] / z[:-1]) / steps, np.diff(y)
    bend = (y[:-1] + y[1:]) / 2 - mean
    squares = np.append(0, np.cumsum(steps * (mean**2 + rise**2 / 12 + bend**2 / 5)))
    twice = steps * (squares[:-1] + squares[1:]) / 2 - steps**2 * np.diff(y**2) / 12
    return y + squares, np.log(z) + np.append(0, np.cumsum(twice))


@dataclass(frozen=True)
class Pump:
    """What drives one kind of mode. The first four are given at the cells' bounds.

    ``left`` is the conformal time until inflation ends, and ``growth`` is z'/z.
    """

    left: np.ndarray
    z: np.ndarray
    growth: np.ndarray
    series: np.ndarray
    cells: np.ndarray
    at_rest: np.ndarray

    @classmethod
    def of(cls, n: np.ndarray, left: np.ndarray, z: np.ndarray, growth: np.ndarray) -> Pump:
        """From those at each step of the background, which is at ``n`` e-folds."""
        bounds, means, rises = _cells(n, left, *_integrals(left, z, growth))
        cells = np.column_stack([-np.diff(left[bounds]), means, rises])
        drift = np.add.reduceat(-np.diff(left) * (z[:-1] ** -2 + z[1:] ** -2) / 2, bounds[:-1])
        at_rest = _steps_at_rest(z[bounds], growth[bounds], drift)
        series = _series(left, z)[bounds]
        return cls(left[bounds], z[bounds], growth[bounds], series, cells, at_rest)

    def _starts(self, k: np.ndarray) -> np.ndarray:
        """The cell in which each mode starts: a few before the first that it feels."""
        shortest = np.minimum.accumulate(self.cells[:, 0])
        return (np.searchsorted(-shortest, -_SHORT_CELL / k) - 2).clip(0)

    def power(self, k: np.ndarray) -> np.ndarray:
        """k^3 |v / z|^2 / 2 pi^2 at the end of inflation."""
        stop = np.searchsorted(-self.left, -_OUTSIDE / k)
        v, dv = _evolve(k, self._starts(k), stop, self.cells, self.at_rest)
        a, b = np.polynomial.polynomial.polyval(k**2, self.series[stop].T, tensor=False)
        z = self.z[stop]
        final = a * v / z + b * z * (dv - self.growth[stop] * v)
        return k**3 * np.abs(final) ** 2 / (2 * np.pi**2)
