"""The kernel that turns P(k) into D_l (Leach's eqs 1 and 4), at one cosmology."""

import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline

from cmbnb import cache, cosmology
from cmbnb.cosmology import Accuracy, Cosmology, Power, PowerLaw, Transfer
from cmbnb.primordial import grids, lensing

LEACH_ACCURACY = Accuracy(ell=50, k=4, source_k=4)
"""Every multipole, and four times CAMB's sampling in k, as in the paper."""

FINE_ELL = 8
"""The boost that gives every seventh multipole, CAMB's finest sampling short of all of them."""

_CODE = (sys.modules[__name__], *cosmology.CODE, grids, lensing)


@dataclass(frozen=True)
class Kernel:
    """D_l = response @ P(k) + offset, for P linear in ln k between the nodes ``k``.

    ``response`` has shape (3, len(ell), len(k)), in uK^2 per unit P. Without lensing the relation
    is exact and ``offset`` is zero. With lensing it is the tangent at one power law. ``distance``
    is the distance to last scattering in Mpc.
    """

    ell: np.ndarray
    k: np.ndarray
    response: np.ndarray
    offset: np.ndarray
    distance: float

    def spectra(self, power: Power, lmax: int) -> np.ndarray:
        """D_l in uK^2, of shape (3, lmax + 1)."""
        values = np.einsum("slk,k->sl", self.response, power(self.k), dtype=float)
        return at_every_ell(self.ell, values + self.offset, lmax)


def at_every_ell(ell: np.ndarray, values: np.ndarray, lmax: int) -> np.ndarray:
    """Spline ``values``, whose second axis runs over ``ell``, onto l = 0 to ``lmax``.

    The result is zero for l < 2 and beyond the last of ``ell``.
    """
    top = min(lmax, int(ell[-1]))
    result = np.zeros((len(values), lmax + 1, *values.shape[2:]))
    if len(ell) == ell[-1] - 1:
        result[:, 2 : top + 1] = values[:, : top - 1]
    else:
        result[:, 2 : top + 1] = CubicSpline(ell, values, axis=1)(np.arange(2, top + 1))
    return result


def _integrate(transfer: Transfer, nodes: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """2 l(l+1) int dlnk X_l(k) Y_l(k) W_i(ln k), for the triangle window W_i on each node."""
    below, fraction = grids.bracket(nodes, transfer.k)
    samples = np.tile(np.arange(len(transfer.k)), 2)
    weights = np.r_[1 - fraction, fraction] * transfer.dlnk[samples]
    shape = len(nodes), len(transfer.k)
    windows = sparse.csr_array((weights, (np.r_[below, below + 1], samples)), shape=shape)
    # A few multipoles at a time, so that their products stay in the processor's cache.
    parts = zip(*(np.array_split(each, 1 + len(x) // 32) for each in (x, y)))
    sums = np.hstack([windows @ (first * second).T for first, second in parts]).T
    return 2 * (transfer.ell * (transfer.ell + 1.0))[:, None] * sums


def from_transfer(transfer: Transfer, nodes: np.ndarray) -> Kernel:
    """The unlensed kernel on ``nodes``, whose outermost windows take all the k beyond them."""
    t, e = transfer.temperature, transfer.polarization
    response = np.array([_integrate(transfer, nodes, x, y) for x, y in ((t, t), (t, e), (e, e))])
    return Kernel(transfer.ell, nodes, response, np.zeros(response.shape[:2]), transfer.distance)


def _lensed(unlensed: Kernel, transfer: Transfer, power: PowerLaw) -> Kernel:
    """The tangent to CAMB's lensed spectra at ``power``."""
    assert transfer.potential is not None and transfer.lensed is not None
    potential = _integrate(transfer, unlensed.k, transfer.potential, transfer.potential)
    potential *= (transfer.ell * (transfer.ell + 1.0))[:, None]
    potential = CubicSpline(transfer.ell, potential)(unlensed.ell)
    values = power(unlensed.k)
    response = lensing.lensed_response(unlensed.ell, unlensed.response, potential, values)
    kept = unlensed.ell < transfer.lensed.shape[1]
    ell, response = unlensed.ell[kept], response[:, kept]
    offset = transfer.lensed[:, ell] - response @ values
    return replace(unlensed, ell=ell, response=response, offset=offset)


@dataclass(frozen=True)
class Run:
    """What CAMB is asked for, to make the kernel on ``nodes``.

    With ``comoving``, the nodes are rescaled to keep k times the distance to last scattering
    the same for every cosmology. ``every_ell_to`` takes every multipole up to that one from a
    second, short run, which is far cheaper than having them all.
    """

    model: Cosmology
    nodes: np.ndarray
    lmax: int
    accuracy: Accuracy = cosmology.EVERY_ELL
    lensed_by: PowerLaw | None = None
    comoving: bool = False
    every_ell_to: int = 0

    @property
    def is_cached(self) -> bool:
        return cache.path_for("kernels", self, code=_CODE).exists()

    @property
    def cpu_seconds(self) -> float:
        """Roughly what it costs on one core: a part for the sources, and one for each multipole."""
        sources = self.lmax / 4000 if self.lensed_by else 0.15
        multipoles = self.lmax * min(self.accuracy.ell / 50, 1) + self.every_ell_to
        return sources + multipoles / 700

    def _compute(self) -> dict[str, np.ndarray]:
        model, lensed_by, every_ell_to = self.model, self.lensed_by, self.every_ell_to
        transfer = cosmology.transfer(model, self.lmax, accuracy=self.accuracy, lensed_by=lensed_by)
        scale = grids.TYPICAL_DISTANCE / transfer.distance if self.comoving else 1.0
        result = from_transfer(transfer, self.nodes * scale)
        if every_ell_to:
            fine = LEACH_ACCURACY if lensed_by else cosmology.EVERY_ELL
            low = from_transfer(cosmology.transfer(model, every_ell_to, accuracy=fine), result.k)
            high = result.ell > every_ell_to
            response = np.concatenate([low.response, result.response[:, high]], axis=1)
            ell, offset = np.r_[low.ell, result.ell[high]], np.zeros(response.shape[:2])
            result = replace(result, ell=ell, response=response, offset=offset)
        if lensed_by is not None:
            result = _lensed(result, transfer, lensed_by)
        return vars(replace(result, response=result.response.astype(np.float32)))

    def kernel(self) -> Kernel:
        """Run CAMB for the kernel, or take it from the cache, in single precision."""
        saved = cache.cached("kernels", self, self._compute, code=_CODE)
        return Kernel(
            saved["ell"], saved["k"], saved["response"], saved["offset"], float(saved["distance"])
        )
