"""Parts of a covariance that few data see, kept without their rows of zeros."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_ROWS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Factor:
    """A matrix F with `size` rows, of which `rows` hold the `values` and the rest are zero."""

    size: int
    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> Factor:
        """From the whole matrix."""
        rows = np.flatnonzero(matrix.any(axis=1))
        return cls(len(matrix), rows, matrix[rows])

    def whole(self) -> np.ndarray:
        """Return F with its zeros."""
        matrix = np.zeros((self.size, self.values.shape[1]))
        matrix[self.rows] = self.values
        return matrix

    def add_square(self, total: np.ndarray, weight: float) -> None:
        """Add `weight` times F F^T to `total`."""
        for start in range(0, len(self.rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            total[np.ix_(self.rows[some], self.rows)] += weight * self.values[some] @ self.values.T


@dataclass(frozen=True, eq=False, repr=False)
class BandFactors(Sequence):
    """A `Factor` for each band and block. Indexing gives a band's whole matrices."""

    bands: list[list[Factor]]

    def __repr__(self) -> str:
        return f"<{len(self)} bands>"

    def __len__(self) -> int:
        return len(self.bands)

    def __getitem__(self, band: Any) -> Any:
        if isinstance(band, slice):
            return BandFactors(self.bands[band])
        return [factor.whole() for factor in self.bands[band]]


@dataclass(frozen=True, eq=False)
class FixedParts:
    """Independent `noise`, and for each of some `powers` a `Factor` in each block."""

    noise: np.ndarray
    powers: list[float]
    factors: list[list[Factor]]

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the whole covariance: (blocks, n, n)."""
        return len(self.factors[0]), len(self.noise), len(self.noise)

    def __getitem__(self, block: int) -> np.ndarray:
        total = np.diag(self.noise)
        for power, factors in zip(self.powers, self.factors, strict=True):
            factors[block].add_square(total, power)
        return total


class WholeWhenRead:
    """A dataclass field that may be given as `FixedParts`, and is always read as an array.

    Until it is first read, the parts stay in ``vars(instance)``.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: np.ndarray | FixedParts) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type | None = None) -> np.ndarray:
        if instance is None:
            raise AttributeError(self._name)  # This tells the dataclass that there is no default.
        if isinstance(parts := vars(instance)[self._name], FixedParts):
            vars(instance)[self._name] = np.array([parts[i] for i in range(parts.shape[0])])
        return vars(instance)[self._name]
