"""Simulate many skies, and estimate alpha_3 from each."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np

from cmbnb.errors import CmbnbError
from cmbnb.gaussianity import likelihood
from cmbnb.gaussianity.eigenmodes import BandModel, Eigenmodes
from cmbnb.gaussianity.intervals import Estimate, summarise
from cmbnb.gaussianity.likelihood import Grid, Method
from cmbnb.parallel import run_all
from cmbnb.progress import progress

type Skies = Callable[[np.random.Generator, int], np.ndarray | list[np.ndarray]]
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
    """Return a source of Gaussian data, signal plus noise, at the model's fiducial band powers.

    It takes a generator and a count, and gives data of shape (count, blocks, n).
    """
    return _GaussianSkies(model.cholesky)


@progress("Simulating")
def simulate(
    modes: Sequence[Eigenmodes],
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
        A function of a generator and a count, such as `gaussian_skies(model)`. It gives data of
        shape (count, blocks, n), or a list of each band's amplitudes, of shape (count, modes).
    count
        The number of skies.
    seed
        The same seed gives the same skies, on any executor.
    method, grid
        As for `likelihood.fit_bands`. A grid too coarse for the posteriors is refused.
    per_band
        Give arrays of shape (count, bands + 1), with each band and then the joint estimate.
        By default they hold the joint estimate alone.
    executor
        Where to run: a thread pool, a process pool or Dask's ``client.get_executor()``.

    Returns
    -------
    :class:`~cmbnb.gaussianity.intervals.Estimate`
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
    modes: Sequence[Eigenmodes],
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
