"""An idealised experiment, and the exact likelihood of its TT, TE and EE spectra."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from cmbnb.cosmology import ARCMIN, MAX_ELL
from cmbnb.datasets.likelihood import Likelihood, select_multipoles
from cmbnb.datasets.wishart import wishart_chi2
from cmbnb.errors import CmbnbError
from cmbnb.formatting import Brief

# In uK^2, and far below any plan. A table in K^2, or of dT/T, falls under it.
_QUIETEST = 1e-12


@dataclass(frozen=True)
class Channel:
    """A frequency channel with a Gaussian beam and white noise.

    `noise_t` and `noise_p` are the temperature and polarisation noise in uK arcmin.
    ``noise_p=math.inf`` describes a channel that measures temperature only.
    """

    fwhm_arcmin: float
    noise_t: float
    noise_p: float

    def __post_init__(self) -> None:
        if not (0 <= self.fwhm_arcmin < math.inf and self.noise_t >= 0 and self.noise_p >= 0):
            raise CmbnbError(f"{self} needs a finite beam and noise levels of zero or more")

    def weights(self, ell: np.ndarray) -> np.ndarray:
        """Return 1 / N_l of T and of E, in uK^-2."""
        blur = ell * (ell + 1) * (self.fwhm_arcmin * ARCMIN) ** 2 / (8 * math.log(2))
        sigma = np.array([[self.noise_t], [self.noise_p]]) * ARCMIN
        return np.exp(-blur - 2 * np.log(sigma))


@dataclass(frozen=True, eq=False, repr=False)
class NoiseTable(Brief):
    """A channel that is given by its noise N_l in uK^2, with the beam divided out.

    `tt` and `ee` are a C_l, not a D_l, at the multipoles `ell`. They are interpolated in the
    logarithm, and nothing is measured beyond the table's ends, or where it is infinite.
    """

    ell: ArrayLike
    tt: ArrayLike
    ee: ArrayLike = math.inf

    def __post_init__(self) -> None:
        try:
            ell, *noise = np.array(np.broadcast_arrays(self.ell, self.tt, self.ee), dtype=float)
        except TypeError, ValueError:
            raise CmbnbError("ell, tt and ee must be lists of numbers, of one length") from None
        if ell.ndim != 1 or len(ell) < 2 or not (np.diff(ell, prepend=-1) > 0).all():
            raise CmbnbError("ell must list two or more increasing multipoles")
        # Tables from l = 0 often have zeros for the monopole and the dipole.
        used = np.array(noise)[:, ell >= 2]
        if not (used > 0).all():
            raise CmbnbError("N_l must be positive; give infinity where nothing is measured")
        if not _QUIETEST < used.min(initial=np.inf) < math.inf:
            raise CmbnbError(f"the least N_l is {used.min(initial=np.inf):g}; give it in uK^2")

    def weights(self, ell: np.ndarray) -> np.ndarray:
        """Return 1 / N_l of T and of E, in uK^-2."""
        table = np.array(np.broadcast_arrays(self.ell, self.tt, self.ee), dtype=float)
        known, *noise = table[:, table[0] >= 2]
        logs = np.minimum(np.log(noise), 1e9)
        return np.exp([-np.interp(ell, known, row, 1e9, 1e9) for row in logs])


@dataclass(frozen=True)
class Experiment:
    """Channels that observe a fraction `fsky` of the sky, from multipole `lmin` to `lmax`.

    Each is a :class:`Channel` or a :class:`NoiseTable`. This module has two ready-made experiments,
    ``SIMONS_OBSERVATORY`` and ``LITEBIRD``.
    """

    channels: Sequence[Channel | NoiseTable]
    fsky: float = 1.0
    lmin: int = 2
    lmax: int = 2000

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        if not 0 < self.fsky <= 1:
            raise CmbnbError(f"fsky = {self.fsky} is not a fraction; give one in (0, 1]")
        if not 2 <= self.lmin <= self.lmax:
            raise CmbnbError(f"need 2 <= lmin <= lmax, not lmin = {self.lmin}, lmax = {self.lmax}")
        if self.lmax > MAX_ELL:
            raise CmbnbError(f"lmax = {self.lmax} is above the limit of {MAX_ELL}")
        if not np.isfinite(self.noise()[::2, self.lmin :]).any():
            raise CmbnbError("an experiment needs at least one channel with finite noise")

    def noise(self) -> np.ndarray:
        r"""Return the noise as D_l in uK^2, of shape (3, lmax + 1): TT, TE (zero) and EE.

        .. math:: N_\ell^{-1} = \sum_{\rm channels} \sigma^{-2}
                  e^{-\ell(\ell + 1) \theta^2 / 8 \ln 2}
        """
        ell = np.arange(1, self.lmax + 1)
        weight = np.zeros((2, self.lmax))
        noise = np.zeros((3, self.lmax + 1))
        with np.errstate(divide="ignore", over="ignore"):
            for channel in self.channels:
                weight += channel.weights(ell)
            noise[::2, 1:] = ell * (ell + 1) / (2 * np.pi) / weight
        return noise


def _leach(variance: float, fwhm_arcmin: float) -> Experiment:
    """Leach's eq 6, from the temperature noise variance in (uK rad)^2."""
    noise_t = math.sqrt(variance) / ARCMIN
    return Experiment([Channel(fwhm_arcmin, noise_t, math.sqrt(2) * noise_t)])


LEACH_PLANCK = _leach(3e-4, 7.0)
LEACH_WMAP = _leach(8.4e-3, 13.0)

# The baseline of the large telescope at 93 and 145 GHz (arXiv:1808.07445).
SIMONS_OBSERVATORY = Experiment(
    [Channel(fwhm, noise, 2**0.5 * noise) for fwhm, noise in ((2.2, 8.0), (1.4, 10.0))],
    fsky=0.4,
    lmin=30,
    lmax=3000,
)
# All channels together: 2.2 uK arcmin in polarisation, at half a degree (arXiv:2202.02773).
LITEBIRD = Experiment([Channel(30, 2.2 / 2**0.5, 2.2)], fsky=0.7, lmax=1350)


def patches(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Return separate parts of the sky that together stand for several experiments.

    A smaller survey is taken to lie inside each larger one, so that no sky counts twice. Where
    several look, their noise combines.
    """

    def as_channel(experiment: Experiment) -> NoiseTable:
        ell = np.arange(experiment.lmin, experiment.lmax + 1)
        noise = 2 * np.pi * experiment.noise()[::2, ell] / (ell * (ell + 1))
        return NoiseTable(ell, *np.maximum(noise, 2 * _QUIETEST))

    parts = []
    for inner, outer in pairwise([0, *sorted({each.fsky for each in experiments})]):
        looking = [each for each in experiments if each.fsky >= outer]
        lmin, lmax = min(each.lmin for each in looking), max(each.lmax for each in looking)
        parts.append(Experiment([as_channel(each) for each in looking], outer - inner, lmin, lmax))
    return parts


class FullSky(Likelihood):
    r"""The exact likelihood of a sky whose measured spectra are `true_spectra` plus the noise.

    With :math:`\hat C_\ell` and :math:`C_\ell` the 2 by 2 covariances of T and E, noise
    included, of the sky and of the model,

    .. math:: \chi^2 = f_{\rm sky} \sum_\ell (2\ell + 1) \left[{\rm tr}(\hat C_\ell C_\ell^{-1})
              - \ln\det(\hat C_\ell C_\ell^{-1}) - 2\right],

    which is zero at the truth. The model vector is TT, TE and EE at l = lmin..lmax, joined.

    Parameters
    ----------
    experiment
        The noise, sky fraction and multipoles.
    true_spectra
        D_l in uK^2, of shape (3, at least lmax + 1), without noise.
    lensed
        Whether models of this sky are to be lensed.
    name
        A name for messages and outputs.
    """

    def __init__(
        self,
        experiment: Experiment,
        true_spectra: np.ndarray,
        *,
        lensed: bool = False,
        name: str = "full-sky",
    ) -> None:
        ell = range(experiment.lmin, experiment.lmax + 1)
        super().__init__(name, select_multipoles([ell] * 3, experiment.lmax), lensed=lensed)
        self.experiment, self.true_spectra = experiment, np.array(true_spectra)
        self._noise = experiment.noise()[:, experiment.lmin :]
        self._modes = experiment.fsky * (2 * np.array(ell) + 1)
        truth = self.observe(true_spectra).reshape(3, -1)
        self._table = np.vstack([truth, *self._units(truth), self._modes])
        self._single_table = self._table.astype(np.float32)

    def _units(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the factors that scale T and E to unit variance, and their correlation.

        Infinite noise gives a factor of zero, so that channel drops out with no special case.
        """
        with np.errstate(all="ignore"):
            t, e = (spectra + self._noise)[::2] ** -0.5
            rho = spectra[1] * t * e
        if not (np.isfinite(spectra).all() and (np.abs(rho) < 1).all()):
            raise CmbnbError("spectra must be finite, with TT > 0, EE > 0 and TE^2 < TT EE")
        return np.array([t * t, t * e, e * e]), rho

    def chi2(self, vectors: np.ndarray) -> np.ndarray:
        if vectors.shape[-1] != self.windows.shape[0]:
            raise CmbnbError(f"{self.name} needs model vectors of length {self.windows.shape[0]}")
        models = np.ascontiguousarray(vectors).reshape(-1, vectors.shape[-1])
        rounded = self._single_table if models.dtype == np.float32 else self._table
        return wishart_chi2(models, self._table, rounded).reshape(vectors.shape[:-1])

    def whiten(self, deltas: np.ndarray, at: np.ndarray) -> np.ndarray:
        # With C = L L^T, chi^2 is half the modes times the squared entries of L^-1 dC L^-T.
        units, rho = self._units(np.reshape(at, (3, -1)))
        white = np.reshape(deltas, (*deltas.shape[:-1], 3, -1)) * (units * np.sqrt(self._modes / 2))
        t, x, e = np.moveaxis(white, -2, 0)
        e -= rho * (2 * x - rho * t)
        e /= 1 - rho**2
        x -= rho * t
        x *= np.sqrt(2 / (1 - rho**2))
        return white.reshape(deltas.shape)

    def residual(self, at: np.ndarray) -> np.ndarray:
        return self.whiten(self._table[:3].ravel() - at, at)
