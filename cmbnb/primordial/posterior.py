"""The posterior of the cosmology, the baseline spectrum and the mode amplitudes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.optimize import lsq_linear

from cmbnb.cosmology import LEACH_POWER
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.errors import CmbnbError
from cmbnb.primordial.emulator import Domain, within
from cmbnb.primordial.modes import Modes
from cmbnb.primordial.parameters import AXES, BACKGROUND, LOG_A, NS, POINT, PRIOR_BOX, PRIORS, TAU
from cmbnb.primordial.shapes import Ansatz

if TYPE_CHECKING:
    from cmbnb.sampling import Chain

BASELINES = ("power-law", "scale-invariant")
M0 = LOG_A
"""With the scale-invariant baseline, m0 stands where the amplitude would."""

_LOG_P0 = np.log(1e10 * LEACH_POWER.amplitude)


@dataclass(frozen=True)
class Peak:
    """The best fit inside the limits, its chi^2 and Gaussian covariance, and where the fit would
    go if the limits were lifted."""

    values: np.ndarray
    chi2: float
    covariance: np.ndarray
    unbounded: np.ndarray


class Predictor(Protocol):
    """What gives data vectors and H0 in a domain, as a contracted emulator does."""

    @property
    def domain(self) -> Domain: ...

    def predict(
        self, points: np.ndarray, ln_k: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def hubble(self, points: np.ndarray) -> np.ndarray: ...


class Posterior:
    """A likelihood times the priors, evaluated for many parameter vectors at once.

    With the ``power-law`` baseline, P(k) = A (k / k0)^(ns - 1) (1 + sum m_a S_a). With Leach's
    ``scale-invariant`` one (his eq 9), P(k) = 23e-10 (m0 + sum m_a S_a). ``names`` gives the order
    of the parameters.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        contraction: Predictor,
        modes: Modes,
        baseline: str = "power-law",
    ) -> None:
        self.likelihood, self.contraction, self.modes = likelihood, contraction, modes
        self.baseline, self._ansatz = baseline, Ansatz.of(modes)
        self.tilted = baseline == "power-law"
        leading = AXES if self.tilted else (*AXES[BACKGROUND], "m0")
        amplitudes = [f"m{a + 1}" for a in range(len(modes))]
        self.names = (*leading, *amplitudes, *likelihood.nuisance_names)
        self.amplitudes = slice(len(leading), len(leading) + len(modes))
        self.nuisance = slice(self.amplitudes.stop, None)

        self.limits = np.repeat([[-np.inf], [np.inf]], len(self.names), axis=1)
        self.limits[:, : len(leading)] = contraction.domain.box[:, : len(leading)]
        if not self.tilted:
            self.limits[:, M0] = np.exp(self.limits[:, M0] - _LOG_P0 + [1e-12, -1e-12])

        self.prior_mean = np.zeros(len(self.names))
        self.prior_mean[self.nuisance] = likelihood.nuisance_mean
        self.prior_precision = block_diag(
            np.zeros((self.amplitudes.stop,) * 2), likelihood.nuisance_precision
        )
        if likelihood.tau_prior:
            self.prior_mean[TAU], sd = likelihood.tau_prior
            self.prior_precision[TAU, TAU] = sd**-2

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points in the emulator's axes, and amplitudes relative to their power laws."""
        if self.tilted:
            return np.ascontiguousarray(values[:, POINT]), values[:, self.amplitudes]
        points = np.empty((len(values), len(AXES)))
        points[:, BACKGROUND] = values[:, BACKGROUND]
        points[:, LOG_A], points[:, NS] = _LOG_P0 + np.log(values[:, M0]), 1
        return points, values[:, self.amplitudes] / values[:, [M0]]

    def _predict(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        points, amplitudes = self.split(values)
        factor = self._ansatz.factor(amplitudes)
        vectors, hubble = self.contraction.predict(points, self._ansatz.ln_k, factor)
        return vectors, hubble, factor.min(axis=1) > 0

    def vectors(self, values: np.ndarray) -> np.ndarray:
        """The emulated data vectors, before calibration, for parameters of shape (n, names)."""
        return self._predict(values)[0]

    def hubble(self, values: np.ndarray) -> np.ndarray:
        """H0 in km/s/Mpc, which follows from the densities and theta."""
        return self.contraction.hubble(self.split(values)[0])

    def chi2(self, values: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        """-2 ln of the likelihood times the Gaussian priors, for emulated or given ``vectors``."""
        vectors = self.vectors(values) if vectors is None else vectors
        return self.likelihood.chi2_with_priors(vectors, values[:, self.nuisance], values[:, TAU])

    def __call__(self, values: np.ndarray, *, any_sign: bool = False) -> np.ndarray:
        """ln of the posterior, up to a constant, for parameters of shape (n, names).

        With ``any_sign``, the prior that P(k) is positive is left out.
        """
        inside = within(values, self.limits)
        if (count := np.count_nonzero(inside)) < len(values):
            result = np.full(len(values), -np.inf)
            if count:
                result[inside] = self(values[inside], any_sign=any_sign)
            return result
        vectors, hubble, positive = self._predict(values)
        allowed = (positive | any_sign) & (hubble >= PRIORS["H0"][0]) & (hubble <= PRIORS["H0"][1])
        return np.where(allowed, -0.5 * self.chi2(values, vectors), -np.inf)

    @cached_property
    def _steps(self) -> np.ndarray:
        widths = np.ptp(self.limits, axis=0)
        return np.where(np.isfinite(widths), 2e-3 * widths, 1e-3)

    def _curvature(
        self, values: np.ndarray, steps: np.ndarray, amplitude_range: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Fisher matrix and the gradient of chi^2 / 2, in units of ``steps``."""
        stencil = values + np.vstack([np.diag(steps), -np.diag(steps), 0 * steps])
        vectors = self.vectors(stencil).astype(float)
        up, down = self.chi2(stencil, vectors)[:-1].reshape(2, -1)
        vectors = self.likelihood.calibrate(vectors, stencil[:, self.nuisance])
        derivatives = np.subtract(*vectors[:-1].reshape(2, len(steps), -1)) / 2
        whitened = self.likelihood.whiten(derivatives, vectors[-1])
        # A flat prior acts like a Gaussian of its own width, which tames unconstrained directions.
        width = np.ones(len(steps))
        width[: self.amplitudes.start] = np.ptp(PRIOR_BOX, axis=0)[: self.amplitudes.start]
        width[self.amplitudes] = amplitude_range
        prior = (self.prior_precision + np.diag(12 / width**2)) * np.outer(steps, steps)
        return whitened @ whitened.T + prior, (up - down) / 4

    def peak(self, fixed: dict[str, float] | None = None, start: np.ndarray | None = None) -> Peak:
        """Climb to the best fit by Fisher scoring, with the ``fixed`` parameters held.

        By default it starts in the middle of the domain.
        """
        bounded = np.isfinite(self.limits[0])
        values, steps = self.prior_mean.copy(), self._steps
        values[bounded] = self.limits[:, bounded].mean(axis=0)
        free = np.array([name not in (fixed or {}) for name in self.names])
        for name, value in (fixed or {}).items():
            values[self.names.index(name)] = value
        low, high = self.limits[0] + 1.01 * steps, self.limits[1] - 1.01 * steps
        if start is not None:
            values[free] = start.clip(low, high)[free]

        best = self(values[None])[0]
        if not np.isfinite(best):
            raise CmbnbError("the data rule out the starting model; check their units")
        for _ in range(50):
            fisher, gradient = self._curvature(values, steps)
            fisher, gradient = fisher[np.ix_(free, free)], gradient[free]
            root = np.linalg.cholesky(fisher)
            room = ((low - values) / steps)[free], ((high - values) / steps)[free]
            target = -solve_triangular(root, gradient, lower=True)
            move = lsq_linear(root.T, target, room, method="bvls").x * steps[free]
            trials = np.tile(values, (8, 1))
            trials[:, free] += 0.5 ** np.arange(8)[:, None] * move
            scores = self(trials)
            gain = scores.max() - best
            if gain > 0:
                values, best = trials[scores.argmax()], scores.max()
            if gain < 1e-4:
                break
        covariance, unbounded = np.zeros((len(values),) * 2), values.copy()
        inverse = np.linalg.inv(fisher)
        covariance[np.ix_(free, free)] = inverse * np.outer(steps[free], steps[free])
        unbounded[free] -= inverse @ gradient * steps[free]
        return Peak(values, float(-2 * best), covariance, unbounded)

    def baseline_peak(self, start: np.ndarray) -> Peak:
        """The best fit with every amplitude at zero."""
        return self.peak(dict.fromkeys(self.names[self.amplitudes], 0.0), start)

    def amplitude_chi2(self, start: np.ndarray) -> float:
        r"""By how much the modes would lower chi^2 at the best baseline, if they acted linearly.

        This is Rao's score, :math:`g^T F^{-1} g` for the gradient and the Fisher matrix there,
        less the part of the other parameters, one of which may rest against its prior. If the
        baseline is true it follows a chi^2 distribution, however the posterior curves further off.
        """
        values, steps = self.baseline_peak(start).values, self._steps.copy()
        # A faint mode needs a long step, to stand out from the emulator's rounding.
        sizes = np.sqrt(self._curvature(values, steps)[0].diagonal())
        steps[self.amplitudes] *= 0.3 / sizes[self.amplitudes]
        fisher, gradient = self._curvature(values, steps, amplitude_range=10)
        others = np.delete(np.arange(len(gradient)), self.amplitudes)
        order = np.r_[others, self.amplitudes]
        root = np.linalg.cholesky(fisher[np.ix_(order, order)])
        independent = solve_triangular(root, gradient[order], lower=True)
        return float(np.sum(independent[len(others) :] ** 2))

    def chain(self, peak: Peak, seed: int) -> Chain:
        """A converged chain that starts around ``peak``, with H0 as its last column."""
        # Imported late because emcee is slow to import, and a refit needs no chain.
        from cmbnb.sampling import run_chain

        return run_chain(
            self,
            peak.values,
            peak.covariance,
            seed=seed,
            recorded=lambda x: np.c_[x, self.hubble(x)],
        )

    def parameters(self, chain: Chain) -> np.ndarray:
        """The samples of such a chain, without H0."""
        return chain.flat[:, : len(self.names)]
