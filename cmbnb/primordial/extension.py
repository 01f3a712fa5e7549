"""Extend a shipped emulator to modes that it was not contracted for, with no run of CAMB.

It already has the few hundred shapes of P(k) that the data see best, at any cosmology. What it
misses of other modes is faint, so the response at the best fit alone is good enough for that.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cmbnb.cosmology import PIVOT
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.primordial import grids
from cmbnb.primordial.contraction import Contraction
from cmbnb.primordial.emulator import Domain
from cmbnb.primordial.fisher import Sensitivity
from cmbnb.primordial.modes import Modes
from cmbnb.primordial.parameters import LOG_A, NS, POINT, POWER_LAW, PRIOR_BOX, TAU
from cmbnb.primordial.posterior import Posterior
from cmbnb.primordial.shapes import Ansatz

# In ln k: three standard deviations of the distance, for the weakest of the shipped data.
_SLIDES = np.linspace(-0.02, 0.02, 17)


@dataclass(frozen=True, repr=False)
class Extended(Contraction):
    """A contraction whose ``domain`` allows any power law, though it was ``trained`` on a few.

    Modes that can mimic a power law let the baseline stray while their sum with it stays put.
    So lensing is always expanded about the ``best`` power law, as bright as each point's tau needs.
    """

    trained: Domain
    best: np.ndarray

    def expansion(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        about = points.copy()
        log_a = self.best[LOG_A] + 2 * (points[:, TAU] - self.best[TAU])
        about[:, LOG_A], about[:, NS] = log_a.clip(*self.trained.box[:, LOG_A]), self.best[NS]
        return self.trained.terms(about), np.exp(about[:, LOG_A] - points[:, LOG_A])


def _emulated_response(contraction: Contraction, point: np.ndarray) -> np.ndarray:
    """How the emulated data change with the shape at each node, per unit of A exp(-2 tau)."""
    terms, shapes = contraction.pairs
    count = contraction.encoder.shape[1]
    by_shape = (shapes == np.arange(count)[:, None]) * contraction.domain.terms(point[None])[
        0, terms
    ]
    return contraction.encoder @ (by_shape @ contraction.mixer @ contraction.patterns)


def _true_response(
    likelihood: Likelihood, sensitivity: Sensitivity, vector: np.ndarray, k: np.ndarray
) -> np.ndarray:
    """How the data ``vector`` changes with dP/P at each of the nodes ``k``."""
    whitener = likelihood.whiten(np.eye(len(vector)), vector)
    response = np.linalg.solve(whitener.T, sensitivity.response)
    return grids.overlap(sensitivity.k, k).T @ grids.density(sensitivity.k, response)


def _span(modes: Modes, k: np.ndarray) -> np.ndarray:
    """Shapes that make up a tilt, and the modes wherever the distance may slide them to."""
    ansatz, ln_k = Ansatz.of(modes), np.log(k / PIVOT)
    slid = [np.interp(np.log(k) + s, ansatz.ln_k, mode) for mode in ansatz.values for s in _SLIDES]
    return np.c_[np.vander(ln_k / 3, 4), np.reshape(slid, (-1, len(k))).T]


def extend(
    contraction: Contraction, likelihood: Likelihood, sensitivity: Sensitivity, modes: Modes
) -> Contraction:
    """The contraction, with further shapes that make it right for these modes at the best fit."""
    posterior = Posterior(likelihood, contraction, Modes.none())
    best = posterior.peak().values
    point, (vector,) = best[POINT], posterior.vectors(best[None]).astype(float)
    k = np.exp(contraction.ln_nodes - contraction.ln_distance(point[None]))
    power_law, scale = (k / PIVOT) ** (point[NS] - 1), np.exp(point[LOG_A] - 2 * point[TAU])

    true = _true_response(likelihood, sensitivity, vector, k) / (scale * power_law[:, None])
    missed = true - _emulated_response(contraction, point)
    # Orthonormal in ln k, as the modes are.
    root = np.sqrt(grids.widths(k))[:, None]
    axes = linalg.orth(root * power_law[:, None] * _span(modes, k), 1e-3)
    encoder, patterns = axes * root, axes.T @ (missed / root)

    # The new shapes go with the constant term. The lensing offset stays the last of all.
    old, new = contraction.encoder.shape[1], encoder.shape[1]
    terms, shapes = contraction.pairs
    pairs = np.c_[
        [terms, np.where(shapes < old, shapes, old + new)], [[0] * new, old + np.arange(new)]
    ]
    box = contraction.domain.box.copy()
    box[:, POWER_LAW] = PRIOR_BOX[:, POWER_LAW]
    return Extended(
        domain=contraction.domain.with_box(box),
        trained=contraction.domain,
        best=point,
        ln_nodes=contraction.ln_nodes,
        background=contraction.background,
        encoder=np.c_[contraction.encoder, encoder],
        pairs=pairs.astype(np.uint16),
        middle=np.r_[contraction.middle, power_law @ encoder].astype(np.float32),
        mixer=linalg.block_diag(contraction.mixer, np.eye(new)).astype(np.float32),
        patterns=np.vstack([contraction.patterns, patterns], dtype=np.float32),
        centre=contraction.centre,
    )
