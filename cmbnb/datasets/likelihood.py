"""What every likelihood offers, and the likelihoods of band powers and of combinations.

Spectra are D_l in uK^2, of shape (3, lmax + 1): TT, TE and EE from l = 0. A likelihood takes
them in three steps, so that an emulator can replace the first::

    chi2(calibrate(observe(spectra), nuisance))
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from cmbnb.errors import CmbnbError

SPECTRA = ("TT", "TE", "EE")


@dataclass(frozen=True, eq=False)
class Nuisance:
    """A calibration or beam parameter x with a Gaussian prior of the given mean and sd.

    It multiplies the model of each band by ``(1 + slope * (x - mean)) ** exponent``. `slope` and
    `exponent` are numbers, or hold one value for each band. A 1% error in a map's gain is
    ``Nuisance("gain", mean=1, sd=0.01, exponent=-2)``.
    """

    name: str
    mean: float = 0.0
    sd: float = 1.0
    slope: ArrayLike = 1.0
    exponent: ArrayLike = 1.0


def select_multipoles(ranges: Sequence[range], lmax: int) -> sparse.csr_array:
    """Return the windows that pick the given multipoles of TT, TE and EE, in that order."""
    columns = np.concatenate([row * (lmax + 1) + np.array(ell) for row, ell in enumerate(ranges)])
    return sparse.eye_array(3 * (lmax + 1), format="csr")[columns]


def _resize(windows: sparse.csr_array, lmax: int) -> sparse.csr_array:
    """Re-index windows for spectra that end at `lmax`, which must cover their support."""
    row, ell = np.divmod(windows.indices, windows.shape[1] // 3)
    entries = (windows.data, row * (lmax + 1) + ell, windows.indptr)
    return sparse.csr_array(entries, shape=(windows.shape[0], 3 * (lmax + 1)))


def infinite_if_undefined(chi2: np.ndarray) -> np.ndarray:
    """Return chi^2 with infinity for NaN, so that a sampler rejects an impossible model."""
    return np.where(np.isfinite(chi2), chi2, np.inf)


class Likelihood(ABC):
    """The likelihood of a data set, as a function of a model vector of length n.

    Attributes
    ----------
    name : str
        The data set's name; for a combination, the names with commas.
    lmax : int
        The last multipole that the windows reach.
    lensed : bool
        Whether the data are to be compared with lensed spectra.
    windows : scipy.sparse.csr_array
        Shape (n, 3 (lmax + 1)); takes flattened spectra to the model vector.
    nuisance_names : tuple of str
        The j calibration and beam parameters.
    nuisance_mean, nuisance_covariance : numpy.ndarray
        Their Gaussian prior, of shapes (j,) and (j, j).
    tau_prior : tuple of float or None
        Mean and standard deviation of the prior on the optical depth that goes with the data.
    """

    def __init__(
        self,
        name: str,
        windows: sparse.csr_array,
        *,
        lensed: bool,
        nuisance: Sequence[Nuisance] = (),
        nuisance_correlation: ArrayLike | None = None,
        tau_prior: tuple[float, float] | None = None,
    ) -> None:
        self.name, self.windows, self.lensed, self.tau_prior = name, windows, lensed, tau_prior
        self.lmax: int = windows.shape[1] // 3 - 1
        size = windows.shape[0]
        self._nuisance = [
            replace(p, slope=np.full(size, p.slope), exponent=np.full(size, p.exponent))
            for p in nuisance
        ]
        self.nuisance_names = tuple(p.name for p in nuisance)
        self.nuisance_mean = np.array([p.mean for p in nuisance], dtype=float)
        sd = np.array([p.sd for p in nuisance], dtype=float)
        self._correlation = np.eye(sd.size)
        if nuisance_correlation is not None:
            self._correlation[:] = nuisance_correlation
        self.nuisance_covariance = self._correlation * np.outer(sd, sd)

    def __repr__(self) -> str:
        extent = f"{self.windows.shape[0]} numbers to l = {self.lmax}"
        lensing = "lensed" if self.lensed else "unlensed"
        return f"{type(self).__name__}({self.name!r}, {extent}, {lensing})"

    def observe(self, spectra: np.ndarray) -> np.ndarray:
        """Take spectra of shape (..., 3, at least lmax + 1) to model vectors (..., n)."""
        spectra = np.asarray(spectra)
        if spectra.ndim < 2 or spectra.shape[-2] != 3 or spectra.shape[-1] <= self.lmax:
            raise CmbnbError(
                f"{self.name} needs TT, TE and EE from l = 0 to {self.lmax}, of shape "
                f"(..., 3, {self.lmax + 1}), not {spectra.shape}"
            )
        flat = spectra[..., : self.lmax + 1].reshape(-1, self.windows.shape[1])
        return np.ascontiguousarray((self.windows @ flat.T).T).reshape(*spectra.shape[:-2], -1)

    @cached_property
    def _gain_groups(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Slopes and exponents (j, groups) of the bands that share a gain, and each one's group."""
        table = np.array([p.slope for p in self._nuisance] + [p.exponent for p in self._nuisance])
        distinct, group = np.unique(table, axis=1, return_inverse=True)
        slopes, exponents = np.split(distinct, 2)
        return slopes, exponents, group

    def calibrate(self, vectors: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        """Apply calibration and beam parameters (b, j) to model vectors (b, n)."""
        if not self._nuisance:
            return vectors
        slopes, exponents, group = self._gain_groups
        offsets = (np.asarray(nuisance) - self.nuisance_mean)[..., None]
        with np.errstate(all="ignore"):
            gains = ((1 + slopes * offsets) ** exponents).prod(axis=-2)
            return vectors * gains.take(group, axis=-1)

    @cached_property
    def nuisance_precision(self) -> np.ndarray:
        """The inverse of `nuisance_covariance`."""
        return np.linalg.inv(self.nuisance_covariance)

    def chi2_with_priors(
        self, vectors: np.ndarray, nuisance: np.ndarray, tau: np.ndarray
    ) -> np.ndarray:
        """Return chi^2 (b,) of vectors before calibration, plus that of the Gaussian priors."""
        chi2 = self.chi2(self.calibrate(vectors, nuisance))
        if self._nuisance:
            pulls = nuisance - self.nuisance_mean
            chi2 += np.vecdot(pulls @ self.nuisance_precision, pulls)
        return (
            chi2 + ((tau - self.tau_prior[0]) / self.tau_prior[1]) ** 2 if self.tau_prior else chi2
        )

    @abstractmethod
    def chi2(self, vectors: np.ndarray) -> np.ndarray:
        """Return -2 ln L (b,) of calibrated vectors (b, n), without priors; inf if impossible."""

    @abstractmethod
    def whiten(self, deltas: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Map changes (..., n) of the model vector `at` (n,) to units of the data's errors.

        The map is linear, and the squared norm of its result (..., m) is the chi^2 of a small
        change. So dot products of whitened derivatives are the Fisher matrix.
        """

    def residual(self, at: np.ndarray) -> np.ndarray:
        """Return the data minus the model vector `at` (n,), in the units of `whiten`.

        A small change to the model lowers chi^2 by twice its whitened dot product with this.
        """
        # Any likelihood can find it from its slopes. Those that know it say so, which is faster.
        steps = 1e-4 * np.diag(np.abs(at) + 1e-3 * np.abs(at).mean())
        slopes = (self.chi2(at - steps) - self.chi2(at + steps)) / 4
        return np.linalg.lstsq(self.whiten(steps, at), slopes)[0]


class BandPowers(Likelihood):
    r"""Band powers with a Gaussian or offset-lognormal likelihood.

    .. math:: \chi^2 = r^T C^{-1} r, \qquad r_b = B_b - d_b \quad \text{or} \quad
              r_b = (d_b + x_b) \ln \frac{B_b + x_b}{d_b + x_b}

    Parameters
    ----------
    name
        A name for messages and outputs.
    values
        The n measured band powers d, as D_l in uK^2.
    covariance
        Their covariance C, of shape (n, n), in uK^4.
    windows
        Shape (n, 3, lmax + 1). Band b's model B is the sum of ``windows[b] * spectra``, over
        the rows TT, TE, EE of D_l from l = 0. So each window sums to about 1.
    offsets
        The offsets x in uK^2, with NaN for a Gaussian band. By default all are Gaussian.
    lensed
        Whether to compare with lensed spectra, as real data need.
    nuisance
        Calibration and beam parameters.
    nuisance_correlation
        The correlation matrix of their priors, if they are not independent.
    tau_prior
        Mean and standard deviation of a prior on the optical depth. Data without large-scale
        polarisation need one.

    Attributes
    ----------
    values, errors, centres, labels : numpy.ndarray
        For plots: each band's power and standard deviation, its window's mean multipole, and
        the spectrum that it mostly measures (``"TT"``, ``"TE"`` or ``"EE"``).
    """

    def __init__(
        self,
        name: str,
        values: ArrayLike,
        covariance: ArrayLike,
        windows: ArrayLike,
        *,
        offsets: ArrayLike | None = None,
        lensed: bool = True,
        nuisance: Sequence[Nuisance] = (),
        nuisance_correlation: ArrayLike | None = None,
        tau_prior: tuple[float, float] | None = None,
    ) -> None:
        self.values = np.array(values, dtype=float)
        self.covariance = np.array(covariance, dtype=float)
        size = self.values.size
        self.offsets = np.full(size, np.nan) if offsets is None else np.array(offsets, dtype=float)
        weights = np.asarray(windows, dtype=float)
        self._validate(name, weights, nuisance, tau_prior)
        try:
            factor = linalg.cholesky(self.covariance, lower=True)
        except linalg.LinAlgError:
            raise CmbnbError(f"{name}: the covariance must be positive definite") from None
        self._whitener = linalg.solve_triangular(factor, np.eye(size), lower=True).T
        self._lognormal = np.flatnonzero(~np.isnan(self.offsets))
        self.errors = np.sqrt(np.diag(self.covariance))

        strongest = np.abs(weights).sum(axis=2).argmax(axis=1)
        main = np.abs(weights[np.arange(size), strongest])
        self.labels = np.array(SPECTRA)[strongest]
        self.centres = main @ np.arange(main.shape[1]) / main.sum(axis=1)
        lmax = int(np.flatnonzero(weights.any(axis=(0, 1)))[-1])
        super().__init__(
            name,
            _resize(sparse.csr_array(weights.reshape(size, -1)), lmax),
            lensed=lensed,
            nuisance=nuisance,
            nuisance_correlation=nuisance_correlation,
            tau_prior=tau_prior,
        )

    def _validate(
        self,
        name: str,
        windows: np.ndarray,
        nuisance: Sequence[Nuisance],
        tau_prior: tuple[float, float] | None,
    ) -> None:
        def require(condition: object, rule: str) -> None:
            if not condition:
                raise CmbnbError(f"{name}: {rule}")

        values, covariance, n = self.values, self.covariance, self.values.size
        require(values.ndim == 1 and n, "values must be a list of one or more band powers")
        require(covariance.shape == (n, n), f"the covariance must have shape ({n}, {n})")
        require(
            windows.ndim == 3 and windows.shape[:2] == (n, 3),
            f"windows must have shape ({n}, 3, lmax + 1), for TT, TE, EE, not {windows.shape}",
        )
        require(self.offsets.shape == (n,), f"give {n} offsets, with NaN for a Gaussian band")
        for what, array in ("values", values), ("covariance", covariance), ("windows", windows):
            require(np.isfinite(array).all(), f"remove NaN and infinity from the {what}")
        scale = np.sqrt(np.abs(np.outer(np.diag(covariance), np.diag(covariance))))
        require(
            (np.abs(covariance - covariance.T) <= 1e-4 * scale).all(),
            "the covariance must be symmetric; if only one triangle is filled, mirror it",
        )
        require(windows.any(axis=(1, 2)).all(), "every band needs a window that is not all zero")
        require(not windows[..., :2].any(), "windows start at l = 0; put zeros at l = 0 and 1")
        require(not (values + self.offsets <= 0).any(), "each value plus offset must be positive")
        require(len({p.name for p in nuisance}) == len(nuisance), "nuisance names must differ")
        for p in nuisance:
            require(p.sd > 0, f"the prior of {p.name} needs a positive sd")
            require(
                {np.shape(p.slope), np.shape(p.exponent)} <= {(), (n,)},
                f"the slope and exponent of {p.name} must be numbers or have {n} entries",
            )
        require(tau_prior is None or tau_prior[1] > 0, "tau_prior needs a positive sd")

    def select(self, bands: ArrayLike, *, lmax: int | None = None) -> BandPowers:
        """Keep the bands of a mask or list of indices, and cut their windows after `lmax`."""
        keep = np.arange(self.values.size)[np.asarray(bands)]
        windows = self.windows[keep].toarray().reshape(keep.size, 3, -1)
        return BandPowers(
            self.name,
            self.values[keep],
            self.covariance[np.ix_(keep, keep)],
            windows[..., : (lmax or self.lmax) + 1],
            offsets=self.offsets[keep],
            lensed=self.lensed,
            nuisance=[
                replace(p, slope=np.take(p.slope, keep), exponent=np.take(p.exponent, keep))
                for p in self._nuisance
            ],
            nuisance_correlation=self._correlation,
            tau_prior=self.tau_prior,
        )

    def residual(self, at: np.ndarray) -> np.ndarray:
        misses = self.values - at
        shifted = (self.values + self.offsets)[self._lognormal]
        misses[..., self._lognormal] = -shifted * np.log1p(-misses[..., self._lognormal] / shifted)
        return misses @ self._whitener

    def chi2(self, vectors: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            white = self.residual(vectors)
            return infinite_if_undefined(np.vecdot(white, white))

    def whiten(self, deltas: np.ndarray, at: np.ndarray) -> np.ndarray:
        slopes = np.nan_to_num((self.values + self.offsets) / (at + self.offsets), nan=1.0)
        return (deltas * slopes) @ self._whitener


class Combined(Likelihood):
    """Independent data sets, whose model vectors are joined in the order of `parts`.

    Parts share a nuisance parameter if they give it the same name. The prior on it, and on the
    optical depth, is that of the first part that has one.

    Attributes
    ----------
    parts : tuple of Likelihood
        The data sets.
    """

    def __init__(self, parts: Sequence[Likelihood]) -> None:
        self.parts = tuple(parts)
        ends = np.cumsum([0] + [part.windows.shape[0] for part in parts])
        self._slices = [slice(start, stop) for start, stop in pairwise(ends)]
        names = list(dict.fromkeys(name for part in parts for name in part.nuisance_names))
        slopes, exponents = np.zeros((2, len(names), ends[-1]))
        correlation, priors = np.eye(len(names)), {}
        for part, bands in reversed(list(zip(parts, self._slices))):
            rows = [names.index(name) for name in part.nuisance_names]
            correlation[np.ix_(rows, rows)] = part._correlation
            for row, p in zip(rows, part._nuisance):
                slopes[row, bands], exponents[row, bands], priors[row] = p.slope, p.exponent, p
        lmax = max(part.lmax for part in parts)
        super().__init__(
            ",".join(dict.fromkeys(part.name for part in parts)),
            sparse.vstack([_resize(part.windows, lmax) for part in parts], format="csr"),
            lensed=any(part.lensed for part in parts),
            nuisance=[
                replace(priors[row], slope=slopes[row], exponent=exponents[row])
                for row in range(len(names))
            ],
            nuisance_correlation=correlation,
            tau_prior=next((part.tau_prior for part in parts if part.tau_prior), None),
        )

    def split(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Cut model vectors (..., n) into one piece for each part."""
        return [vectors[..., bands] for bands in self._slices]

    def chi2(self, vectors: np.ndarray) -> np.ndarray:
        return np.sum([part.chi2(v) for part, v in zip(self.parts, self.split(vectors))], axis=0)

    def whiten(self, deltas: np.ndarray, at: np.ndarray) -> np.ndarray:
        pieces = zip(self.parts, self.split(deltas), self.split(at))
        return np.concatenate([part.whiten(delta, model) for part, delta, model in pieces], axis=-1)

    def residual(self, at: np.ndarray) -> np.ndarray:
        return np.concatenate([part.residual(v) for part, v in zip(self.parts, self.split(at))])
