"""The kernel as a polynomial in the cosmological parameters, fitted to a few dozen CAMB runs.

Two things are taken out first, so that what is left varies slowly: the kernel is tabulated against
k times the distance to last scattering, and it is divided by exp(-2 tau).
"""

import itertools
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from cmbnb.errors import CmbnbError
from cmbnb.formatting import Brief
from cmbnb.jit import cached_njit
from cmbnb.parallel import cores, run_all
from cmbnb.primordial import grids, kernels
from cmbnb.primordial.kernels import Kernel
from cmbnb.primordial.parameters import AXES, BACKGROUND, LOG_A, OMBH2, OMCH2, TAU, THETA, by_name
from cmbnb.primordial.theory import Theory
from cmbnb.progress import announce

LN_H0, LN_DISTANCE = range(2)
"""The columns of an emulator's ``background``."""

_RUNS_PER_TERM, _SMALL_SCALE_RUNS_PER_TERM, _RUNS_PER_SPARE = 1.4, 1.2, 20
_LENSED_COST = by_name(ombh2=1, omch2=1, theta=1, tau=1.5, logA=1.5, ns=1.5)
# Without large-scale polarisation, tau all but only scales the spectra, and theta slides them.
_SMALL_SCALE_COST = by_name(ombh2=1, omch2=1, theta=1.5, tau=99, logA=1.5, ns=1.5)


@cached_njit()
def within(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Whether each row lies in the box, in a tenth of the time that NumPy takes for a few rows."""
    inside = np.ones(len(points), np.bool_)
    for row in range(len(points)):
        for axis in range(points.shape[1]):
            inside[row] &= box[0, axis] <= points[row, axis] <= box[1, axis]
    return inside


@cached_njit()
def _legendre_terms(points: np.ndarray, box: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Products of Legendre polynomials, each of unit variance over the box."""
    terms = np.ones((len(powers), len(points)))
    legendre = np.ones((powers.max() + 2, len(points)))
    for axis in range(powers.shape[1]):
        low, high = box[0, axis], box[1, axis]
        is_log = axis in (OMBH2, OMCH2, THETA)  # The peaks respond to their logarithms.
        width = np.log(high / low) if is_log else high - low
        for point, x in enumerate(points[:, axis]):
            legendre[1, point] = 2 * (np.log(x / low) if is_log else x - low) / width - 1
        for n in range(1, len(legendre) - 1):
            for point, z in enumerate(legendre[1]):
                rising = (2 * n + 1) * z * legendre[n, point] - n * legendre[n - 1, point]
                legendre[n + 1, point] = rising / (n + 1)
        for term, order in enumerate(powers[:, axis]):
            norm = np.sqrt(2 * order + 1)
            for point in range(len(points) if order else 0):
                terms[term, point] *= norm * legendre[order, point]
    return terms.T


@dataclass(frozen=True)
class Domain:
    """The box of parameters inside which an emulator may be used, and how finely it is trained.

    The default ``ell_boost`` samples every tenth multipole, which resolves most modes. For finer
    ones, unlensed training can add every multipole up to ``every_ell_to``. Large-scale
    polarisation needs higher powers of tau than the rest, which ``tau_degree`` adds. Lensed
    data without it are served by far fewer terms, if ``small_scales`` is set.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    degree: int
    lensed: bool
    ell_boost: float = 5
    every_ell_to: int = 0
    tau_degree: int = 0
    small_scales: bool = False

    @classmethod
    def of(cls, box: np.ndarray, **options: Any) -> Domain:
        """The domain of a box of shape (2, 6). The options are the other fields."""
        low, high = box.tolist()
        return cls(tuple(low), tuple(high), **options)

    def with_box(self, box: np.ndarray) -> Domain:
        """The same training in another box."""
        low, high = box.tolist()
        return replace(self, low=tuple(low), high=tuple(high))

    @cached_property
    def box(self) -> np.ndarray:
        return np.array([self.low, self.high])

    @cached_property
    def powers(self) -> np.ndarray:
        """The order along each axis of each term. Axes that matter little get fewer."""
        # The power law reaches the kernel only through lensing.
        lensed_cost = _SMALL_SCALE_COST if self.small_scales else _LENSED_COST
        cost = lensed_cost if self.lensed else np.ones(len(AXES[BACKGROUND]))
        orders = np.array(list(itertools.product(range(self.degree + 1), repeat=len(cost))))
        orders = orders[orders @ cost <= self.degree]
        higher = np.arange(orders[:, TAU].max() + 1, self.tau_degree + 1)
        return np.vstack([orders, np.outer(higher, np.arange(len(cost)) == TAU)])

    def contains(self, points: np.ndarray) -> np.ndarray:
        return within(points, self.box)

    def terms(self, points: np.ndarray) -> np.ndarray:
        """The polynomial's terms at points of shape (n, 6). Points outside the box are refused."""
        if np.count_nonzero(self.contains(points)) < len(points):
            row, axis = np.argwhere(points != points.clip(*self.box))[0]
            raise CmbnbError(
                f"{AXES[axis]} = {points[row, axis]:g} is outside the emulator's domain, "
                f"[{self.low[axis]:g}, {self.high[axis]:g}]; train it on a wider one"
            )
        return _legendre_terms(points, self.box, self.powers)

    def random_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.box[0], self.box[1], (count, len(AXES)))

    def training_points(self) -> np.ndarray:
        """Points that pin the polynomial down: each is where the earlier ones say least."""
        candidates = self.random_points(4000, np.random.default_rng(0))
        terms = self.terms(candidates)
        # Favour the middle of the box, where the posterior is, over its corners.
        radius = np.linalg.norm(terms[:, self.powers.sum(axis=1) == 1], axis=1)
        terms *= np.exp(-(radius**2) / 6)[:, None]
        covariance = 1e4 * np.eye(len(self.powers))
        chosen: list[int] = []
        runs_per_term = _SMALL_SCALE_RUNS_PER_TERM if self.small_scales else _RUNS_PER_TERM
        for _ in range(round(runs_per_term * len(self.powers))):
            variance = np.sum(terms @ covariance * terms, axis=1)
            variance[chosen] = 0
            chosen.append(best := int(variance.argmax()))
            gain = covariance @ terms[best]
            covariance -= np.outer(gain, gain) / (1 + variance[best])
        return candidates[chosen]


@dataclass(frozen=True, repr=False)
class Emulator(Brief):
    """Kernels at the training points, and the least-squares fit that interpolates them.

    ``responses`` (runs, 3, len(ell), len(nodes)), in uK^2 per unit P, and ``offsets`` (runs, 3,
    len(ell)) have exp(-2 tau) taken out, and the offsets the amplitude too. ``background`` (terms,
    2) holds the coefficients of ln H0 and of the ln of the distance in units of the typical one.
    ``solver`` (terms, runs) turns any quantity at the training points into coefficients.
    """

    theory: Theory
    domain: Domain
    ell: np.ndarray
    nodes: np.ndarray
    responses: np.ndarray
    offsets: np.ndarray
    background: np.ndarray
    solver: np.ndarray

    def _stretch(self, point: np.ndarray) -> float:
        return np.exp(self.domain.terms(point[None])[0] @ self.background[:, LN_DISTANCE])

    def nodes_at(self, point: np.ndarray) -> np.ndarray:
        """The wavenumbers in 1/Mpc for which the nodes stand, at one point."""
        return self.nodes / self._stretch(point)

    def kernel(self, point: np.ndarray) -> Kernel:
        """The whole kernel at one point of the six parameters, ready for any P(k)."""
        point = np.asarray(point, dtype=float)
        weights = self.domain.terms(point[None])[0] @ self.solver * np.exp(-2 * point[TAU])
        return Kernel(
            self.ell,
            self.nodes_at(point),
            np.tensordot(weights.astype(np.float32), self.responses, 1),
            np.tensordot(weights, self.offsets, 1) * np.exp(point[LOG_A]) * 1e-10,
            grids.TYPICAL_DISTANCE * self._stretch(point),
        )


def _run_at(theory: Theory, domain: Domain, nodes: np.ndarray, point: np.ndarray) -> kernels.Run:
    model, power = theory.model_at(point)
    lensed_by, accuracy = power if theory.lensed else None, theory.accuracy(domain.ell_boost)
    run = kernels.Run(model, nodes, theory.lmax, accuracy, lensed_by)
    return replace(run, comoving=True, every_ell_to=domain.every_ell_to)


def _kernel_or_refusal(run: kernels.Run) -> Kernel | CmbnbError:
    """CAMB refuses a rare extreme cosmology."""
    try:
        return run.kernel()
    except CmbnbError as refusal:
        return refusal


def _announce(runs: list[kernels.Run]) -> None:
    # A run that CAMB refused is never cached, and is no reason to speak.
    missing = [run for run in runs if not run.is_cached]
    if len(missing) > len(runs) // _RUNS_PER_SPARE:
        seconds = sum(run.cpu_seconds for run in missing) / cores() ** 0.75
        wait = (
            f"{seconds / 60:.0f} minutes" if seconds > 100 else f"{max(seconds, 10) // 10:.0f}0 s"
        )
        announce(
            f"Training an emulator on {len(missing)} runs of CAMB, which takes roughly {wait}. "
            "Later fits find them in the cache."
        )


def train(theory: Theory, domain: Domain, *, executor: Executor | None = None) -> Emulator:
    """Run CAMB at the domain's training points, on ``executor`` if one is given.

    Each run is cached as it ends, so training that is interrupted resumes where it stopped.
    :func:`~cmbnb.primordial.fit` does this when it has to.

    Parameters
    ----------
    theory
        What to compute, such as ``cmbnb.primordial.theory.theory_for(likelihood)``.
    domain
        The box of parameters to cover, such as ``result.domain`` of a fit.

    Returns
    -------
    :class:`~cmbnb.primordial.emulator.Emulator`
    """
    points, nodes = domain.training_points(), grids.covering_nodes(theory.lmax)
    runs = [_run_at(theory, domain, nodes, point) for point in points]
    _announce(runs)
    outcomes = run_all(_kernel_or_refusal, runs, executor=executor, label="Training the emulator")
    ell, responses, refusals = np.empty(0), np.empty(0), 0
    used: list[np.ndarray] = []
    offsets, background = [], []
    for point, run, kernel in zip(points, runs, outcomes, strict=True):
        if isinstance(kernel, CmbnbError):
            # There are more runs than terms, so a few can be spared.
            if (refusals := refusals + 1) > len(points) // _RUNS_PER_SPARE:
                raise kernel
            continue
        if not used:
            ell, responses = kernel.ell, np.empty((len(points), *kernel.response.shape), np.float32)
        response, offset = kernel.response, kernel.offset
        if not np.array_equal(kernel.ell, ell):
            spline = CubicSpline(kernel.ell, np.eye(len(kernel.ell)))(ell)
            response, offset = spline @ response, offset @ spline.T
        responses[len(used)] = response * float(np.exp(2 * point[TAU]))
        offsets.append(offset * np.exp(2 * point[TAU] - point[LOG_A]) * 1e10)
        background.append(np.log([run.model.H0, kernel.distance / grids.TYPICAL_DISTANCE]))
        used.append(point)
    solver = np.linalg.pinv(domain.terms(np.array(used)))
    responses, coefficients = responses[: len(used)], solver @ np.array(background)
    return Emulator(theory, domain, ell, nodes, responses, np.array(offsets), coefficients, solver)
