"""Simulate many skies, and estimate alpha_3 from each."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np

from cmbnb.errors import CmbnbError
from cmbnb.gaussianity import likelihood, oscillator
from cmbnb.gaussianity.eigenmodes import BandModel, Modes
from cmbnb.gaussianity.intervals import Estimate, summarise
from cmbnb.gaussianity.likelihood import Grid, Method
from cmbnb.parallel import run_all

Skies = Callable[[np.random.Generator, int], np.ndarray | list[np.ndarray]]
"""Draws a number of skies, as data of shape (skies, blocks, n) or a list of each band's xi."""

_BATCH = 500
_GRID = Grid()


@dataclass(frozen=True, eq=False)
class _GaussianSkies:
    cholesky: np.ndarray

    def __call__(self, rng: np.random.Generator, count: int) -> np.ndarray:
        white = _draw_white(self.cholesky.shape, rng, count)
        return (white.swapaxes(0, 1) @ self.cholesky.mT).swapaxes(0, 1)


def gaussian_skies(model: BandModel) -> Callable[[np.random.Generator, int], np.ndarray]:
    """Return a source of Gaussian data, signal plus noise, at the fiducial band powers."""
    return _GaussianSkies(model.cholesky)


def injected_skies(
    model: BandModel, modes: Sequence[Modes], alpha3: float
) -> Callable[[np.random.Generator, int], np.ndarray]:
    """Return a source of data whose signal follows eq 20 in each of `modes`, in all bands at once.

    The covariance stays the fiducial one. Noise and the signal's weaker modes are Gaussian.
    """
    patterns, remainders = [], []
    for block, covariance in enumerate(model.covariance()):
        columns = []
        for band, factors in zip(modes, model.factors, strict=True):
            # U is the sum of (U e)(U e)^T / lambda over its modes, and lambda = |F^T e|^2.
            overlap = factors[block].T @ band.vectors[block]
            unit = overlap / np.maximum(np.linalg.norm(overlap, axis=0), 1e-300)
            columns.append(np.sqrt(band.power) * factors[block] @ unit)
        patterns.append(np.hstack(columns))
        remainders.append(covariance - patterns[-1] @ patterns[-1].T)
    if min(band.signal_to_noise.min(initial=1) for band in modes) < 1e-6:
        raise CmbnbError("inject only into modes with signal; use min_signal_to_noise >= 1e-6")
    return partial(_draw_injected, np.linalg.cholesky(remainders), patterns, alpha3)


def independent_modes(modes: Sequence[Modes], alpha3: float) -> Skies:
    """Return a source that draws each band's xi on its own, just as the exact likelihood assumes.

    No set of visibilities lies behind them, so this checks only that the method is self-consistent.
    """
    return partial(_draw_modes, [band.signal_to_noise for band in modes], alpha3)


def simulate(
    modes: Sequence[Modes],
    skies: Skies,
    count: int,
    *,
    seed: int,
    method: Method = "exact",
    grid: Grid = _GRID,
    per_band: bool = False,
    executor: Executor | None = None,
) -> Estimate:
    """Estimate alpha_3 from each of `count` simulated skies.

    Skies are drawn and analysed 500 at a time, so memory grows only by the four results per sky.

    Parameters
    ----------
    modes
        Each band's eigenmodes.
    skies
        The source of skies, such as `gaussian_skies(model)`.
    count
        The number of skies.
    seed
        The same seed gives the same skies, on any executor.
    method, grid
        As for `likelihood.analyse`. A grid too coarse for the posteriors is refused.
    per_band
        Give arrays of shape (count, bands + 1), with each band and then the joint estimate.
        By default they hold the joint estimate alone.
    executor
        Where to run: a thread pool, a process pool or Dask's ``client.get_executor()``.
    """
    if count < 1:
        raise CmbnbError(f"count is {count}; simulate at least one sky")
    information = max(np.sum((1 - 1 / (1 + band.signal_to_noise)) ** 2) / 2 for band in modes)
    if grid.log_step * np.sqrt(information) > 1.5:
        raise CmbnbError("the grid is too coarse for these band powers; raise Grid(powers=...)")
    if isinstance(skies, _GaussianSkies):
        # e . (L w) = (L^T e) . w saves a matrix product for every sky.
        upper = skies.cholesky.mT
        modes = [replace(b, vectors=[u @ e for u, e in zip(upper, b.vectors)]) for b in modes]
        skies = partial(_draw_white, upper.shape)
    task = partial(_batch, modes, skies, count, seed, method, grid, per_band)
    batches = run_all(task, range(0, count, _BATCH), executor=executor, label="Skies")
    return Estimate(*np.concatenate(list(batches), axis=1))


def _batch(
    modes: Sequence[Modes],
    skies: Skies,
    count: int,
    seed: int,
    method: Method,
    grid: Grid,
    per_band: bool,
    start: int,
) -> np.ndarray:
    drawn = skies(np.random.default_rng([seed, start]), min(_BATCH, count - start))
    amplitudes = drawn if isinstance(drawn, list) else [band.project(drawn) for band in modes]
    curves = likelihood.marginals(modes, amplitudes, method=method, grid=grid)
    joint = likelihood.joint(curves)
    # A Gaussian of peak 1 sums to 2.5 when its standard deviation is one step of the grid.
    if np.median(joint.sum(axis=1)) < 2:
        raise CmbnbError("the grid is too coarse for alpha_3; raise its alphas or lower its limit")
    curves = np.hstack([curves, joint[:, None]]) if per_band else joint
    return np.array(astuple(summarise(grid.alpha, curves)))


def _draw_white(shape: tuple[int, ...], rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.standard_normal((count, *shape[:2]))


def _unit_variance(alpha3: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    sigma0 = (1 + 6 * alpha3**2) ** -0.5
    return oscillator.sample(oscillator.amplitudes(alpha3), shape, sigma0=sigma0, rng=rng)


def _draw_injected(
    remainder: np.ndarray,
    patterns: list[np.ndarray],
    alpha3: float,
    rng: np.random.Generator,
    count: int,
) -> np.ndarray:
    data = _GaussianSkies(remainder)(rng, count)
    for block, pattern in enumerate(patterns):
        data[:, block] += _unit_variance(alpha3, (count, pattern.shape[1]), rng) @ pattern.T
    return data


def _draw_modes(
    bands: list[np.ndarray], alpha3: float, rng: np.random.Generator, count: int
) -> list[np.ndarray]:
    signal_sd = np.sqrt(np.concatenate(bands))
    shape = count, len(signal_sd)
    xi = signal_sd * _unit_variance(alpha3, shape, rng) + rng.standard_normal(shape)
    return np.split(xi, np.cumsum([len(band) for band in bands])[:-1], axis=1)
