"""What CAMB has to supply for a data set, and how its spectra become that set's data."""

from dataclasses import dataclass, replace

import numpy as np

from cmbnb import cosmology
from cmbnb.cosmology import Accuracy, Cosmology, Power, PowerLaw
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.primordial import kernels
from cmbnb.primordial.parameters import cosmology_at, power_at

type Fiducial = tuple[Cosmology, PowerLaw]
"""A model about which to expand."""


@dataclass(frozen=True)
class Theory:
    """Spectra to ``lmax``, ``lensed`` or not, about a fiducial ``cosmology`` and ``power``.

    Every other model of the theory has the neutrinos of the fiducial one.
    """

    lmax: int
    lensed: bool
    cosmology: Cosmology
    power: PowerLaw

    @classmethod
    def covering(cls, lmax: int, *, lensed: bool, about: Fiducial) -> Theory:
        """A theory that reaches ``lmax``, rounded up so that data sets share their CAMB runs."""
        rounded = -(-lmax // 100) * 100
        needed = rounded + 100 if lensed else rounded
        usual = (2100, 3300) if lensed else (1000, 2100)
        return cls(next((top for top in usual if top >= needed), needed), lensed, *about)

    def accuracy(self, ell_boost: float) -> Accuracy:
        """CAMB's settings for this theory, with ``ell_boost`` times its default sampling in l."""
        return Accuracy(ell=ell_boost, k=2, lensing=2 if self.lmax <= 4100 else 4)

    def model_at(self, point: np.ndarray) -> tuple[Cosmology, PowerLaw]:
        """The cosmology and the power law at a point of the six parameters."""
        return cosmology_at(point, self.cosmology.mnu), power_at(point)

    def spectra(self, model: Cosmology, power: Power, accuracy: Accuracy | None) -> np.ndarray:
        """CAMB's own D_l, of shape (3, lmax + 1), through the cache."""
        return cosmology.cached_spectra(
            model, power, self.lmax, lensed=self.lensed, accuracy=accuracy
        )


def usual_fiducial(lensed: bool) -> Fiducial:
    """Planck's best fit for today's data, which are lensed, and Leach's model for those of 2005."""
    if lensed:
        return cosmology.PLANCK_2018, cosmology.PLANCK_2018_POWER
    return cosmology.LEACH, cosmology.LEACH_POWER


def theory_for(likelihood: Likelihood, about: Fiducial | None = None) -> Theory:
    """The theory that reaches the last multipole to which the data give any weight."""
    used = likelihood.windows.nonzero()[1] % (likelihood.lmax + 1)
    about = about or usual_fiducial(likelihood.lensed)
    return Theory.covering(int(used.max()), lensed=likelihood.lensed, about=about)


def shortest_theory(likelihood: Likelihood) -> Theory:
    """The same, but no longer than these data need, for runs that nothing else shares."""
    theory = theory_for(likelihood)
    return replace(theory, lmax=min(theory.lmax, max(likelihood.lmax + 100, 2100)))


def observe(likelihood: Likelihood, ell: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The data vectors of spectra sampled at ``ell``: shape (3, len(ell), m) to (m, data)."""
    spectra = kernels.at_every_ell(ell, values, likelihood.lmax)
    return (likelihood.windows @ spectra.reshape(3 * (likelihood.lmax + 1), -1)).T


def observed(likelihood: Likelihood, spectra: np.ndarray) -> np.ndarray:
    """The data vectors of spectra that may end where the windows have only zeros left."""
    missing = max(likelihood.lmax + 1 - spectra.shape[-1], 0)
    return likelihood.observe(np.pad(spectra, [(0, 0)] * (spectra.ndim - 1) + [(0, missing)]))


def probe_vectors(likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray]:
    """A rough model of the data, and three changes to it, by which to tell likelihoods apart."""
    ell = np.arange(likelihood.lmax + 1)
    model = likelihood.observe(np.outer([2000, 10, 20], np.exp(-ell / 1500)))
    return model, np.cos(np.outer([0, 1, 2.5], np.arange(len(model)))) * model
