"""Signal-to-noise eigenmodes of data whose covariance is linear in band powers (eqs 1-5).

Data have the shape (..., blocks, n). Blocks are uncorrelated with one another: an interferometer
has two, its real and imaginary parts, and other experiments can use one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.linalg import blas, lapack

from cmbnb.errors import CmbnbError
from cmbnb.formatting import Brief
from cmbnb.gaussianity.factors import BandFactors, Factor, FixedParts, WholeWhenRead
from cmbnb.parallel import in_threads
from cmbnb.progress import progress

_TIE = 1e-6
_MAX_VECTOR_BYTES = 1e9
# Weaker modes than this lose too many digits when the whitened factor is squared.
_WEAKEST_SQUARED = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class BandModel(Brief):
    """The covariance C = sum_k a_k U_k + fixed, in each block.

    Parameters
    ----------
    powers
        The fiducial band powers a_k.
    factors
        For each band and block a matrix F with n rows, such that U_k = F F^T.
    fixed
        Noise plus any signal outside the bands, of shape (blocks, n, n).
    """

    powers: np.ndarray
    factors: Sequence[Sequence[np.ndarray]]
    fixed: WholeWhenRead = WholeWhenRead()  # noqa: RUF009  A descriptor, not a default.

    @property
    def _shape(self) -> tuple[int, ...]:
        return np.shape(vars(self)["fixed"])

    def _factor(self, band: int, block: int) -> Factor:
        if isinstance(self.factors, BandFactors):
            return self.factors.bands[band][block]
        return Factor.of(np.asarray(self.factors[band][block]))

    def _covariance(self, block: int) -> np.ndarray:
        fixed = vars(self)["fixed"]
        total = fixed[block] if isinstance(fixed, FixedParts) else np.array(fixed[block], float)
        for band, power in zip(range(len(self.factors)), self.powers, strict=True):
            self._factor(band, block).add_square(total, power)
        return total

    def _lower(self, block: int) -> np.ndarray:
        try:
            # The transpose is in LAPACK's order, so it is factorised in place.
            return linalg.cholesky(self._covariance(block).T, lower=True, overwrite_a=True)
        except linalg.LinAlgError:
            raise CmbnbError("the covariance is singular; every datum needs some noise") from None

    def _by_block(self, matrix: Callable[[int], np.ndarray]) -> np.ndarray:
        result = np.empty(self._shape)
        for block in range(len(result)):
            result[block] = matrix(block)
        return result

    @progress("Summing the covariance")
    def unit(self, band: int) -> np.ndarray:
        """Return U_k, the covariance of unit power in one band, of shape (blocks, n, n)."""
        return np.array([factor @ factor.T for factor in self.factors[band]])

    @progress("Summing the covariance")
    def covariance(self) -> np.ndarray:
        """Return C at the fiducial band powers, of shape (blocks, n, n)."""
        return self._by_block(self._covariance)

    @cached_property
    @progress("Factorising the covariance")
    def cholesky(self) -> np.ndarray:
        """The lower triangular L with C = L L^T."""
        return self._by_block(self._lower)

    @progress("Whitening")
    def whitened(self, band: int) -> list[np.ndarray]:
        """Return L^-1 F for each block of one band."""
        pairs = zip(self.cholesky, self.factors[band])
        return [linalg.solve_triangular(*pair, lower=True, check_finite=False) for pair in pairs]

    @progress("Finding the Fisher matrix")
    def fisher(self) -> np.ndarray:
        """Return the Fisher matrix tr(C^-1 U_j C^-1 U_k) / 2 of the band powers."""
        result = np.sum([self._block_fisher(block) for block in range(self._shape[0])], axis=0)
        return result + np.tril(result, -1).T

    def _block_fisher(self, block: int) -> np.ndarray:
        """One block's part, on and below the diagonal."""
        factors = [self._factor(band, block) for band in range(len(self.powers))]
        inverse = lapack.dpotri(self._lower(block), lower=True, overwrite_c=True)[0].T
        for row in range(len(inverse)):  # LAPACK fills one triangle.
            inverse[row, :row] = inverse[:row, row]

        def row_of(j: int) -> np.ndarray:
            seen = np.unique(np.concatenate([factor.rows for factor in factors[: j + 1]]))
            weighted = inverse[np.ix_(seen, factors[j].rows)] @ factors[j].values
            overlaps = (f.values.T @ weighted[seen.searchsorted(f.rows)] for f in factors[: j + 1])
            return np.pad([np.vdot(x, x) / 2 for x in overlaps], (0, len(factors) - j - 1))

        return np.array(list(in_threads(row_of, range(len(factors)))))


@dataclass(frozen=True, eq=False, repr=False)
class Eigenmodes(Brief):
    """One band's solutions of U e = lambda V e with e^T V e = 1, block by block, strongest first.

    `vectors` holds an (n, modes) matrix for each block, and `power` is the fiducial band power.
    """

    power: float
    eigenvalues: np.ndarray
    vectors: Sequence[np.ndarray]

    @property
    def signal_to_noise(self) -> np.ndarray:
        """Each mode's ratio of signal to noise variance, a lambda, at the fiducial power."""
        return self.power * self.eigenvalues

    def project(self, data: ArrayLike) -> np.ndarray:
        """Return the amplitudes xi = e . d, of shape (..., modes)."""
        data = np.asarray(data)
        shape = len(self.vectors), len(self.vectors[0])
        if data.shape[-2:] != shape or np.iscomplexobj(data):
            raise CmbnbError(f"data must be real, of shape {shape}; bin visibilities first")
        return np.concatenate([data[..., i, :] @ e for i, e in enumerate(self.vectors)], axis=-1)


@progress("Finding the eigenmodes")
def decompose(model: BandModel, *, min_signal_to_noise: float = 0.1) -> list[Eigenmodes]:
    """Return each band's eigenmodes, with the other bands at their fiducial powers.

    `model` is a :class:`BandModel`. Modes with a lambda below `min_signal_to_noise` are dropped,
    and the rest have their largest component positive. Zero keeps every mode, as eq 22 does, but
    then those without signal are an arbitrary basis of their space, which differs by computer.

    Returns
    -------
    list of :class:`~cmbnb.gaussianity.eigenmodes.Eigenmodes`
    """
    if not min_signal_to_noise >= 0:
        raise CmbnbError(f"min_signal_to_noise is {min_signal_to_noise}; it must be 0 or more")
    blocks, bands = model._shape[0], len(model.powers)
    if min_signal_to_noise == 0 and 8 * np.prod(model._shape) * bands > _MAX_VECTOR_BYTES:
        raise CmbnbError("keeping every mode needs over 1 GB; raise min_signal_to_noise above 0")
    found = [_block_modes(model, block, min_signal_to_noise) for block in range(blocks)]
    result = []
    for power, parts in zip(model.powers, zip(*found)):
        eigenvalues, vectors = zip(*parts)
        result.append(Eigenmodes(float(power), np.concatenate(eigenvalues), list(vectors)))
    if not any(band.eigenvalues.size for band in result):
        raise CmbnbError("no mode has enough signal; check the units: wavelengths, Jy and uK^2")
    return result


def _block_modes(model: BandModel, block: int, cut: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each band's eigenvalues and vectors in one block, which needs one matrix of n by n."""
    # Of L^-1, a band needs only the columns of the data that see it.
    whitener = lapack.dtrtri(model._lower(block), lower=True, overwrite_c=True)[0]

    def band_modes(band: int) -> tuple[np.ndarray, np.ndarray]:
        # U e = mu C e has the same vectors, and all bands share the factorisation of C.
        factor, power = model._factor(band, block), model.powers[band]
        mu, basis = _strongest(whitener[:, factor.rows] @ factor.values, power, cut)
        noise_share = 1 - power * mu
        raw = blas.dtrmm(1, whitener, basis / np.sqrt(noise_share), lower=True, trans_a=True)
        return mu / noise_share, conventional(mu / noise_share, raw)

    return list(in_threads(band_modes, range(len(model.powers))))


def _strongest(whitened: np.ndarray, power: float, cut: float) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues mu and vectors of W W^T whose signal to noise reaches `cut`."""
    if cut < _WEAKEST_SQUARED:
        basis, singular, _ = linalg.svd(whitened, full_matrices=cut == 0)
        mu = np.pad(singular**2, (0, basis.shape[1] - len(singular)))
        kept = power * mu >= cut * (1 - power * mu)
        return mu[kept], basis[:, kept]
    mu, right = np.linalg.eigh(whitened.T @ whitened)
    best = np.flatnonzero(power * mu >= cut * (1 - power * mu))[::-1]
    return mu[best], whitened @ (right[:, best] / np.sqrt(mu[best]))


def conventional(eigenvalues: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Remove an eigensolver's freedom from the columns of `vectors`, given in order of eigenvalue.

    Each vector's largest component is made positive; of equally large ones, the first. Vectors
    that share a positive eigenvalue are first turned to diagonalise the index of the data. Both
    ties need a symmetric experiment, and `Coverage` numbers its data by position.
    """
    vectors = vectors.copy()
    index = np.arange(len(vectors))[:, None]
    apart = np.abs(np.diff(eigenvalues)) >= _TIE * eigenvalues[1:]
    for group in np.split(np.arange(len(eigenvalues)), np.flatnonzero(apart) + 1):
        if len(group) > 1:
            shared = vectors[:, group]
            vectors[:, group] = shared @ np.linalg.eigh(shared.T @ (index * shared))[1]
    size = np.abs(vectors)
    largest = np.argmax(size >= (1 - _TIE) * size.max(axis=0), axis=0)
    return vectors * np.sign(vectors[largest, np.arange(len(largest))])
