"""Draw from a posterior with emcee until the chain is long enough to trust."""

from collections.abc import Callable
from dataclasses import dataclass

import emcee
import numpy as np

from cmbnb.errors import CmbnbError

MIN_AUTOCORRELATION_TIMES = 50
MIN_EFFECTIVE_SAMPLES = 2000
# The chain's size: 400 MB, of which two more copies exist while it is analysed.
_MAX_VALUES = 50_000_000
_TAIL_DEGREES = 20
_PATIENCE_STEPS, _MAX_RESTARTS = 2500, 5

LogProbability = Callable[[np.ndarray], np.ndarray]
Gaussian = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Chain:
    """Samples of shape (steps, walkers, parameters), after burn-in.

    ``autocorrelation`` is each parameter's integrated autocorrelation time in steps, and
    ``evaluations`` counts the posterior evaluations, burn-in included.
    """

    samples: np.ndarray
    log_probability: np.ndarray
    autocorrelation: np.ndarray
    evaluations: int

    @property
    def flat(self) -> np.ndarray:
        return self.samples.reshape(-1, self.samples.shape[2])

    @property
    def effective_samples(self) -> np.ndarray:
        return self.log_probability.size / self.autocorrelation


def _student_move(parts: list[Gaussian]) -> emcee.moves.MHMove:
    """Independent proposals from an equal mixture of Student t's with these means and covariances.

    A single one crosses a near-Gaussian posterior in one step.
    """
    means, roots = np.array([mean for mean, _ in parts]), np.linalg.cholesky([c for _, c in parts])
    whiteners = np.linalg.inv(roots).transpose(0, 2, 1)
    log_volumes = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    size = means.shape[1]
    degrees = _TAIL_DEGREES + size

    def log_density(x: np.ndarray) -> np.ndarray:
        radius2 = np.sum(((x - means[:, None]) @ whiteners) ** 2, axis=2)
        each = -(degrees + size) / 2 * np.log1p(radius2 / degrees) - log_volumes
        return np.logaddexp.reduce(each)

    def propose(old: np.ndarray, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        stretch = np.sqrt(degrees / rng.chisquare(degrees, (len(old), 1)))
        offsets = (stretch * rng.standard_normal(old.shape))[:, :, None]
        part = rng.randint(len(parts), size=len(old))
        new = means[part] + (roots[part] @ offsets)[:, :, 0]
        return new, log_density(old) - log_density(new)

    return emcee.moves.MHMove(propose)


def _slices(samples: np.ndarray, column: int) -> list[Gaussian]:
    """Gaussians for overlapping slices in one parameter, which follow a curved posterior.

    The slices are equally wide, so the tails are proposed more than their share.
    """
    samples = np.unique(samples, axis=0)
    low, high = np.quantile(samples[:, column], [0.0005, 0.9995])
    edges = np.linspace(low, high, 10)
    width, prior = edges[1] - edges[0], 3 * samples.shape[1]
    parts, overall = [], np.cov(samples.T)
    for edge in edges:
        near = samples[np.abs(samples[:, column] - edge) < width]
        if len(near):
            offsets = near - near.mean(axis=0)
            # A thinly sampled slice borrows the shape of the whole.
            covariance = (offsets.T @ offsets + prior * overall) / (len(near) + prior)
            parts.append((near.mean(axis=0), covariance))
    return parts


def _starting_points(
    log_probability: LogProbability,
    peak: np.ndarray,
    covariance: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draws around the peak, pulled towards it until the priors allow them."""
    root, points = np.linalg.cholesky(covariance), np.tile(peak, (count, 1))
    pending = np.ones(count, dtype=bool)
    for scale in 0.95 ** np.arange(300):
        points[pending] = peak + scale * rng.standard_normal((pending.sum(), len(peak))) @ root.T
        pending[pending] = ~np.isfinite(log_probability(points[pending]))
        if not pending.any():
            return points
    raise CmbnbError("the priors allow nothing around the best fit; use fewer modes or more data")


def sample(
    log_probability: LogProbability,
    peak: np.ndarray,
    covariance: np.ndarray,
    *,
    seed: int,
    derived: LogProbability | None = None,
) -> Chain:
    """Run until every parameter has 50 autocorrelation times and 2,000 effective samples.

    Parameters
    ----------
    log_probability
        Takes an array of shape (n, parameters), and returns n values.
    peak, covariance
        A Gaussian guess at the posterior. A poor one costs time, not correctness.
    seed
        The same seed gives the same chain.
    derived
        One more quantity, computed like ``log_probability``, to append to the samples.
    """
    rng = np.random.default_rng(seed)
    walkers, evaluations = max(64, 4 * len(peak)), 0
    state = emcee.State(_starting_points(log_probability, peak, covariance, walkers, rng))

    def start(parts: list[Gaussian], share: float) -> emcee.EnsembleSampler:
        moves = [(_student_move(parts), share), (emcee.moves.DEMove(), 1 - share)]
        sampler = emcee.EnsembleSampler(
            walkers, len(peak), log_probability, moves=moves, vectorize=True
        )
        state.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
        return sampler

    def run(sampler: emcee.EnsembleSampler, steps: int) -> np.ndarray:
        nonlocal state, evaluations
        state = sampler.run_mcmc(state, steps)
        evaluations += steps * walkers
        return sampler.get_chain()

    # Burn in. If the guess is poor, refit the proposal to the walkers; it is then frozen, so the
    # chain that is kept is an ordinary Markov chain.
    mean, share = peak, 0.9
    run(sampler := start([(mean, covariance)], share), 30)
    if sampler.acceptance_fraction.mean() < 0.45:
        share = 0.6
        for steps in (100, 200, 300):
            seen = run(start([(mean, covariance)], share), steps)[steps // 3 :].reshape(
                -1, len(peak)
            )
            mean, covariance = seen.mean(axis=0), np.cov(seen.T)

    sampler, steps = start([(mean, covariance)], share), 150
    restarts = 0
    while True:
        samples = run(sampler, steps - sampler.iteration)
        if derived:
            pieces = np.array_split(samples.reshape(-1, len(peak)), 1 + steps // 100)
            extra = np.concatenate([derived(piece) for piece in pieces])
            samples = np.dstack([samples, extra.reshape(steps, walkers)])
        # A walker that never moved has no autocorrelation time; the chain is then too short.
        with np.errstate(invalid="ignore"):
            times = np.nan_to_num(emcee.autocorr.integrated_time(samples, tol=0), nan=steps / 25)
        needed = times.max() * max(MIN_AUTOCORRELATION_TIMES, MIN_EFFECTIVE_SAMPLES / walkers)
        if steps >= needed:
            return Chain(samples, sampler.get_log_prob(), times, evaluations)
        steps = int(1.25 * needed)
        if steps > _PATIENCE_STEPS and restarts < _MAX_RESTARTS:
            # The posterior is curved. All so far becomes burn-in, and shapes a better proposal.
            seen = samples[::5, :, : len(peak)].reshape(-1, len(peak))
            parts = _slices(seen, int(times[: len(peak)].argmax()))
            sampler, steps, restarts = start(parts, 0.8), 1500, restarts + 1
        if steps * walkers * len(peak) > _MAX_VALUES:
            raise CmbnbError(
                f"the chain would need {steps} steps or more, because these data barely "
                "constrain the parameters; use fewer modes or more data"
            )
