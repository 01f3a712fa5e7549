"""Proposals that cross a whole posterior in one step, and how they are fitted to it."""

from dataclasses import dataclass
from functools import cached_property

import emcee
import numpy as np
from scipy import special

_TAIL_DEGREES = 20
_MAX_PARTS, _MAX_SAMPLES = 12, 10_000
# With fewer than this for each part, a mixture fits the samples and not the posterior.
_SAMPLES_PER_DIMENSION = 25


@dataclass(frozen=True)
class Mixture:
    """Student t's with ``means`` (parts, size) and ``covariances`` (parts, size, size).

    All parts have the same weight, so the posterior's tails are proposed more than their share.
    """

    means: np.ndarray
    covariances: np.ndarray

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        roots = np.linalg.cholesky(self.covariances)
        log_volumes = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        return roots, np.linalg.inv(roots).transpose(0, 2, 1), log_volumes

    @property
    def _degrees(self) -> int:
        return _TAIL_DEGREES + self.means.shape[1]

    def log_densities(self, x: np.ndarray) -> np.ndarray:
        """Of each part at each point, up to a constant."""
        _, whiteners, log_volumes = self._factors
        radius2 = np.sum(((x - self.means[:, None]) @ whiteners) ** 2, axis=2)
        return -(self._degrees + x.shape[1]) / 2 * np.log1p(radius2 / self._degrees) - log_volumes

    def move(self) -> emcee.moves.MHMove:
        """Independent draws from the mixture, as a move for emcee."""

        def propose(old: np.ndarray, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
            stretch = np.sqrt(self._degrees / rng.chisquare(self._degrees, (len(old), 1)))
            offsets = (stretch * rng.standard_normal(old.shape))[:, :, None]
            part = rng.randint(len(self.means), size=len(old))
            new = self.means[part] + (self._factors[0][part] @ offsets)[:, :, 0]
            back, forth = (np.logaddexp.reduce(self.log_densities(x)) for x in (old, new))
            return new, back - forth

        return emcee.moves.MHMove(propose)

    def scaled(self, factor: float) -> Mixture:
        """The same with every variance multiplied by ``factor``."""
        return Mixture(self.means, factor * self.covariances)


def fit_mixture(samples: np.ndarray, rng: np.random.Generator) -> Mixture:
    """As many parts as the samples can shape, placed by expectation-maximisation."""
    samples = rng.permutation(samples)[:_MAX_SAMPLES]
    distinct, size = np.unique(samples, axis=0), samples.shape[1]
    count = np.clip(len(distinct) // (_SAMPLES_PER_DIMENSION * size), 1, _MAX_PARTS)
    overall = np.cov(samples.T)
    mixture = Mixture(rng.choice(distinct, count, replace=False), np.array([overall] * count))
    weights = np.ones((count, 1))
    for _ in range(15):
        shares = special.softmax(np.log(weights) + mixture.log_densities(samples), axis=0) + 1e-12
        weights = shares.sum(axis=1, keepdims=True)
        own = np.array([np.cov(samples.T, aweights=share, bias=True) for share in shares])
        # A part with few samples borrows the shape of the whole.
        borrowed = (size / (size + weights))[:, :, None]
        mixture = Mixture(shares @ samples / weights, own + borrowed * (overall - own))
    return mixture
