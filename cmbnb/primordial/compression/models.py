"""A model P(k) as users give it, turned into checked values on a grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbnb.cosmology import Power
from cmbnb.datasets.power_table import PowerTable
from cmbnb.errors import CmbnbError
from cmbnb.primordial import grids

MAX_WAVENUMBERS = 50_000
FUNCTION_RANGE = (1e-4, 0.5)
"""Where a function has to work, in 1/Mpc. No table has to cover more."""

STEP, DENSE_STEP = 0.001, 4e-5
"""The steps in ln k at which one function is called at first, and if those are too coarse."""

CHUNK_VALUES = 1_000_000
"""A batch is taken about this many values at a time, which bounds the memory."""

_VALUES_PER_CALL = 2_000_000


@dataclass(frozen=True)
class Samples:
    """``power`` (models, len(k)) at ascending ``k``, to be joined by straight lines in ln k.

    ``rows`` are the indices of the values that were given; any others are interpolated.
    ``tensor`` is each model's power in gravitational waves, if the models predict any.
    """

    k: np.ndarray
    power: np.ndarray
    rows: np.ndarray
    is_batch: bool
    tensor: np.ndarray | None = None


def without_rounding(table: PowerTable) -> PowerTable | None:
    """A smooth curve through a table that is a staircase for lack of digits, or else None."""
    seen = (table.k > FUNCTION_RANGE[0]) & (table.k < FUNCTION_RANGE[1]) & (table.power > 0)
    edges = np.flatnonzero(seen[1:] & (np.diff(table.power) != 0))
    jumps = np.abs(np.diff(table.power))[edges]
    if len(edges) < 3 or len(edges) > 0.75 * seen.sum():
        return None
    # Most stairs are one unit of the last digit high.
    digits = np.log10(jumps)
    if np.mean(np.abs(digits - digits.round()) < 1e-3) < 0.5:
        return None
    # The true curve crosses each stair at half its height.
    k = np.sqrt(table.k[edges] * table.k[edges + 1])
    halfway = PowerTable(k, (table.power[edges] + table.power[edges + 1]) / 2)
    near = np.abs(halfway(table.k) - table.power) < np.median(jumps)
    return PowerTable(table.k, np.where(near, halfway(table.k), table.power))


def _grid(low: float, high: float, step: float) -> np.ndarray:
    return grids.uneven(np.geomspace(low, high, 2 + int(np.log(high / low) / step)))


def _from_table(table: PowerTable, limits: np.ndarray) -> Samples:
    low, high = table.k[[0, -1]].clip(*limits)
    given = np.unique(table.k.clip(low, high))
    filling = _grid(low, high, STEP)
    # Only gaps are filled, so that straight lines follow the table's own power laws.
    below, fraction = grids.bracket(given, filling)
    in_gap = (np.diff(np.log(given))[below] > 5 * STEP) & (np.abs(fraction - 0.5) < 0.49)
    k = np.union1d(given, filling[in_gap])
    return Samples(k, table(k)[None], np.searchsorted(k, given), is_batch=False)


def _as_numbers(values: object, name: str) -> np.ndarray:
    try:
        if np.iscomplexobj(array := np.asarray(values)):
            raise TypeError("NumPy would discard the imaginary part")
        return array if array.dtype.kind == "f" else array.astype(float)
    except TypeError, ValueError:
        raise CmbnbError(f"{name} must be an array of real numbers, with equal rows") from None


def _from_arrays(model: Any, wavenumbers: np.ndarray, limits: np.ndarray) -> Samples:
    k, power = _as_numbers(wavenumbers, "k").astype(float), _as_numbers(model, "P(k)")
    if k.ndim != 1:
        raise CmbnbError(f"k has shape {k.shape}; give one flat list of wavenumbers")
    if power.ndim == 0:
        power = np.full(len(k), power)
    if power.ndim > 2 or power.shape[-1] != len(k) or not power.size:
        raise CmbnbError(f"P(k) has shape {power.shape}; give ({len(k)},) or (models, {len(k)})")

    hidden = np.ma.getmaskarray(wavenumbers)
    if np.ma.is_masked(model):
        mask = np.atleast_2d(np.ma.getmaskarray(model))
        if (mask != mask[0]).any():
            raise CmbnbError("the models are masked at different k; mask them alike, or pass each")
        hidden = hidden | mask[0]
    if not (np.isfinite(k) & (k > 0))[~hidden].all() or (~hidden).sum() < 2:
        raise CmbnbError("k must have two or more values, all positive and finite, in 1/Mpc")
    order = np.flatnonzero(~hidden)[np.argsort(k[~hidden])]
    # One row beyond each limit is kept, to interpolate with.
    start, stop = np.searchsorted(k[order], limits * [1 + 1e-12, 1 - 1e-12])
    order = order[max(start - 1, 0) : stop + 1]
    if not np.array_equal(order, np.arange(len(k))):
        is_slice = len(order) and (np.diff(order) == 1).all()
        if len(order) > 1 and (np.diff(order) == -1).all():  # Slices spare a copy of the batch.
            k, power, order, is_slice = k[::-1], power[..., ::-1], len(k) - 1 - order, True
        columns = slice(order[0], order[-1] + 1) if is_slice else order
        k, power = k[columns], power[..., columns]
    if not np.diff(k).all():
        raise CmbnbError(f"k = {k[np.diff(k).argmin()]:g} is listed twice; keep one")
    return Samples(k, np.atleast_2d(power), np.arange(len(k)), is_batch=power.ndim == 2)


def _working_range(model: Power, k: np.ndarray) -> np.ndarray:
    """The stretch of ``k`` around :data:`FUNCTION_RANGE` on which a function gives a spectrum."""

    def works(part: np.ndarray) -> bool:
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(model(part), dtype=float)
        except ValueError, ArithmeticError:  # Such as an interpolator's, outside its table.
            return False
        return bool((np.isfinite(values) & (values >= 0)).all())

    def last_working(outward: np.ndarray) -> int:
        good, bad = 0, len(outward) + 1
        count = len(outward)
        while bad - good > 1:
            good, bad = (count, bad) if works(np.sort(outward[:count])) else (good, count)
            count = (good + bad) // 2
        return good

    below, above = k[k < FUNCTION_RANGE[0]][::-1], k[k > FUNCTION_RANGE[1]]
    low = below[: last_working(below)].min(initial=FUNCTION_RANGE[0])
    return np.array([low, above[: last_working(above)].max(initial=FUNCTION_RANGE[1])])


def _call(model: Power, k: np.ndarray) -> Any:
    try:
        with np.errstate(over="ignore", under="ignore"):
            return model(k)
    except CmbnbError:
        raise
    except (TypeError, ValueError) as error:
        raise CmbnbError(
            f"P(k) failed on an array of k from {k[0]:.2g} to {k[-1]:.2g}/Mpc ({error}); make it "
            "cover that range, and wrap it in numpy.vectorize if it takes one k at a time"
        ) from error


def _call_in_pieces(model: Power, k: np.ndarray, count: int) -> Any:
    """A function's batch of ``count`` models. A large one is kept in the precision of its scores.

    Neighbouring pieces share a wavenumber. A function that disagrees with itself there depends on
    its whole grid or on chance, and is called once instead.
    """
    width = max(8, _VALUES_PER_CALL // max(count, 1))
    if width >= len(k):
        return _call(model, k)
    power = np.empty((count, len(k)), np.float32)
    for start in range(0, len(k) - 1, width):
        columns = slice(start, start + width + 1)
        piece, target = _call(model, k[columns]), power[:, columns]
        if np.ma.is_masked(piece) or np.shape(piece) != target.shape:
            return _call(model, k)
        shared = target[:, 0].copy()
        with np.errstate(over="ignore", under="ignore"):
            target[:] = _as_numbers(piece, "P(k)")
        if start and not np.allclose(target[:, 0], shared, rtol=3e-7, atol=0, equal_nan=True):
            return _call(model, k)
    return power


def sample_model(
    model: Power | np.ndarray,
    k: np.ndarray | None,
    nodes: np.ndarray,
    limits: np.ndarray,
    step: float = STEP,
) -> Samples:
    """The model within ``limits``: at ``k``, at its own rows, or on a grid that suits ``nodes``."""
    if k is not None:
        if np.size(_as_numbers(k, "k")) > MAX_WAVENUMBERS:
            raise CmbnbError(f"k must be a list of at most {MAX_WAVENUMBERS} wavenumbers")
        return _from_arrays(
            _call(model, np.array(k, float)) if callable(model) else model, k, limits
        )
    if isinstance(model, PowerTable):
        return _from_table(model, limits)
    if not callable(model):
        raise CmbnbError("an array of P(k) needs its wavenumbers; pass them as k")
    shape = np.shape(_call(model, np.array(FUNCTION_RANGE)))
    low, high = _working_range(model, np.unique(nodes.clip(*limits))).clip(*limits)
    if len(shape) == 2:
        k = np.unique(grids.subdivided(nodes, 4).clip(low, high))
        return _from_arrays(_call_in_pieces(model, k, shape[0]), k, limits)
    k = _grid(low, high, step)
    return _from_arrays(_call(model, k), k, limits)


def require_valid(samples: Samples, row: int) -> None:
    """Refuse one model that has been found to be bad, with the cause."""
    prefix = f"model {row}: " if samples.is_batch else ""
    try:
        PowerTable(samples.k, samples.power[row])
    except CmbnbError as error:
        raise CmbnbError(f"{prefix}{error}") from None
    raise CmbnbError(f"{prefix}P(k) is far from a curvature spectrum of about 2e-9")
