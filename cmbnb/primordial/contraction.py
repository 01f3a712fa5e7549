"""The emulator contracted with a set of modes and a data set's windows, for sampling.

The spectrum is P(k) = A (k / k0)^(ns - 1) (1 + sum_a m_a S_a(k)). However the parameters vary, it
stays within a few dozen shapes on the emulator's nodes, and the data within about a hundred
patterns. Keeping only those leaves three small matrix products for each evaluation.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cmbnb import cache, cosmology
from cmbnb.cosmology import PIVOT
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.formatting import Brief
from cmbnb.jit import cached_njit
from cmbnb.primordial import blocks, grids, kernels, lensing, parameters, shapes
from cmbnb.primordial import emulator as emulation
from cmbnb.primordial import theory as theories
from cmbnb.primordial.blocks import Blocks
from cmbnb.primordial.emulator import LN_DISTANCE, LN_H0, Domain, Emulator
from cmbnb.primordial.modes import Modes
from cmbnb.primordial.parameters import LOG_A, NS, TAU, power_at
from cmbnb.primordial.shapes import Ansatz, departures
from cmbnb.primordial.theory import observe, probe_vectors, theory_for

_TRIAL_SIGNAL_TO_NOISE = 6.0
_MOST_BAND_POWERS = 1500


@cached_njit()
def _features(
    terms: np.ndarray, weights: np.ndarray, offsets: np.ndarray, pairs: np.ndarray, less: np.ndarray
) -> np.ndarray:
    """Each pair's term times its weight. These and the result have a column for each point."""
    features = np.empty((pairs.shape[1], len(offsets)), dtype=np.float32)
    for i in range(len(features)):
        term, shape = terms[pairs[0, i]], pairs[1, i]
        # The last weight belongs to the lensing offset, which does not depend on the shape.
        weight = weights[shape] if shape < len(weights) else offsets
        for point in range(len(offsets)):
            features[i, point] = term[point] * weight[point] - less[i]
    return features


@dataclass(frozen=True, repr=False)
class Contraction(Brief):
    """An emulator for one data set, whose vectors in uK^2 are given by::

        A exp(-2 tau) (centre + features @ mixer @ patterns)

    ``encoder`` takes P(k) on the nodes to weights of the kept shapes. A feature is a polynomial
    term times a weight, for each of ``pairs``, less its value ``middle`` at the domain's centre,
    which keeps single precision enough for the two large matrices.
    """

    domain: Domain
    ln_nodes: np.ndarray
    background: np.ndarray
    encoder: np.ndarray
    pairs: np.ndarray
    middle: np.ndarray
    mixer: np.ndarray
    patterns: np.ndarray
    centre: np.ndarray

    @cached_property
    def _blocks(self) -> Blocks | None:
        """The patterns in a quicker form, if the data have far more numbers than band powers do."""
        return Blocks.of(self.patterns) if len(self.centre) > _MOST_BAND_POWERS else None

    @cached_property
    def _transposed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The encoder, its weights for a flat P(k) and the mixer, for points in columns.

        That way round, BLAS shares out a small batch's products between its threads.
        """
        encoder, mixer = (np.array(m.T, np.float32, order="C") for m in (self.encoder, self.mixer))
        return encoder, self.encoder.sum(axis=0)[:, None], mixer

    def expansion(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The polynomial's terms at ``points``, and the weights of the lensing offset."""
        return self.domain.terms(points), np.ones(len(points))

    def predict(
        self, points: np.ndarray, ln_k: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Data vectors and H0 at ``points`` (n, 6), for the power law times ``factor`` (n, k)."""
        terms, offsets = self.expansion(points)
        background = self.background.T @ terms.T
        stretch, tilt = background[LN_DISTANCE], points[:, NS] - 1
        encoder, flat_weights, mixer = self._transposed
        weights = flat_weights + encoder @ departures(self.ln_nodes, stretch, tilt, ln_k, factor).T
        mixed = mixer @ _features(terms.T, weights, offsets, self.pairs, self.middle)
        scales = np.exp(points[:, LOG_A] - 2 * points[:, TAU]).astype(np.float32)
        if self._blocks:
            vectors = self._blocks.apply(mixed.T, self.centre, scales)
        else:
            vectors = scales[:, None] * (self.centre + mixed.T @ self.patterns)
        return vectors, np.exp(background[LN_H0])

    def distance_slopes(self, point: np.ndarray) -> np.ndarray:
        """How the ln of the distance to last scattering changes along each axis."""
        # Towards the middle, so as to stay inside the domain.
        steps = np.copysign(1e-4 * np.ptp(self.domain.box, axis=0), self.domain.box.mean(0) - point)
        moved = self.ln_distance(point + np.vstack([np.diag(steps), 0 * steps]))
        return (moved[:-1] - moved[-1]) / steps

    def ln_distance(self, points: np.ndarray) -> np.ndarray:
        """ln of the distance to last scattering, in units of the typical one."""
        return self.expansion(points)[0] @ self.background[:, LN_DISTANCE]

    def hubble(self, points: np.ndarray) -> np.ndarray:
        """H0 alone, which is far quicker."""
        return np.exp(self.expansion(points)[0] @ self.background[:, LN_H0])


def _allowance(domain: Domain) -> float:
    """The chi^2 that each of the three truncations may cost, on average over the trial spectra.

    A domain above the third degree is a sharpened one, or one for weak data, whose amplitudes
    stray far beyond those of the trials. So each further degree allows a tenth as much.
    """
    return 1e-3 / 10 ** max(domain.degree - 3, 0)


def _above_allowance(costs: np.ndarray, allowance: float) -> np.ndarray:
    """The indices left once the cheapest items, up to the allowance in all, are dropped."""
    order = np.argsort(costs)
    return np.sort(order[np.cumsum(costs[order]) > allowance])


def _main_axes(matrix: np.ndarray, allowance: float) -> tuple[np.ndarray, np.ndarray]:
    """The singular values and right singular vectors (columns) that the allowance keeps."""
    squares, axes = np.linalg.eigh(matrix.T @ matrix)
    kept = _above_allowance(squares, allowance)
    return np.sqrt(squares[kept]), axes[:, kept]


def _data_metric(emulator: Emulator, likelihood: Likelihood, to_data: np.ndarray) -> np.ndarray:
    """A matrix that gives a change to the emulator's spectra the length of its chi in the data."""
    middle = emulator.domain.box.mean(axis=0)
    central = emulator.kernel(middle)
    spectra = central.response @ power_at(middle)(central.k) + central.offset
    whitened = likelihood.whiten(to_data, spectra.ravel() @ to_data)
    squares, axes = np.linalg.eigh(whitened @ whitened.T)
    seen = squares > 1e-14 * squares[-1]
    scale = np.exp(middle[LOG_A] - 2 * middle[TAU])
    return scale * 1e-10 * axes[:, seen] * np.sqrt(squares[seen])


def _trial_shapes(
    emulator: Emulator, modes: Modes, probes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """P(k) on the nodes at random points, with amplitudes that the data would see clearly."""
    domain, count, ansatz = emulator.domain, 100 + 4 * len(modes), Ansatz.of(modes)
    points = domain.random_points(count, rng)
    stretch = domain.terms(points) @ emulator.background[:, LN_DISTANCE]
    k = emulator.nodes_at(domain.box.mean(axis=0))
    visibility = np.linalg.norm(probes @ modes(k).T, axis=0)
    spread = np.minimum(_TRIAL_SIGNAL_TO_NOISE / visibility, 0.5)
    factor = ansatz.factor(spread * rng.standard_normal((count, len(modes))))
    ln_nodes, tilt = np.log(emulator.nodes), points[:, NS] - 1
    return 1 + departures(ln_nodes, stretch, tilt, ansatz.ln_k, factor).astype(float)


def _main_shapes(
    emulator: Emulator, families: Sequence[Modes], metric: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first truncation: P(k) to a few weights, those back to P(k), and their typical sizes."""
    # The first four training runs stand for how the data see P(k) anywhere in the domain.
    responses = emulator.responses[:4].reshape(4, len(metric), -1)
    probes, rng = np.vstack(metric.T @ responses) / 2, np.random.default_rng(0)
    trials = np.vstack([_trial_shapes(emulator, modes, probes, rng) for modes in families])
    trials /= np.sqrt(len(trials))
    images = probes @ trials.T
    sizes, axes = _main_axes(images, _allowance(emulator.domain))
    return probes.T @ (images @ axes / sizes), trials.T @ axes / sizes, sizes


def _main_features(
    emulator: Emulator, decoder: np.ndarray, sizes: np.ndarray, metric: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The second: the pairs of a term and a shape that matter, their spectra, and their sizes."""
    responses = emulator.responses.reshape(len(emulator.responses), len(metric), -1)
    offsets = emulator.offsets.reshape(-1, len(metric), 1)
    runs = np.concatenate([responses @ decoder.astype(np.float32), offsets], axis=2)
    coefficients = np.tensordot(emulator.solver, runs, 1).transpose(0, 2, 1)
    typical = np.broadcast_to(np.r_[sizes, 1.0], coefficients.shape[:2]).ravel()
    spectra = coefficients.reshape(-1, len(metric))
    costs = typical**2 * np.sum((spectra @ metric) ** 2, axis=1)
    kept = _above_allowance(costs, _allowance(emulator.domain))
    pairs = np.array(np.unravel_index(kept, coefficients.shape[:2]), dtype=np.uint16)
    return pairs, spectra[kept], typical[kept, None]


def _main_patterns(
    spectra: np.ndarray, typical: np.ndarray, metric: np.ndarray, allowance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The third: the features' spectra as a mixer times a few patterns, and the sizes of those."""
    visible = spectra @ metric
    sizes, axes = _main_axes(typical * visible, allowance)
    mixer = visible @ axes
    return mixer, (typical**2 * mixer / sizes**2).T @ spectra, sizes


def contract(emulator: Emulator, likelihood: Likelihood, families: Sequence[Modes]) -> Contraction:
    """Reduce the emulator to what ``likelihood`` can see of the modes in any of ``families``."""
    domain, knots = emulator.domain, 3 * len(emulator.ell)
    to_data = observe(likelihood, emulator.ell, np.eye(knots).reshape(3, -1, knots))
    metric = _data_metric(emulator, likelihood, to_data)
    encoder, decoder, sizes = _main_shapes(emulator, families, metric)
    pairs, spectra, typical = _main_features(emulator, decoder, sizes, metric)
    mixer, patterns, sizes = _main_patterns(spectra, typical, metric, _allowance(domain))

    middle = domain.box.mean(axis=0)
    shape = (emulator.nodes_at(middle) / PIVOT) ** (middle[NS] - 1)
    features = domain.terms(middle[None])[0, pairs[0]] * np.r_[shape @ encoder, 1][pairs[1]]
    features = features.astype(np.float32)
    patterns, centre = patterns @ to_data * 1e-10, features @ spectra @ to_data * 1e-10
    if len(centre) > _MOST_BAND_POWERS:
        scale = np.exp(middle[LOG_A] - 2 * middle[TAU])
        sizes, whiten = scale * sizes[:, None], partial(likelihood.whiten, at=scale * centre)
        patterns = blocks.simplified(sizes * patterns, whiten, _allowance(domain) / 10) / sizes
    return Contraction(
        domain=domain,
        ln_nodes=np.log(emulator.nodes),
        background=emulator.background,
        encoder=encoder,
        pairs=pairs,
        middle=features,
        mixer=mixer.astype(np.float32),
        patterns=patterns.astype(np.float32),
        centre=centre.astype(np.float32),
    )


def trained_for(
    likelihood: Likelihood, domain: Domain, modes: Modes, executor: Executor | None = None
) -> Contraction:
    """Train an emulator and contract it, or take that from the cache."""
    theory = theory_for(likelihood)

    def compute() -> dict[str, np.ndarray]:
        trained = emulation.train(theory, domain, executor=executor)
        arrays = vars(contract(trained, likelihood, [modes]))
        return {name: values for name, values in arrays.items() if name != "domain"}

    # The measured values play no part, so skies with the same errors share an entry.
    windows, (model, probes) = likelihood.windows, probe_vectors(likelihood)
    data = windows.data, windows.indices, windows.indptr, likelihood.whiten(probes, model)
    code = (
        sys.modules[__name__],
        blocks,
        shapes,
        emulation,
        parameters,
        theories,
        kernels,
        lensing,
        grids,
        *cosmology.CODE,
    )
    inputs = theory, domain, modes.k, modes.values, data
    return Contraction(domain, **cache.cached("contractions", inputs, compute, code=code))
