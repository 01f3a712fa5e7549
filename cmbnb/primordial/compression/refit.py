"""Fit the cosmology and a power law under any P(k), with CAMB and the full likelihood.

An accurate run of CAMB takes about a second, and a fit needs dozens. So one accurate run, the
*anchor*, gives the spectra, and quick rough ones, the *sketches*, say how they change with the
parameters. A fit that ends far from its anchor gets a new one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from cmbnb import cache, cosmology
from cmbnb.cosmology import ALL_LENSES, DEFAULT_ACCURACY, TABLE_K, Accuracy, Power, SplitSpectra
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.errors import CmbnbError
from cmbnb.primordial.emulator import LN_DISTANCE, LN_H0, Domain
from cmbnb.primordial.modes import Modes
from cmbnb.primordial.parameters import (
    AXES,
    BACKGROUND,
    POINT,
    PRIOR_BOX,
    TAU,
    by_name,
    cosmology_at,
)
from cmbnb.primordial.posterior import Peak, Posterior
from cmbnb.primordial.theory import Theory, observed

ANCHOR = Accuracy(ell=2, lensing=ALL_LENSES)
# Enough for a slope. Below 0.7, CAMB's errors no longer vary smoothly with the cosmology.
_SLOPE = Accuracy(overall=0.7, k=1 / 0.7)
# The differences that give slopes, and how far from a sketch they are first trusted.
_STEPS = by_name(ombh2=2e-4, omch2=2e-3, theta=5e-4, tau=0.012, logA=0.02, ns=0.008)
_REACH = by_name(ombh2=0.006, omch2=0.04, theta=0.015, tau=0.08, logA=1.5, ns=0.3)
_MAX_MOVES = 10
# The changes in the ln of the distance to last scattering for which an anchor has the detail.
_SLIDES = np.linspace(-0.016, 0.016, 33)
_UNSLID = len(_SLIDES) // 2


def _encode(spectra: np.ndarray) -> np.ndarray:
    """ln TT, the correlation of T and E, and ln EE, in which changes are nearly linear."""
    tt, ee = np.maximum(spectra[::2], 1e-9)
    return np.array([np.log(tt), spectra[1] / np.sqrt(tt * ee), np.log(ee)])


def _decode(coded: np.ndarray) -> np.ndarray:
    tt, ee = np.exp(coded[::2])
    return np.array([tt, coded[1] * np.sqrt(tt * ee), ee])


@dataclass(frozen=True)
class _Sketch:
    """Encoded spectra, and then ln H0 and the ln of the distance, or any derivative of them."""

    spectra: np.ndarray
    background: np.ndarray


@dataclass(frozen=True)
class _Anchor:
    """What an accurate run adds to a sketch: a ``bias``, and the ``detail`` of the P(k).

    The detail is as it looks from ``ln_distance``, which need not be that of the ``point``.
    """

    point: np.ndarray
    ln_distance: float
    bias: np.ndarray
    detail: np.ndarray

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(np.arange(2, self.detail.shape[1]), self.detail[:, 2:], axis=1)

    def correct(self, sketch: _Sketch) -> np.ndarray:
        # For a short way only: the acoustic peaks, with which a feature beats, do not slide too.
        ell = np.arange(self.detail.shape[1]) * np.exp(
            self.ln_distance - sketch.background[LN_DISTANCE]
        )
        return _decode(sketch.spectra + self.bias + self._spline(ell.clip(2, len(ell) - 1)))


class Runs:
    """The CAMB runs of one P(k), which the fits of several data sets can share.

    At a point of the six parameters, P(k) is ``shape`` times that point's
    power law. ``on_run`` is called after each run, and ``added`` is D_l from other sources.
    """

    def __init__(
        self,
        shape: Power,
        theory: Theory,
        on_run: Callable[[], object] = lambda: None,
        added: np.ndarray | float = 0.0,
    ) -> None:
        self.theory, self._on_run, self.added = theory, on_run, added
        self._shape = cosmology.tabulated(shape(TABLE_K))
        smooth, far = cosmology.smooth_part(self._shape)(TABLE_K), TABLE_K > 1.5
        # Unless the power out there is great, it has no bearing on a slope, and only costs time.
        if not (far_lenses := smooth[far].max() > 3):
            smooth[far] = smooth[~far][-1]
        self._smooth = cosmology.tabulated(smooth)
        self._lensing = ALL_LENSES if far_lenses else 2
        # The last multipoles pull on the cosmology only if the model changes them.
        is_plain = np.abs(smooth[TABLE_K > 0.2] - 1).max() < 0.2
        self._slope_lmax = min(theory.lmax, 3500) if is_plain else theory.lmax
        self._sketches: dict[tuple[bytes, bool], _Sketch] = {}
        self._accurate: dict[bytes, SplitSpectra] = {}
        self._anchors: dict[tuple[bytes, int], _Anchor] = {}

    def sketch(self, point: np.ndarray, *, for_slopes: bool = False) -> _Sketch:
        if (key := (point.tobytes(), for_slopes)) not in self._sketches:
            model, power_law = self.theory.model_at(point)
            accuracy = replace(_SLOPE if for_slopes else DEFAULT_ACCURACY, lensing=self._lensing)
            lmax = self._slope_lmax if for_slopes else self.theory.lmax
            # Massless neutrinos halve the time, and hardly change a difference.
            spectra = cosmology.spectra(
                cosmology_at(point, mnu=0),
                lambda k: power_law(k) * self._smooth(k),
                lmax,
                lensed=self.theory.lensed,
                accuracy=accuracy,
            )
            coded = np.pad(_encode(spectra), ((0, 0), (0, self.theory.lmax - lmax)), "edge")
            self._sketches[key] = _Sketch(coded, np.log([model.H0, model.distance]))
            self._on_run()
        return self._sketches[key]

    def _split(self, point: np.ndarray) -> SplitSpectra:
        if (key := point.tobytes()) not in self._accurate:
            model, power_law = self.theory.model_at(point)
            values = power_law(TABLE_K) * self._shape(TABLE_K)
            lmax, lensed = self.theory.lmax, self.theory.lensed
            power = cosmology.tabulated(values)

            def compute() -> dict[str, np.ndarray]:
                options: dict[str, Any] = {"lensed": lensed, "accuracy": ANCHOR, "slides": _SLIDES}
                return vars(cosmology.split_spectra(model, power, lmax, **options))

            inputs = (model, values, lmax, lensed, ANCHOR, _SLIDES)
            arrays = cache.cached("anchors", inputs, compute, code=cosmology.CODE)
            self._accurate[key] = SplitSpectra(**arrays)
            self._on_run()
        return self._accurate[key]

    def accurate(self, point: np.ndarray) -> np.ndarray:
        """The spectra at this point, from an accurate run."""
        return self._split(point).whole(_UNSLID)

    def _slide(self, point: np.ndarray, seen_from: np.ndarray) -> float:
        """How far the detail at ``point`` has to slide along ln k, to look as at ``seen_from``."""
        if not len(self._split(point).details):
            return 0.0
        here, there = (self.theory.model_at(p)[0].distance for p in (point, seen_from))
        return float(np.log(there / here))

    def anchor(self, point: np.ndarray, seen_from: np.ndarray) -> _Anchor:
        """The anchor at ``point``, with its detail as it looks in the cosmology ``seen_from``."""
        slide = int(np.abs(_SLIDES - self._slide(point, seen_from)).argmin())
        if (key := (point.tobytes(), slide)) not in self._anchors:
            split, sketch = self._split(point), self.sketch(point)
            smooth, whole = _encode(split.broad), _encode(split.whole(slide))
            distance = sketch.background[LN_DISTANCE] + _SLIDES[slide]
            self._anchors[key] = _Anchor(point, distance, smooth - sketch.spectra, whole - smooth)
        return self._anchors[key]

    def anchors_within_reach(self, seen_from: np.ndarray) -> list[np.ndarray]:
        """The points of the accurate runs so far whose detail can slide to this cosmology."""
        points = [np.frombuffer(key) for key in self._accurate]
        return [point for point in points if abs(self._slide(point, seen_from)) < _SLIDES[-1]]

    def slopes(self, point: np.ndarray) -> _Sketch:
        """Derivatives along each axis, and last the second one along tau, for large-scale EE."""
        point = point.copy()
        point[TAU] = max(point[TAU], PRIOR_BOX[0, TAU] + _STEPS[TAU])
        shifts = [0 * _STEPS, *np.diag(_STEPS), -np.diag(_STEPS)[TAU]]
        sketches = [self.sketch(point + shift, for_slopes=True) for shift in shifts]
        # Rows of weights on the sketches: forward differences, but central ones for tau.
        weights = np.c_[-np.ones(len(AXES)), np.eye(len(AXES)), np.zeros(len(AXES))]
        curvature = (weights[TAU] + np.r_[-1, 0 * _STEPS, 1]) / _STEPS[TAU] ** 2
        weights[TAU, [0, 1 + TAU, -1]] = 0, 0.5, -0.5
        weights = np.vstack([weights / _STEPS[:, None], curvature])
        return _Sketch(
            np.tensordot(weights, [sketch.spectra for sketch in sketches], 1),
            weights @ [sketch.background for sketch in sketches],
        )


@dataclass(frozen=True)
class _Neighbourhood:
    """The data near one point, in the form that a :class:`Posterior` takes from an emulator."""

    likelihood: Likelihood
    domain: Domain
    point: np.ndarray
    centre: _Sketch
    slopes: _Sketch
    anchor: _Anchor
    added: np.ndarray | float

    def predict(
        self, points: np.ndarray, ln_k: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shifts = points - self.point
        terms = np.c_[shifts, shifts[:, TAU] ** 2 / 2]
        coded = self.centre.spectra + np.tensordot(terms, self.slopes.spectra, 1)
        background = self.centre.background + terms @ self.slopes.background
        spectra = np.array([self.anchor.correct(_Sketch(*pair)) for pair in zip(coded, background)])
        return observed(self.likelihood, spectra + self.added), self.hubble(points)

    def hubble(self, points: np.ndarray) -> np.ndarray:
        slopes = self.slopes.background[POINT, LN_H0]
        return np.exp(self.centre.background[LN_H0] + (points - self.point) @ slopes)


def _descend(
    likelihood: Likelihood,
    runs: Runs,
    anchor: _Anchor,
    values: np.ndarray,
    fixed: dict[str, float],
    reference: float,
) -> tuple[Peak, np.ndarray]:
    """Move from sketch to sketch, until the next move is too short to need a sketch of its own.

    Returns the peak, and the parameters of the last sketch.
    """
    reach, slopes_at = _REACH, anchor.point

    def around(values: np.ndarray) -> tuple[Posterior, float]:
        point = values[POINT]
        # A model that keeps its own amplitude and tilt may have them outside the priors.
        limits = np.where([name in fixed for name in AXES], [[-np.inf], [np.inf]], PRIOR_BOX)
        box = np.clip([point - reach, point + reach], *limits)
        domain = Domain.of(box, degree=1, lensed=runs.theory.lensed)
        local = _Neighbourhood(
            likelihood,
            domain,
            point,
            runs.sketch(point),
            runs.slopes(slopes_at),
            anchor,
            runs.added,
        )
        posterior = Posterior(likelihood, local, Modes.none())
        return posterior, float(posterior.chi2(values[None])[0])

    for _ in range(_MAX_MOVES):
        posterior, chi2 = around(values)
        peak = posterior.peak(fixed, start=values)
        promised = chi2 - peak.chi2
        # Weak data can promise little for a move that is too long for the slopes.
        is_short = (np.abs(peak.values - values)[POINT] < 5 * _STEPS).all()
        if promised < max(6 if is_short else 0.2, 0.03 * (peak.chi2 - reference)):
            return peak, values
        gained = chi2 - around(peak.values)[1]
        if gained > 0:
            values = peak.values
        if gained < promised / 3:
            reach = reach / 3
        is_poor = gained < 0.7 * promised or peak.chi2 - reference < 10
        if is_poor and (np.abs(values[POINT] - slopes_at) > 5 * _STEPS).any():
            slopes_at = values[POINT]
    raise CmbnbError(
        f"the refit has not settled, at a chi^2 that is still {chi2 - reference:.3g} above the "
        "power law's; this spectrum is too far from the data for that number to be refined"
    )


def _is_near(point: np.ndarray, peak: Peak, reference: float) -> bool:
    """Whether an anchor at ``point`` serves a fit that ends at ``peak``."""
    # The amplitude and tilt do not count, because a sketch has them right.
    moved = (peak.values[POINT] - point)[BACKGROUND]
    distance2 = moved @ np.linalg.lstsq(peak.covariance[BACKGROUND, BACKGROUND], moved)[0]
    # Another tau reshapes the polarisation on large scales, which matters unless chi^2 is vast.
    excess = peak.chi2 - reference
    return distance2 < max(25, excess) and (abs(moved[TAU]) < 0.025 or excess > 1000)


def refit(
    likelihood: Likelihood,
    runs: Runs,
    start: np.ndarray,
    *,
    reference: float,
    fixed: dict[str, float] | None = None,
) -> Peak:
    """The best fit within the priors of a :class:`Posterior`, with the ``fixed`` parameters held.

    The first anchor is at ``start``, a point of the six parameters. A chi^2
    far above ``reference`` is found to a few per cent of its excess, and one near it to about 0.1.
    """
    fixed = fixed or {}
    values = np.r_[[fixed.get(*pair) for pair in zip(AXES, start)], likelihood.nuisance_mean]
    first = runs.anchor(start, seen_from=start)
    peak, last = _descend(likelihood, runs, first, values, fixed, reference)
    end = peak.values[POINT]
    near = [point for point in runs.anchors_within_reach(end) if _is_near(point, peak, reference)]
    anchor = runs.anchor(near[0] if near else end, seen_from=end)
    if anchor is first:
        return peak
    return _descend(likelihood, runs, anchor, last if near else peak.values, fixed, reference)[0]
