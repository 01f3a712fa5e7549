"""Draw from a posterior with emcee until the chain is long enough to trust."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import emcee
import numpy as np

from cmbnb.errors import CmbnbError
from cmbnb.formatting import Brief
from cmbnb.progress import progress
from cmbnb.proposals import Mixture, fit_mixture

type LogProbability = Callable[[np.ndarray], np.ndarray]

MIN_AUTOCORRELATION_TIMES = 50
MIN_EFFECTIVE_SAMPLES = 2000
# The chain's size: 400 MB, of which two more copies exist while it is analysed.
_MAX_VALUES = 50_000_000
_POWERS = (0.15, 0.15, 0.25, 0.4, 0.6, 1.0)
_PATIENCE_STEPS, _MAX_RESTARTS = 1500, 6


class UnconvergedError(CmbnbError):
    """A chain would have to be too long."""


@dataclass(frozen=True, repr=False)
class Chain(Brief):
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
        return _flat(self.samples)

    @property
    def effective_samples(self) -> np.ndarray:
        return self.log_probability.size / self.autocorrelation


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


class _Walkers:
    """An emcee ensemble that keeps its place when its proposal changes."""

    def __init__(
        self, log_probability: LogProbability, points: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.log_probability, self.rng = log_probability, rng
        self.state, self.evaluations = emcee.State(points), 0

    def restart(self, proposal: Mixture, share: float, power: float = 1.0) -> None:
        """Begin a chain of the posterior to this ``power``, with ``proposal`` for a ``share``."""
        moves = [(proposal.move(), share), (emcee.moves.DEMove(), 1 - share)]
        points = self.state.coords

        def tempered(x: np.ndarray) -> np.ndarray:
            return power * self.log_probability(x)

        self.sampler = emcee.EnsembleSampler(*points.shape, tempered, moves=moves, vectorize=True)
        # emcee's wrapper of the function prints every walker and a traceback for any exception.
        self.sampler.log_prob_fn = tempered
        random_state = np.random.RandomState(self.rng.integers(2**32)).get_state()
        self.state = emcee.State(points, random_state=random_state)

    def run(self, steps: int) -> np.ndarray:
        """The chain, once it has been extended to ``steps``."""
        more = steps - self.sampler.iteration
        self.state = self.sampler.run_mcmc(self.state, more)
        self.evaluations += more * len(self.state.coords)
        return self.sampler.get_chain()

    def explore(self, proposal: Mixture) -> np.ndarray:
        """Rough samples of the whole posterior, from walkers that start hot and then cool.

        At a low power the valleys are shallow, so walkers reach lobes that they could miss for so
        long that the chain would look converged.
        """
        stages: list[np.ndarray] = []
        for hotter, power in pairwise((1.0, *_POWERS)):
            if stages:
                proposal = fit_mixture(stages[-1], self.rng)
            # It is the local steps that find new ground, so they get the larger share.
            self.restart(proposal.scaled(hotter / power), 0.25, power)
            stages.append(_flat(self.run(200)[60:]))
        # The last walker may leave a small lobe as they cool, so one warm stage is kept too.
        return np.vstack(stages[-2:])


def _autocorrelation_times(samples: np.ndarray) -> np.ndarray:
    """emcee's estimates, unless the scatter between walkers shows them to be far too short.

    emcee subtracts each walker's own mean, so it cannot see one that stays in a lobe throughout.
    """
    with np.errstate(invalid="ignore"):  # A walker that never moved gives NaN.
        within = np.nan_to_num(
            emcee.autocorr.integrated_time(samples, tol=0), nan=len(samples) / 25
        )
    between = len(samples) * samples.mean(axis=0).var(axis=0) / samples.var(axis=(0, 1))
    return np.maximum(within, between / 2)


def _flat(samples: np.ndarray) -> np.ndarray:
    return samples.reshape(-1, samples.shape[2])


def _mapped(samples: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    pieces = np.array_split(_flat(samples), 1 + len(samples) // 100)
    return np.concatenate([function(piece) for piece in pieces]).reshape(*samples.shape[:2], -1)


@progress("Sampling")
def run_chain(
    log_probability: LogProbability,
    peak: np.ndarray,
    covariance: np.ndarray,
    *,
    seed: int,
    proposal: Mixture | None = None,
    recorded: Callable[[np.ndarray], np.ndarray] | None = None,
    max_steps: float = np.inf,
) -> Chain:
    """Run until every parameter has 50 autocorrelation times and 2,000 effective samples.

    Parameters
    ----------
    log_probability
        Takes an array of shape (n, parameters), and returns n values.
    peak, covariance
        A Gaussian guess at the posterior. If it is poor, the posterior is first explored hot.
    seed
        The same seed gives the same chain.
    proposal
        One that is known to cover the posterior. It is then the only one, and nothing is explored.
    recorded
        Takes the walkers' positions to the quantities that the chain is to hold, and to converge
        in. By default it holds the positions.
    max_steps
        A chain that would need more steps, or over 400 MB, raises `UnconvergedError`.
    """
    rng, count = np.random.default_rng(seed), max(64, 4 * len(peak))
    walkers = _Walkers(
        log_probability, _starting_points(log_probability, peak, covariance, count, rng), rng
    )
    guess = proposal or Mixture(peak[None], covariance[None])
    restarts = 0 if proposal else _MAX_RESTARTS
    walkers.restart(guess, 0.9)
    walkers.run(150 if proposal else 30)
    walkers.restart(guess, 0.9)

    # A chain that is too slow becomes burn-in, and shapes the proposal of the next. No proposal
    # changes while its chain runs, so the one that is kept is an ordinary Markov chain.
    steps, burn_in = 150, list[np.ndarray]()
    while True:
        walked = walkers.run(steps)
        samples = _mapped(walked, recorded) if recorded else walked
        times = _autocorrelation_times(samples)
        needed = times.max() * max(MIN_AUTOCORRELATION_TIMES, MIN_EFFECTIVE_SAMPLES / count)
        poor_guess = restarts and not burn_in and walkers.sampler.acceptance_fraction.mean() < 0.45
        if steps >= needed and not poor_guess:
            return Chain(samples, walkers.sampler.get_log_prob(), times, walkers.evaluations)
        steps = int(1.25 * needed)
        if (poor_guess or steps > _PATIENCE_STEPS) and len(burn_in) < restarts:
            burn_in.append(_flat(walked) if burn_in else walkers.explore(guess))
            walkers.restart(fit_mixture(np.vstack(burn_in), rng), 0.8)
            steps = 400 * len(burn_in)
        if steps > min(max_steps, _MAX_VALUES / (count * len(peak))):
            raise UnconvergedError(
                f"the chain would need {steps} steps or more, because these data barely "
                "constrain the parameters; use fewer modes or more data"
            )
