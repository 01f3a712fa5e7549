"""A likelihood expanded about its best power law, and the refit of any model under it.

A model is a power law times 1 + delta(k). The data are linear in delta, and nearly so in the
parameters, so the refit is least squares. Two things are far from linear and are kept as they
are: Planck's likelihood below l = 30, and the sliding of a fast ripple along l.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cmbnb.datasets.planck_low import PlanckLargeScales
from cmbnb.primordial.parameters import NS, OMBH2, OMCH2, PRIORS, TAU

TAU_RANGE, TAU_UNIT, TAU_DEGREE = PRIORS["tau"], 0.1, 8
RESHAPING = [OMBH2, OMCH2, NS]
"""The two densities and the tilt, which like tau change which k the largest scales come from."""

SLIDES = np.linspace(-12, 12, 81)
"""Changes of the ln of the distance to last scattering, in units of its error."""

_MAX_STEPS, _MAX_TAU_STEP = 40, 0.03
# The error of the data below l = 30, as a fraction of the power law's.
_LOW_ERROR = 2e-4


def pairs(shifts: np.ndarray) -> np.ndarray:
    """The product of each pair of shifts, a shift with itself included."""
    first, second = np.triu_indices(shifts.shape[1])
    return shifts[:, first] * shifts[:, second]


def _terms(shifts: np.ndarray) -> np.ndarray:
    """The terms of the data below l = 30, and their derivatives by tau: (models, 2, terms)."""
    powers = np.vander(shifts[:, TAU] / TAU_UNIT, TAU_DEGREE + 1, increasing=True)
    slopes = np.roll(powers, 1, axis=1) * np.arange(TAU_DEGREE + 1) / TAU_UNIT
    linear = shifts[:, RESHAPING]
    return np.stack([np.hstack([powers, linear]), np.hstack([slopes, 0 * linear])], axis=1)


@dataclass(frozen=True)
class Solution:
    """For each model: chi^2, the parameters' ``shifts``, and the chi^2 that is left ``unsettled``.

    ``covariance`` is that of the parameters, with zeros for those that were held. ``strain`` is
    the length of what the refit leaves of a model's change to the Gaussian data, and ``bend``
    that of the refit's own second-order term. ``slide`` is the one of :data:`SLIDES` that it took.
    ``matched`` is the length of the data's residual along the model's change.
    """

    chi2: np.ndarray
    shifts: np.ndarray
    unsettled: np.ndarray
    covariance: np.ndarray
    strain: np.ndarray
    bend: np.ndarray
    slide: np.ndarray
    matched: np.ndarray


@dataclass(frozen=True)
class Tangent:
    """The expansion about the parameters ``best``, on nodes in k.

    The Gaussian part of the data, priors included, is in units of its errors, and is turned so
    that the parameters move only its first rows. Its chi^2 is the squared length of
    ``residual - response @ delta - derivatives @ shifts - bends @ pairs(shifts)``. ``slides`` is
    the residual times the response, for each of :data:`SLIDES` times ``slide_unit``, and
    ``distance_slopes`` says how the parameters change that ln of the distance.

    Below l = 30, the data are ``(low_base + low_response @ delta)``, summed over powers of the
    shift in tau and then the shifts of :data:`RESHAPING`, times ``exp(low_slopes @ shifts)``.
    ``low_tt`` and ``low_ee`` make their likelihood. All five are empty for data without Planck.
    """

    best: np.ndarray
    residual: np.ndarray
    response: np.ndarray
    derivatives: np.ndarray
    bends: np.ndarray
    slides: np.ndarray
    slide_unit: float
    distance_slopes: np.ndarray
    low_base: np.ndarray
    low_response: np.ndarray
    low_slopes: np.ndarray
    low_tt: np.ndarray
    low_ee: np.ndarray

    @cached_property
    def large_scales(self) -> PlanckLargeScales | None:
        return PlanckLargeScales(self.low_tt, self.low_ee) if self.low_tt.size else None

    @cached_property
    def rows(self) -> np.ndarray:
        """All that a refit needs to know of delta, as weights on the nodes."""
        nodes = self.response.shape[1]
        return np.vstack([self.response, self.slides, self.low_response.reshape(-1, nodes)])

    def _split(self, seen: np.ndarray) -> list[np.ndarray]:
        signal, slides, low = np.split(seen, np.cumsum([len(self.response), len(self.slides)]), 1)
        return [signal, slides, low.reshape(len(seen), *self.low_base.shape)]

    def with_sky(self, seen: np.ndarray, shifts: np.ndarray) -> Tangent:
        """The same Gaussian rows, for noiseless data that hold one model at these ``shifts``."""
        residual = seen[: len(self.response)] + self.linear_system[0] @ shifts
        return replace(self, residual=residual)

    def seen_of(self, change: np.ndarray) -> np.ndarray:
        """A change to the Gaussian rows and then to the large scales, laid out as ``seen`` is."""
        signal, low = np.split(change, [len(self.response)])
        between, after = len(self.slides), self.low_base.size - len(low)
        return np.r_[signal, np.zeros(between), low, np.zeros(after)]

    def whitened(self, seen: np.ndarray) -> np.ndarray:
        """From ``delta @ rows.T``, the change of all the data in units of their errors."""
        signal, _, low = self._split(seen)
        return np.hstack([signal, self._whitened_low(low)])

    def _whitened_low(self, low: np.ndarray) -> np.ndarray:
        if not self.large_scales:
            return np.empty((len(low), 0), low.dtype)
        return low[:, 0] * self._low_weights.astype(low.dtype)

    @cached_property
    def _low_weights(self) -> np.ndarray:
        assert self.large_scales
        return self.large_scales.whiten(np.ones(self.low_base.shape[1]), self.low_base[0])

    @cached_property
    def linear_system(self) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives by the parameters, and the residual, in the rows of :meth:`whitened`."""
        extra = len(self.residual) - len(self.derivatives)
        derivatives = np.pad(self.derivatives, ((0, extra), (0, 0)))
        if not self.large_scales:
            return derivatives, self.residual
        low = self.low_slopes * self.low_base[0, :, None]
        low[:, TAU] = self.low_base[1] / TAU_UNIT
        return (
            np.vstack([derivatives, low * self._low_weights[:, None]]),
            np.r_[self.residual, self.large_scales.residual(self.low_base[0])],
        )

    def solve(self, seen: np.ndarray, held: Mapping[int, np.ndarray] | None = None) -> Solution:
        """Refit models, given as ``delta @ rows.T``.

        ``held`` has the shifts of the parameters that may not move, by their places.
        """
        signal, slides, low = self._split(seen)
        shifts, free = np.zeros((len(seen), len(self.best))), np.ones(len(self.best), dtype=bool)
        for place, values in (held or {}).items():
            shifts[:, place], free[place] = values, False
        covariance = self._covariance(free)

        # The parameters can move the first rows of the data towards this, and no other rows.
        target = self.residual[: len(self.best)] - signal[:, : len(self.best)]
        shifts += self._least_squares(target, low, shifts, covariance)
        large_scales, unsettled = np.zeros((2, len(seen)))
        if self.large_scales:
            large_scales, unsettled = self._solve_with_large_scales(target, low, shifts, free)
        miss = target - shifts @ self.derivatives.T

        strain2, match = self._left_over(signal, miss)
        curvature, bend2 = self._second_order(signal, miss, shifts, covariance)
        sliding, slide = self._sliding(slides, shifts, covariance)
        chi2 = large_scales + (strain2 - 2 * match) + curvature + sliding
        strain, bend = np.sqrt([strain2, bend2])
        matched = match / (strain + 1e-9)
        return Solution(chi2, shifts, unsettled, covariance, strain, bend, slide, matched)

    def _covariance(self, free: np.ndarray) -> np.ndarray:
        """That of the ``free`` parameters, with zeros for the others."""
        derivatives, covariance = self.linear_system[0][:, free], np.zeros((len(free), len(free)))
        covariance[np.ix_(free, free)] = np.linalg.inv(derivatives.T @ derivatives)
        return covariance

    def _least_squares(
        self, target: np.ndarray, low: np.ndarray, shifts: np.ndarray, covariance: np.ndarray
    ) -> np.ndarray:
        """The linear fit's step from ``shifts``."""
        low_derivatives, low_residual = (x[len(self.residual) :] for x in self.linear_system)
        # Below l = 30 this is only a start, which a vast change must not throw off.
        low_target = low_residual - self._whitened_low(low).clip(-3, 3)
        both = np.vstack([self.derivatives, low_derivatives])
        return (np.hstack([target, low_target]) - shifts @ both.T) @ both @ covariance

    def _left_over(self, signal: np.ndarray, miss: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The squared length of what the refit leaves of a model, and its product with the noise.

        The first less twice the second is the Gaussian data's part of delta chi^2.
        """
        beyond, noise = signal[:, len(self.best) :], self.residual[len(self.best) :]
        return np.vecdot(miss, miss) + np.vecdot(beyond, beyond), beyond @ noise.astype(
            beyond.dtype
        )

    def _second_order(
        self, signal: np.ndarray, miss: np.ndarray, shifts: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What the data's bend along the shifts adds to chi^2, and that bend's squared length."""
        count, reached = len(self.best), len(self.bends)
        bent = pairs(shifts) @ self.bends.T
        # At a minimum, a small extra term changes chi^2 by its product with what is left.
        left = np.hstack([miss, self.residual[count:reached] - signal[:, count:reached]])
        product = np.vecdot(left, bent)
        bent[:, :count] -= bent[:, :count] @ self.derivatives @ covariance @ self.derivatives.T
        bend2 = np.vecdot(bent, bent)
        return bend2 - 2 * product, bend2

    def _solve_with_large_scales(
        self, target: np.ndarray, low: np.ndarray, shifts: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method on ``shifts``, in place. Returns the chi^2 below l = 30, and its slack.

        Only the curvature along tau differs much between models, so the other parameters follow
        tau along one fixed line.
        """
        assert self.large_scales
        others = free & (np.arange(len(free)) != TAU)
        everything = self.linear_system[0]
        inverse = np.linalg.inv(everything[:, others].T @ everything[:, others])
        by_tau = self.derivatives[:, TAU]
        follow = inverse @ self.derivatives[:, others].T @ by_tau
        stiffness = by_tau @ by_tau - by_tau @ self.derivatives[:, others] @ follow
        limits = (
            np.subtract(TAU_RANGE, self.best[TAU]) if free[TAU] else [shifts[:, TAU].copy()] * 2
        )
        shifts[:, TAU] = shifts[:, TAU].clip(*limits)

        coefficients = low + self.low_base.astype(low.dtype)
        for _ in range(_MAX_STEPS):
            value, slope = (_terms(shifts).astype(low.dtype) @ coefficients).swapaxes(0, 1)
            gain = np.exp((shifts @ self.low_slopes.T).clip(-3, 3))
            # Rounding can leave a spectrum that is cut off everywhere a little below zero.
            value = value.clip(1e-6)
            vectors = value * gain
            weights = self.large_scales.whiten(gain, vectors)
            along_tau, pulls = slope * weights, self.large_scales.residual(vectors)
            by_value = pulls * weights
            score = (target - shifts @ self.derivatives.T) @ self.derivatives
            score += (by_value * value) @ self.low_slopes
            score[:, TAU] += np.vecdot(pulls, along_tau)
            score[:, RESHAPING] += np.vecdot(coefficients[:, TAU_DEGREE + 1 :], by_value[:, None])

            tau_score = score[:, TAU] - score[:, others] @ follow
            # The lognormals curve more than Fisher's formula says, but seldom twice as much.
            step = tau_score / (stiffness + 2 * np.vecdot(along_tau, along_tau))
            step = (shifts[:, TAU] + step.clip(-_MAX_TAU_STEP, _MAX_TAU_STEP)).clip(*limits)
            step -= shifts[:, TAU]
            move = score[:, others] @ inverse
            # What the next step would gain.
            unsettled = np.vecdot(move, score[:, others]) + step * tau_score
            if unsettled.max() < 0.02:
                break
            shifts[:, others] += move - step[:, None] * follow
            shifts[:, TAU] += step
        # Where a cut-off leaves almost no EE, its chi^2 hangs on the response's last digits.
        is_gone = value < 0.1 * self.low_base[0]
        fragile = 2 * np.abs(by_value * is_gone) @ (_LOW_ERROR * self.low_base[0])
        return self.large_scales.chi2(vectors) - unsettled, unsettled + fragile

    def _sliding(
        self, slides: np.ndarray, shifts: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The change in chi^2 when the refit may slide delta against the noise, and by how far."""
        variance = self.distance_slopes @ covariance @ self.distance_slopes / self.slide_unit**2
        variance = max(variance, 1e-4)  # It is zero if the cosmology is held.
        wanted = (shifts @ self.distance_slopes / self.slide_unit).clip(-10, 10)
        chi2 = (SLIDES - wanted[:, None]) ** 2 / variance - 2 * slides
        least = chi2[:, 1:-1].argmin(axis=1, keepdims=True)
        before, here, after = np.take_along_axis(chi2, least + np.arange(3), axis=1).T
        # The lowest point of the parabola through these three.
        bend = np.maximum(before - 2 * here + after, np.abs(after - before) / 2 + 1e-12)
        lowest = here - (after - before) ** 2 / (8 * bend)
        return lowest + 2 * slides[:, len(SLIDES) // 2], SLIDES[1 + least[:, 0]]
