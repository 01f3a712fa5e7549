"""Sample a posterior whose amplitudes wind to and fro as the cosmology changes.

The modes are fixed in k, so they slide along the multipoles with the distance to last scattering.
If weak data let them slide by a good part of a wiggle, the amplitudes that fit best swing with
that distance, and the posterior is a thin snake. The chain then runs on the amplitudes' offsets
from the snake's spine, in units of its thickness. With its Jacobian that change of variables is
exact, so a poor fit to the spine costs only time.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline

from cmbnb.primordial import grids
from cmbnb.primordial.contraction import Contraction
from cmbnb.primordial.posterior import Peak, Posterior
from cmbnb.proposals import Mixture, fit_mixture
from cmbnb.sampling import Chain, LogProbability, run_chain

# In radians of the fastest mode's wiggle, for one standard deviation of the distance.
_HARMLESS_SLIDE = 1.3
# The spine is fitted where ever cooler posteriors go. The first has no modes, and must be hot
# enough to pass through every lobe that they could open. The last is repeated while it
# reaches further, by half a radian of the fastest mode.
_POWERS = (0.05, 0.15, *[0.4] * 6)
_SPINE_POINTS, _END_POINTS = 1200, 150


def _frequency(posterior: Posterior) -> float:
    """The root mean square frequency in ln k of the fastest mode."""
    modes = posterior.modes
    slopes, widths = np.gradient(modes.values, np.log(modes.k), axis=1), grids.widths(modes.k)
    return float(np.sqrt(slopes**2 @ widths / (modes.values**2 @ widths)).max(initial=0))


def _ln_distance(posterior: Posterior, values: np.ndarray) -> np.ndarray:
    assert isinstance(posterior.contraction, Contraction)
    return posterior.contraction.ln_distance(posterior.split(values.clip(*posterior.limits))[0])


def _slide(posterior: Posterior, peak: Peak, others: np.ndarray) -> float:
    """The standard deviation of the ln of the distance, in the Gaussian of this peak."""
    steps = np.zeros((others.sum() + 1, len(others)))
    steps[1:, others] = 0.1 * np.linalg.cholesky(peak.covariance[np.ix_(others, others)]).T
    here, *moved = _ln_distance(posterior, peak.values + steps)
    return float(np.linalg.norm(moved - here)) / 0.1


@np.errstate(invalid="ignore")  # An impossible model gives NaN, and is dropped later.
def _cross_section(posterior: Posterior, values: np.ndarray) -> np.ndarray:
    """The amplitudes' best values at this point, then the root of their covariance, flattened.

    They act linearly, so one step of least squares finds them. The root's diagonal is
    given by its logarithms.
    """
    likelihood, count, step = posterior.likelihood, len(posterior.modes), 0.01
    stencil = np.tile(values, (count + 1, 1))
    stencil[1:, posterior.amplitudes] += step * np.eye(count)
    vectors = posterior.vectors(stencil).astype(float)
    plain, *moved = likelihood.calibrate(vectors, stencil[:, posterior.nuisance])
    slopes = likelihood.whiten((moved - plain) / step, plain)
    up, down = (posterior.chi2(stencil[1:], v) for v in (vectors[1:], 2 * vectors[0] - vectors[1:]))
    # A flat prior acts like a Gaussian of its own width, which tames unconstrained modes.
    covariance = np.linalg.inv(slopes @ slopes.T + 12 * np.eye(count))
    root = np.linalg.cholesky(covariance)
    np.fill_diagonal(root, np.log(root.diagonal()))
    start = values[posterior.amplitudes]
    return np.r_[start + covariance @ ((down - up) / (4 * step) - 12 * start), root.ravel()]


@dataclass(frozen=True)
class _Snake:
    """The :func:`_cross_section` anywhere, fitted as linear in the ``others``.

    Its slopes are a ``spline`` in the ln of the distance.
    """

    posterior: Posterior
    others: np.ndarray
    centre: np.ndarray
    whitener: np.ndarray
    typical: np.ndarray
    spline: BSpline

    def linear_terms(self, values: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(values)), (values[:, self.others] - self.centre) @ self.whitener]

    def at_distance(self, values: np.ndarray) -> np.ndarray:
        return self.spline(_ln_distance(self.posterior, values).clip(*self.spline.t[[0, -1]]))

    def bent(self, straight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points with amplitudes in place of their offsets, and the ln of the Jacobian."""
        amplitudes, count = self.posterior.amplitudes, len(self.posterior.modes)
        changes = self.linear_terms(straight)[:, None] @ self.at_distance(straight)
        spine, root = np.split(self.typical + changes[:, 0], [count], axis=1)
        ln_diagonal = root[:, :: count + 1].copy()
        root[:, :: count + 1] = np.exp(ln_diagonal)
        values, offsets = straight.copy(), straight[:, amplitudes, None]
        values[:, amplitudes] = spine + (root.reshape(-1, count, count) @ offsets)[:, :, 0]
        return values, ln_diagonal.sum(axis=1)

    def __call__(self, straight: np.ndarray, *, any_sign: bool = False) -> np.ndarray:
        values, ln_jacobian = self.bent(straight)
        return self.posterior(values, any_sign=any_sign) + ln_jacobian

    def along(self, straight: np.ndarray) -> np.ndarray:
        """The same for exploring: P(k) may be negative on the spine, and yet positive beside it."""
        return self(straight, any_sign=True)


def _with_zero_amplitudes(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    whole = np.zeros((len(values), len(others)))
    whole[:, others] = values
    return whole


def _draw_others(
    log_probability: LogProbability, power: float, plain: Peak, others: np.ndarray, seed: int
) -> np.ndarray:
    """Samples of the other parameters, from this ``power`` of a density at zero amplitudes."""
    return run_chain(
        lambda values: power * log_probability(_with_zero_amplitudes(values, others)),
        plain.values[others],
        plain.covariance[np.ix_(others, others)] / power,
        seed=seed,
    ).flat


def _sections_at(posterior: Posterior, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the points whose :func:`_cross_section` exists, moved onto it, and the sections."""
    sections = np.array([_cross_section(posterior, point) for point in points])
    exists = np.isfinite(sections).all(axis=1)
    points, sections = points[exists], sections[exists]
    points[:, posterior.amplitudes] = sections[:, : len(posterior.modes)]
    return points, sections


def _fit_snake(
    posterior: Posterior, points: np.ndarray, sections: np.ndarray, others: np.ndarray
) -> _Snake:
    distances, rest = _ln_distance(posterior, points), points[:, others]
    pieces = int(np.clip(np.ptp(distances) * _frequency(posterior), 4, 50))
    knots = np.pad(np.linspace(distances.min(), distances.max(), pieces + 1), 3, "edge")
    whitener = np.linalg.cholesky(np.linalg.inv(np.cov(rest.T)))
    basis = BSpline(knots, np.eye(pieces + 3), 3)
    snake = _Snake(posterior, others, rest.mean(axis=0), whitener, np.median(sections, 0), basis)

    terms = snake.at_distance(points)[:, :, None] * snake.linear_terms(points)[:, None]
    design, chi2 = terms.reshape(len(points), -1), posterior.chi2(points)
    # Points that fit badly count only where there are no better ones.
    weighted = design.T / (1 + ((chi2 - chi2.min()) / 30) ** 2)
    # The ridge keeps the ends of the spline tame, where there are few points.
    normal = weighted @ design + 1e-4 * np.eye(design.shape[1])
    weights = np.linalg.solve(normal, weighted @ (sections - snake.typical))
    return replace(snake, spline=BSpline(knots, weights.reshape(*terms.shape[1:], -1), 3))


def _trace_snake(
    posterior: Posterior, plain: Peak, others: np.ndarray, seed: int
) -> tuple[_Snake, np.ndarray]:
    """A snake that reaches well beyond the posterior, and the last hot points along it."""
    rng, found, widest = np.random.default_rng(seed), [], np.full(2, -np.inf)
    snake: _Snake | None = None
    for power in _POWERS:
        drawn = _draw_others(snake.along if snake else posterior, power, plain, others, seed)
        hot = _with_zero_amplitudes(rng.choice(drawn, _SPINE_POINTS), others)
        hot = snake.bent(hot)[0] if snake else hot
        distances = _ln_distance(posterior, hot)
        reach = np.quantile(distances, [0.005, 0.995]) * [-1, 1] * _frequency(posterior)
        if power == _POWERS[-1] and (reach < widest + 0.5).all():
            break
        widest = np.maximum(widest, reach)
        # A chain stops where the fit ends, so the fit is carried a little past its last points.
        ends = hot[np.argsort(distances)[np.r_[:_END_POINTS, -_END_POINTS:0]]]
        beyond = ends + rng.uniform(0, 0.3, (len(ends), 1)) * (ends - plain.values)
        beyond, _ = _sections_at(posterior, beyond.clip(*posterior.limits))
        found.append(_sections_at(posterior, np.vstack([hot, beyond])))
        points, sections = map(np.vstack, zip(*found))
        snake = _fit_snake(posterior, points, sections, others)
    assert snake
    return snake, hot


def _proposal(snake: _Snake, hot: np.ndarray, plain: Peak, seed: int) -> Mixture:
    """The other parameters as they lie along the spine, with unit Gaussians for the offsets.

    Half the parts follow the ``hot`` points, since a thin tail would leave walkers stuck in it.
    """
    others, rng = snake.others, np.random.default_rng(seed)
    along = _draw_others(snake.along, 0.8, plain, others, seed)
    halves = [fit_mixture(samples, rng) for samples in (along, hot[:, others])]
    means = np.vstack([half.means for half in halves])
    own = np.vstack([half.covariances for half in halves])
    covariances = np.tile(np.eye(len(others)), (len(means), 1, 1))
    covariances[:, np.outer(others, others)] = own.reshape(len(means), -1)
    return Mixture(_with_zero_amplitudes(means, others), covariances)


def chain(posterior: Posterior, peak: Peak, seed: int) -> Chain:
    """As :meth:`Posterior.chain`, but straightened if it needs to be."""
    if not len(posterior.modes):
        return posterior.chain(peak, seed)
    others = np.ones(len(peak.values), dtype=bool)
    others[posterior.amplitudes] = False
    # At the peak itself the fitted wiggles pin the distance, and hide how far it can go.
    plain = posterior.baseline_peak(peak.values)
    if _slide(posterior, plain, others) * _frequency(posterior) < _HARMLESS_SLIDE:
        return posterior.chain(peak, seed)

    snake, hot = _trace_snake(posterior, plain, others, seed)
    found = run_chain(
        snake,
        plain.values,
        plain.covariance + np.diag(~others),
        seed=seed,
        proposal=_proposal(snake, hot, plain, seed),
        recorded=lambda straight: np.c_[snake.bent(straight)[0], posterior.hubble(straight)],
    )
    # The Jacobian depends on the other parameters alone.
    ln_jacobian = [snake.bent(step[:, : len(others)])[1] for step in found.samples]
    return replace(found, log_probability=found.log_probability - ln_jacobian)
