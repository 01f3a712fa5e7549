"""A user's V(phi) as polynomial pieces, which compiled code can evaluate and differentiate.

The pieces shrink wherever V has structure, so they also tell the integrator where to slow down.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from cmbnb.errors import CmbnbError, InflationError

type Potential = Callable[[np.ndarray], np.ndarray]
"""V as a function of an array of phi, both in reduced Planck units."""

MAX_DISTANCE, MAX_PIECES = 500.0, 200_000
ROUNDING = 4e-15
"""The relative error that we allow a computed V to have."""

_DEGREE, _FIRST_PIECES, _SPLIT, _MAX_DEPTH = 7, 512, 4, 11
_TOLERANCE = 1e-7
# The nodes include both ends, so the pieces join.
_NODES = chebyshev.chebpts2(_DEGREE + 1)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE)).T
_TO_POWERS = np.linalg.solve(
    polynomial.polyvander(_NODES, _DEGREE), chebyshev.chebvander(_NODES, _DEGREE)
).T
_DISTANCES = np.geomspace(1e-8, MAX_DISTANCE, 1200)


@dataclass(frozen=True)
class Pieces:
    """V over its starting value, against the distance that the field has rolled.

    Between ``edges[i]`` and ``edges[i + 1]`` it is the polynomial with the coefficients
    ``powers[i]``, in a variable that runs from -1 to 1. ``is_whole`` says that V has no finite
    values further on.
    """

    edges: np.ndarray
    powers: np.ndarray
    is_whole: bool


class Downhill:
    """The potential downhill from ``start``, or in the direction of ``end`` if there is one."""

    def __init__(self, potential: Potential, start: float, end: float | None) -> None:
        self._potential, self.start = potential, start
        self.height = float(self._call(np.array([start]))[0])
        if not 0 < self.height < np.inf:
            raise InflationError(
                f"V = {self.height:g} at phi = {start:g} does not inflate; start where V > 0"
            )
        self.direction = self._downhill()
        if end is not None and (end - start) * self.direction <= 0:
            raise InflationError(
                f"the field rolls from phi = {start:g} away from {end:g}, so inflation never ends "
                "there; give a `phi_end` that is downhill"
            )

    def _call(self, phi: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self._potential(phi.ravel()))
            if np.iscomplexobj(values):
                raise TypeError("it is complex")
            return np.broadcast_to(values.astype(float), phi.size).reshape(phi.shape)
        except (TypeError, ValueError) as error:
            raise CmbnbError(
                f"V failed on an array of phi from {phi.min():.3g} to {phi.max():.3g} ({error}); "
                "write it with NumPy, as in np.where for if, and return NaN where it has no value"
            ) from error

    def _downhill(self) -> float:
        """The side on which V is lower, at the least distance that rounding does not hide."""
        for distance in _DISTANCES[::60]:
            left, right = self._call(self.start + np.array([-distance, distance])) / self.height
            if abs(left - right) > 100 * ROUNDING:
                return 1.0 if right < left else -1.0
            if np.isnan(left) != np.isnan(right):
                return 1.0 if np.isnan(left) else -1.0
        raise InflationError(
            f"V is level at phi = {self.start:g}, so the field stays there and inflation never "
            "ends; start on a slope"
        )

    def phi(self, distance: np.ndarray) -> np.ndarray:
        """The field once it has rolled this far."""
        return self.start + self.direction * distance

    def __call__(self, distance: np.ndarray) -> np.ndarray:
        return self._call(self.phi(distance)) / self.height

    def likely_reach(self) -> float:
        """The distance to where V has run out, passed a deep minimum, or risen above its start."""
        values = self(_DISTANCES)
        past_minimum = (values < 0.01) & (values > np.append(1, values[:-1]))
        stops = ~((values > 0) & (values < 1.001)) | past_minimum
        return float(_DISTANCES[stops.argmax()]) if stops.any() else MAX_DISTANCE

    def pieces(self, reach: float) -> Pieces:
        """Pieces out to this distance, each split until its polynomial has the slope of V."""
        width = reach / _FIRST_PIECES
        starts, end = width * np.arange(_FIRST_PIECES), reach
        found: list[tuple[np.ndarray, np.ndarray]] = []
        for depth in range(_MAX_DEPTH + 1):
            values = self(starts[:, None] + width * (_NODES + 1) / 2)
            is_finite = np.isfinite(values).all(axis=1)
            if not is_finite.all():
                # V ends in the first of these, which is split to find where.
                end = min(end, starts[~is_finite][0] + (width if depth < _MAX_DEPTH else 0))
            phi_in_widths = (abs(self.start) + starts) / width
            powers, is_good = _fitted(np.nan_to_num(values, posinf=0, neginf=0), phi_in_widths)
            if depth == _MAX_DEPTH:  # A kink or a jump, which is rounded off.
                powers[~is_good], is_good = _ramp(values[~is_good]), is_finite
            is_good &= is_finite
            found.append((starts[is_good], powers[is_good]))
            starts = starts[~is_good & (starts < end - width / 2)]
            if not len(starts):
                break
            width /= _SPLIT
            starts = (starts[:, None] + width * np.arange(_SPLIT)).ravel()
            if len(starts) + sum(len(done) for done, _ in found) > MAX_PIECES:
                raise CmbnbError(
                    f"V is too rough to follow in {MAX_PIECES:,} pieces; compute it in double "
                    "precision, and join a table's rows with a spline"
                )
        edges, powers = map(np.concatenate, zip(*found))
        order = np.argsort(edges)[: np.count_nonzero(edges < end - width / 2)]
        return Pieces(np.append(edges[order], end), powers[order], end < reach)


def _fitted(values: np.ndarray, phi_in_widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The polynomial through each row of values at the nodes, and whether it follows them."""
    rises = values - values[:, :1]
    series = rises @ _TO_CHEBYSHEV
    # Both V and the phi at which it is taken are rounded.
    rounding = ROUNDING * (np.abs(values[:, :1]) + np.abs(rises[:, -1:]) * phi_in_widths[:, None])
    rounding += 1e-200  # A V that underflows has no digits left to follow.
    least_slope = np.abs(np.diff(rises) / np.diff(_NODES)).min(axis=1)
    is_good = np.abs(series[:, -2:]).sum(axis=1) <= _TOLERANCE * least_slope + rounding[:, 0]
    # Terms that are only rounding error would put ripples in the slope.
    series[:, 2:] *= np.abs(series[:, 2:]) > rounding / 10
    series[:, 0] += values[:, 0]
    return series @ _TO_POWERS, is_good


def _ramp(values: np.ndarray) -> np.ndarray:
    """A polynomial from each row's first value to its last, which starts and ends level."""
    powers = np.outer(values[:, -1] - values[:, 0], [0, 35, 0, -35, 0, 21, 0, -5]) / 32
    powers[:, 0] = (values[:, -1] + values[:, 0]) / 2
    return powers
