"""The likelihood of a band power and alpha_3, and the posterior on a grid.

A `method` is one of:

``"exact"`` (the default)
    An oscillator signal plus Gaussian noise in each mode. The prior is flat in alpha_3 and in the
    signal's variance a (1 + 6 alpha_3^2), the power that a Gaussian analysis would measure.
``"exact-flat-a"``
    The same likelihood with a prior flat in a, the variance of the ground state alone.
``"eq22"``
    Rocha et al.'s eq 22, which gives the oscillator's shape to signal and noise together, with
    a prior flat in a. Its alpha_3 is not the signal's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from cmbnb.errors import CmbnbError
from cmbnb.formatting import Brief
from cmbnb.gaussianity._product import multiply
from cmbnb.gaussianity.eigenmodes import Eigenmodes
from cmbnb.gaussianity.intervals import Estimate, summarise
from cmbnb.progress import progress

Method = Literal["exact", "exact-flat-a", "eq22"]

MAX_POWER = 30.0
"""The prior's upper limit, in units of the fiducial band power."""

_KNEE = 0.1
# Modes with a smaller a lambda are held at the fiducial power, which moves results by under 1e-4.
_FAINT = 1e-4
_MAX_POWERS, _MAX_ALPHAS = 1024, 2101


@dataclass(frozen=True)
class Grid:
    """Midpoints of `powers` cells in band power and `alphas` cells in alpha_3 within +-`limit`.

    The cells in power are even below a tenth of the fiducial power, and logarithmic above it.
    """

    powers: int = 32
    alphas: int = 129
    limit: float = 1.0

    def __post_init__(self) -> None:
        if self.powers < 4 or self.alphas < 5 or self.alphas % 2 == 0 or not 0 < self.limit <= 1:
            raise CmbnbError(
                "a grid needs 4+ powers, an odd number (5+) of alphas and 0 < limit <= 1"
            )
        if self.powers > _MAX_POWERS or self.alphas > _MAX_ALPHAS:
            raise CmbnbError(
                f"a grid has at most {_MAX_POWERS} powers and {_MAX_ALPHAS} alphas; "
                "lower its limit to resolve a narrow posterior"
            )

    @property
    def alpha(self) -> np.ndarray:
        """The values of alpha_3. The middle one is zero."""
        return (np.arange(self.alphas) - self.alphas // 2) * (2 * self.limit / self.alphas)

    @property
    def log_step(self) -> float:
        """The step in ln(power), well above a tenth of the fiducial power."""
        return float(np.arcsinh(MAX_POWER / _KNEE) / self.powers)

    @property
    def power(self) -> np.ndarray:
        """The values of a, in units of the fiducial band power."""
        return _KNEE * np.sinh(self.log_step * (np.arange(self.powers) + 0.5))

    def prior(self, method: Method) -> np.ndarray:
        """Return the prior probability of each cell in power, for each alpha_3."""
        widening = 1 + 6 * self.alpha**2 if method == "exact" else np.ones(self.alphas)
        edges = _KNEE * np.sinh(self.log_step * np.arange(self.powers + 1))
        return np.diff(np.minimum(np.outer(edges, widening) / MAX_POWER, 1), axis=0)

    def doubled(self) -> Grid:
        """Return the grid with twice the resolution in both directions."""
        return replace(self, powers=2 * self.powers, alphas=2 * self.alphas + 1)


@dataclass(frozen=True, eq=False, repr=False)
class BandPosteriors(Brief):
    """One data set's result. `likelihood` is (bands, powers, alphas), on any scale in each band."""

    grid: Grid
    method: Method
    likelihood: np.ndarray

    @property
    def mass(self) -> np.ndarray:
        """Each band's posterior probability in each cell of the grid."""
        mass = self.likelihood * self.grid.prior(self.method)
        return mass / mass.sum(axis=(1, 2), keepdims=True)

    @property
    def marginals(self) -> np.ndarray:
        """Each band's posterior probability in each cell of alpha_3."""
        return self.mass.sum(axis=1)

    @property
    def estimate(self) -> Estimate:
        """The estimate of one alpha_3 from all bands together."""
        return summarise(self.grid.alpha, joint(self.marginals))

    @property
    def band_estimates(self) -> Estimate:
        """The estimates of alpha_3 from each band alone."""
        return summarise(self.grid.alpha, self.marginals)


@progress("Fitting the bands")
def fit_bands(
    modes: Sequence[Eigenmodes],
    data: ArrayLike,
    *,
    method: Method = "exact",
    grid: Grid | None = None,
) -> BandPosteriors:
    """Return the posterior of band power and alpha_3 in each band, for one data set.

    Parameters
    ----------
    modes
        Each band's eigenmodes, from `eigenmodes.decompose`.
    data
        Real numbers of shape (blocks, n), such as binned visibilities.
    method
        ``"exact"`` is an oscillator signal plus Gaussian noise, with a prior flat in the signal's
        variance. ``"exact-flat-a"`` makes it flat in a. ``"eq22"`` is Rocha et al.'s likelihood,
        whose alpha_3 is not the signal's.
    grid
        By default the grid is doubled until the posteriors of alpha_3, in each band and joint,
        change by less than 0.2% of their probability.

    Returns
    -------
    :class:`~cmbnb.gaussianity.likelihood.BandPosteriors`
    """
    if np.ndim(data) != 2:
        raise CmbnbError("fit_bands takes one data set, of shape (blocks, n)")
    if grid is not None:
        bands = [_integrate(band, band.project(data)[None], method, grid)[0] for band in modes]
        return BandPosteriors(grid, method, np.array(bands))

    fine = fit_bands(modes, data, method=method, grid=Grid())
    by_power = fine.likelihood.sum(axis=2)
    if (beyond := by_power[:, -1] > 20 * by_power[:, -2]).any():
        raise CmbnbError(
            f"band {beyond.argmax() + 1} holds over {MAX_POWER:.0f} times its fiducial power; "
            "check the data's unit, or use a spectrum nearer the truth"
        )
    while 2 * fine.grid.alphas < _MAX_ALPHAS:
        coarse, fine = fine, fit_bands(modes, data, method=method, grid=fine.grid.doubled())
        if _change(coarse, fine) < 0.002:
            return fine
    raise CmbnbError("the posterior is too narrow to resolve; pass a Grid with a limit below 1")


def marginals(
    modes: Sequence[Eigenmodes], amplitudes: Sequence[np.ndarray], *, method: Method, grid: Grid
) -> np.ndarray:
    """Return many skies' posteriors of alpha_3, of shape (skies, bands, alphas), on any scale.

    `amplitudes` holds each band's xi, of shape (skies, modes).
    """
    prior = grid.prior(method)
    pairs = zip(modes, amplitudes, strict=True)
    return np.hstack([_integrate(band, xi, method, grid, prior) for band, xi in pairs])


def joint(curves: np.ndarray) -> np.ndarray:
    """Multiply curves of shape (..., bands, alphas) over the bands (eq 5), with a peak of 1."""
    product = np.ones_like(curves[..., 0, :])
    for curve in np.moveaxis(curves, -2, 0):
        product *= curve
        product /= product.max(axis=-1, keepdims=True)
    return product


def _integrate(
    modes: Eigenmodes, xi: np.ndarray, method: Method, grid: Grid, prior: np.ndarray | None = None
) -> np.ndarray:
    """Return L as (skies, powers, alphas), or its sum over `prior` as (skies, 1, alphas)."""
    if method not in get_args(Method):
        raise CmbnbError(f"there is no method {method!r}; choose from {get_args(Method)}")
    exact, snr = method != "eq22", modes.signal_to_noise
    felt, faint = np.flatnonzero(snr > _FAINT), np.flatnonzero(snr <= _FAINT)
    result = _product(xi, felt, np.outer(snr[felt], grid.power), exact, grid.alpha, prior)
    if faint.size:
        result *= _product(xi, faint, snr[faint, None], exact, grid.alpha, None)
    if not (np.isfinite(result).all() and result.any(axis=(1, 2)).all()):
        raise CmbnbError(
            "the data are not finite, or far too large for the model; check their unit"
        )
    return result


def _product(
    xi: np.ndarray,
    chosen: np.ndarray,
    snr: np.ndarray,
    exact: bool,
    alpha: np.ndarray,
    prior: np.ndarray | None,
) -> np.ndarray:
    """Lay out the arrays for `multiply`. `snr` is a lambda, of shape (chosen modes, powers)."""
    rows, half, padding = snr.shape[1], len(alpha) // 2, -len(chosen) % 8
    snr = np.vstack([snr, np.zeros((padding, rows))])
    inverse_sd, rho = 1 / np.sqrt(1 + snr), np.sqrt(snr / (1 + snr))
    weights: np.ndarray = np.ones((rows, len(alpha))) if prior is None else prior
    if not exact:
        # A padding mode has the factor 1 in the exact likelihood, but 1 - alpha^2 in eq 22.
        weights = weights / (1 - alpha**2) ** padding
    out = np.zeros((len(xi), rows if prior is None else 1, len(alpha)))
    log_norm, positive = np.log(inverse_sd).sum(axis=0), alpha[half + 1 :]
    order = np.r_[half + 1 : len(alpha), half - 1 : -1 : -1, half]
    xi, weights = np.ascontiguousarray(xi, float), weights.take(order, axis=1)
    multiply(xi, chosen, inverse_sd, rho, log_norm, exact, positive, weights, out)
    return out.take(np.argsort(order), axis=-1)


def _change(coarse: BandPosteriors, fine: BandPosteriors) -> float:
    """Return the most probability that any posterior of alpha_3 moves between two grids."""
    old, new = (np.vstack([p.marginals, joint(p.marginals)]) for p in (coarse, fine))
    old = CubicSpline(coarse.grid.alpha, old, axis=1)(fine.grid.alpha)
    old, new = (curves / curves.sum(axis=1, keepdims=True) for curves in (old, new))
    return float(np.abs(old - new).sum(axis=1).max() / 2)
