"""Test any P(k) against mode amplitudes, with no C_l likelihood and no CAMB."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cmbnb.cosmology import PIVOT, Power, PowerLaw
from cmbnb.datasets.power_table import PowerTable
from cmbnb.errors import CmbnbError
from cmbnb.primordial import grids
from cmbnb.storage import data_file, load_arrays, save_arrays

FILE_NAME = "compressed.npz"
MAX_WAVENUMBERS = 50_000
FUNCTION_RANGE = (1e-4, 0.5)
"""The wavenumbers at which a function is called, in 1/Mpc. No table has to cover more."""

_KIND, _VERSION = "compressed likelihood", 1
_CHUNK_VALUES = 1_000_000
_DENSE_POINTS = 200_000


@dataclass(frozen=True)
class Projection:
    """How a model compares with the data. For a batch, every field has a row for each model.

    ``delta_chi2`` is the model's chi^2 minus the best power law's, with the cosmology, amplitude
    and tilt refitted in both. In ``delta_chi2_as_given`` the model keeps its own amplitude and
    tilt. ``signal`` is the chi^2 by which these data could tell the model from a power law, and
    ``captured_fraction`` the part of it that lies in the modes. Where that is less than
    ``required_fraction``, ``accepted`` is false and both differences are NaN.
    """

    amplitudes: np.ndarray
    delta_chi2: np.ndarray
    delta_chi2_as_given: np.ndarray
    signal: np.ndarray
    captured_fraction: np.ndarray
    required_fraction: np.ndarray
    accepted: np.ndarray


def required_fraction(signal: np.ndarray) -> np.ndarray:
    """The least captured fraction that keeps a chi^2 right to 0.5 or 10%, whichever is larger.

    A signal L outside the modes would have changed the chi^2 by L, give or take 2 sqrt(L) from the
    noise. The threshold is highest, 99%, at a signal of 5, and tends to 90% for strong ones.
    """
    allowed = (np.sqrt(1 + np.maximum(0.5, 0.1 * signal)) - 1) ** 2
    return 1 - allowed / np.maximum(signal, allowed)


def _overlap(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    """int dlnk W_i W_j over the span of ``second``, between the windows on two sets of nodes."""
    edges = np.log(np.union1d(first.clip(second[0], second[-1]), second))
    # Two Gauss points in each interval integrate a product of straight lines exactly.
    steps = np.diff(edges)
    k = np.exp(edges[:-1] + steps * (0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3))).ravel()
    (i, u), (j, v) = grids.bracket(first, k), grids.bracket(second, k)
    values = np.r_[(1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v] * np.tile(steps / 2, 8)
    places = np.r_[i, i, i + 1, i + 1], np.r_[j, j + 1, j, j + 1]
    return sparse.csr_array((values, places), shape=(len(first), len(second)))


@dataclass(frozen=True)
class CompressedLikelihood:
    """A data set reduced to a Gaussian in a few numbers, with the cosmology marginalised.

    The numbers are ln A and ns, as offsets from ``power``, and then the amplitudes of ``modes``
    (modes, len(k)). ``mean`` and ``covariance`` omit ns if the fit held it fixed. ``response``
    (rank, len(k)) takes dP/P at the nodes ``k`` to the data in units of their errors. A model has
    to be known over ``k_range``.
    """

    name: str
    k: np.ndarray
    k_range: np.ndarray
    power: PowerLaw
    modes: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    response: np.ndarray

    @property
    def amplitudes(self) -> np.ndarray:
        """The measured amplitudes of the modes."""
        return self.mean[len(self.mean) - len(self.modes) :]

    def save(self, folder: Path) -> None:
        """Write ``compressed.npz`` in ``folder``."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays["power"] = [self.power.amplitude, self.power.ns]
        arrays |= {name: arrays[name].astype(np.float32) for name in ("modes", "response")}
        save_arrays(folder / FILE_NAME, arrays, kind=_KIND, version=_VERSION, compress=True)

    @cached_property
    def _algebra(self) -> tuple[np.ndarray, ...]:
        """Matrices that take a model, in turn, to the data, to the fitted numbers and to chi."""
        line = np.array([np.ones(len(self.k)), np.log(self.k / PIVOT)])
        shapes = np.vstack([line[: len(self.mean) - len(self.modes)], self.modes])
        # In this basis the data run over the baseline, then the modes, then all that is lost.
        axes, images = np.linalg.qr(self.response @ shapes.T, mode="complete")
        response, to_numbers = axes.T @ self.response, np.linalg.pinv(images[: len(shapes)])
        power_laws = to_numbers @ response[: len(shapes)] @ line.T
        whitener = np.linalg.inv(np.linalg.cholesky(self.covariance))
        # And in this one, only the first two components of chi depend on the power law.
        whitener = np.linalg.qr(whitener @ power_laws, mode="complete").Q.T @ whitener
        density = np.linalg.solve(_overlap(self.k, self.k).toarray(), response.T)
        return density, response @ line[1], to_numbers, power_laws, whitener

    def _project(self, k: np.ndarray, power: np.ndarray) -> Projection:
        density, tilt, to_numbers, power_laws, whitener = self._algebra
        to_data = (_overlap(k, self.k) @ density).astype(np.float32)
        # The data are linear in P, not in the tilt, so each model is compared with the power law
        # that is nearest to it where the data have weight.
        line = np.c_[np.ones(len(k)), np.log(k / PIVOT)]
        information = np.sum(self.response**2, axis=0) / grids.widths(self.k) ** 2
        root = np.sqrt(np.interp(k, self.k, information, 0, 0) * grids.widths(k))
        to_line = (np.linalg.pinv(line * root[:, None]) * root).T.astype(np.float32)
        to_fit, to_chi = (m.T.astype(np.float32) for m in (to_numbers, whitener @ to_numbers))

        count, kept, baseline = len(power), len(self.mean), len(self.mean) - len(self.modes)
        numbers = np.empty((count, len(self.mean)), dtype=np.float32)
        offsets, leading = np.empty((count, 2)), np.empty((count, min(2, len(self.mean))))
        delta_chi2, captured, lost = np.empty((3, count))
        data_chi, reference = (whitener @ self.mean).astype(np.float32), 1 / self.power(k)
        size = max(1, _CHUNK_VALUES // len(k))
        for start in range(0, count, size):
            rows = slice(start, start + size)
            with np.errstate(all="ignore"):
                departure = np.log(power[rows] * reference, dtype=np.float32)
                offsets[rows] = nearest = departure @ to_line
            _require_plausible(nearest, power[rows], k, start)
            departure -= nearest @ line.T.astype(np.float32)
            np.exp(departure, out=departure)
            departure -= 1
            data = departure @ to_data
            numbers[rows], chi = data[:, :kept] @ to_fit, data[:, :kept] @ to_chi
            if baseline == 1:
                # With ns held fixed, a tilt too is a signal for the modes to capture.
                data += nearest[:, 1:] * tilt.astype(np.float32)
            captured[rows] = np.vecdot(data[:, baseline:kept], data[:, baseline:kept])
            lost[rows] = np.vecdot(data[:, kept:], data[:, kept:])
            delta_chi2[rows] = np.vecdot(chi[:, 2:], chi[:, 2:] - 2 * data_chi[2:])
            leading[rows] = chi[:, :2] - data_chi[:2]

        leading += offsets @ (whitener @ power_laws)[:2].T
        numbers += offsets.astype(np.float32) @ power_laws.T.astype(np.float32)
        signal = captured + lost
        # A power law leaves only rounding error, which nothing needs to capture.
        fraction = np.where(signal > 1e-4, captured / np.maximum(signal, 1e-4), 1.0)
        threshold = required_fraction(signal)
        delta_chi2[~(fraction >= threshold)] = np.nan
        return Projection(
            amplitudes=numbers[:, len(self.mean) - len(self.modes) :],
            delta_chi2=delta_chi2,
            delta_chi2_as_given=delta_chi2 + np.vecdot(leading, leading),
            signal=signal,
            captured_fraction=fraction,
            required_fraction=threshold,
            accepted=fraction >= threshold,
        )


def _require_plausible(nearest: np.ndarray, power: np.ndarray, k: np.ndarray, start: int) -> None:
    """Refuse models whose nearest power law is undefined or absurd. A bad value spoils that fit."""
    for row in np.flatnonzero(~(np.abs(nearest[:, 0]) < 4.5))[:1]:
        try:
            PowerTable(k, power[row])
        except CmbnbError as error:
            raise CmbnbError(f"model {start + row}: {error}") from None
        raise CmbnbError(f"model {start + row} is far from a curvature spectrum of about 2e-9")


def load(onto: str | Path = "planck2018") -> CompressedLikelihood:
    """A compressed likelihood that ships with the project, or the one in the folder of a fit."""
    folders = {p.parent.name: p.parent for p in data_file("products").glob(f"*/{FILE_NAME}")}
    wanted = set(str(onto).lower().replace("+", " ").replace(",", " ").split())
    shipped = [folder for name, folder in folders.items() if set(name.split("+")) == wanted]
    path = (shipped[0] if shipped and isinstance(onto, str) else Path(onto)) / FILE_NAME
    if not path.is_file():
        names = " or ".join(sorted(name.replace("+", ",") for name in folders))
        raise CmbnbError(f"cannot project onto {str(onto)!r}; give the folder of a fit, or {names}")
    arrays: dict[str, Any] = load_arrays(path, kind=_KIND, version=_VERSION)
    arrays |= {"name": str(arrays["name"]), "power": PowerLaw(*arrays["power"].tolist())}
    arrays |= {name: arrays[name].astype(float) for name in ("modes", "response")}
    return CompressedLikelihood(**arrays)


def _sampled(
    model: Power | np.ndarray, k: np.ndarray | None, onto: CompressedLikelihood
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending wavenumbers that cover the modes, and the model's values at them."""
    if k is None:
        if not callable(model):
            raise CmbnbError("an array of P(k) needs its wavenumbers; pass them as k")
        nodes = np.arange(len(onto.k))
        k = np.exp(np.interp(np.arange(4 * nodes[-1] + 1) / 4, nodes, np.log(onto.k)))
        k = np.unique(k.clip(*FUNCTION_RANGE))
        if not isinstance(model, PowerTable) and _is_too_fine(model, k):
            dense = np.geomspace(k[0], k[-1], _DENSE_POINTS)
            model = PowerTable(dense, model(dense))
        if isinstance(model, PowerTable):
            return k, _table_averages(model, k, onto)
    k = np.asarray(k, dtype=float)
    if k.ndim != 1 or len(k) > MAX_WAVENUMBERS:
        raise CmbnbError(f"k must be a list of at most {MAX_WAVENUMBERS} wavenumbers")
    PowerTable(k, np.full(len(k), 2e-9)).require_range(*onto.k_range)
    power = np.asarray(model(k) if callable(model) else model)
    if power.ndim == 0:
        power = np.full(len(k), power)
    if power.ndim > 2 or power.shape[-1] != len(k):
        raise CmbnbError(f"P(k) has shape {power.shape}; give ({len(k)},) or (models, {len(k)})")
    if not (np.diff(k) > 0).all():
        order = np.argsort(k)
        k, power = k[order], power[..., order]
        if not np.diff(k).all():
            raise CmbnbError(f"k = {k[np.diff(k).argmin()]:g} is listed twice; keep one")
    return k, power


def _is_too_fine(model: Power, k: np.ndarray) -> bool:
    """Whether one model does something between the ``k`` that straight lines would miss."""
    try:
        values, share = np.asarray(model(k)), (np.sqrt(5) - 1) / 2
    except (TypeError, ValueError) as error:
        raise CmbnbError(
            f"P(k) failed on an array of k from {k[0]:.2g} to {k[-1]:.2g}/Mpc ({error}); make it "
            "cover that range, and wrap it in numpy.vectorize if it takes one k at a time"
        ) from error
    if values.shape != k.shape:
        return False
    between = model(k[:-1] * (k[1:] / k[:-1]) ** share)
    miss = np.abs(between - values[:-1] - share * np.diff(values))
    return bool((miss > 2e-3 * np.abs(between))[k[1:] > 1e-3].any())


def _table_averages(table: PowerTable, k: np.ndarray, onto: CompressedLikelihood) -> np.ndarray:
    """The table at ``k``. Rows that are closer than ``k`` are averaged, so they cannot alias."""
    table.require_range(*onto.k_range)
    dense = np.union1d(k, table.k.clip(k[0], k[-1]))
    windows = _overlap(k, dense)
    return windows @ (table(dense) / onto.power(dense)) / windows.sum(axis=1) * onto.power(k)


def _rounding(table: PowerTable, k: np.ndarray) -> np.ndarray:
    """The factor by which a smooth curve through evenly spaced rows leaves the straight lines."""
    steps, rises = np.diff(np.log(table.k)), np.diff(np.log(table.power))
    # Rows whose spacing jumps were placed by hand, at corners that are meant.
    even = np.abs(np.diff(np.log(steps))) < np.log(1.5)
    curvature = np.pad(even * np.diff(rises / steps) / (steps[1:] + steps[:-1]), 1)
    row, fraction = grids.bracket(table.k, k)
    sag = (curvature[row] + curvature[row + 1]) * steps[row] ** 2
    return np.exp(-fraction * (1 - fraction) / 2 * sag)


def project(
    model: Power | np.ndarray,
    onto: str | Path | CompressedLikelihood = "planck2018",
    *,
    k: np.ndarray | None = None,
) -> Projection:
    """Project a primordial spectrum onto a data set's modes, and compare it with a power law.

    One model whose signal the modes do not capture is refused. In a batch it is flagged instead.

    Parameters
    ----------
    model
        A :class:`~cmbnb.datasets.power_table.PowerTable`, a function of k in 1/Mpc, or values at
        ``k``. Values of shape (models, len(k)), given or returned, are a batch.
    onto
        ``planck2018``, ``planck2018,act-dr6``, the folder of a fit, or what :func:`load` returns.
    k
        Where the values are given. They are joined by straight lines in ln k, so they have to
        resolve the model. The likelihood's own ``k`` is the quickest grid that is fine enough.
    """
    likelihood = onto if isinstance(onto, CompressedLikelihood) else load(onto)
    k, power = _sampled(model, k, likelihood)
    result = likelihood._project(k, np.atleast_2d(power))
    if power.ndim == 2:
        return result
    single = Projection(**{name: values[0] for name, values in vars(result).items()})
    if not single.accepted:
        raise CmbnbError(
            f"the {len(likelihood.modes)} modes of {likelihood.name} capture "
            f"{single.captured_fraction:.1%} of this model's signal, and a reliable chi^2 needs "
            f"{single.required_fraction:.1%}; use more modes, or the full likelihood"
        )
    if isinstance(model, PowerTable):
        smooth = likelihood._project(k, (power * _rounding(model, k))[None]).delta_chi2[0]
        if abs(smooth - single.delta_chi2) > max(0.5, 0.1 * abs(smooth)):
            raise CmbnbError(
                f"the table is too coarse: delta chi^2 is {single.delta_chi2:.1f} with straight "
                f"lines between its rows and {smooth:.1f} with a smooth curve; add more rows"
            )
    return single
