"""A user's function and priors, as spectra at any point of the unit cube."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from cmbnb.cosmology import Power
from cmbnb.errors import CmbnbError, InflationError
from cmbnb.primordial import inflation
from cmbnb.primordial.compression.tensors import TENSOR_K

MAX_PARAMETERS = 12
NO_INFLATION, NO_SPECTRUM = "inflation fails", "P(k) is negative or not finite"


def distribution(name: str, prior: Any) -> Any:
    """A frozen SciPy distribution, from one or from the limits of a flat prior."""
    if isinstance(getattr(prior, "dist", None), stats.rv_continuous):
        if np.ndim(median := prior.ppf(0.5)) == 0 and np.isfinite(median):
            return prior
    elif np.shape(prior) == (2,) and np.asarray(prior).dtype.kind in "iuf":
        low, high = prior
        if -np.inf < low < high < np.inf:
            return stats.uniform(low, high - low)
    raise CmbnbError(
        f"the prior of {name} is {prior!r}; give two finite limits, the lower first, or a "
        "continuous distribution such as scipy.stats.loguniform(1, 100)"
    )


@dataclass(frozen=True)
class Family:
    """Models of one ``function``, with a SciPy distribution for each parameter in ``priors``.

    With the options of `inflation.solve` in ``roll``, the function is a potential. A prior may then
    be on one of those options.
    """

    function: Callable[..., Any]
    priors: Mapping[str, Any]
    roll: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if not 1 <= len(self.priors) <= MAX_PARAMETERS:
            raise CmbnbError(f"give priors for 1 to {MAX_PARAMETERS} parameters, by their names")
        own = [name for name in self.priors if name not in (self.roll or ())]
        try:
            # Its annotations may name types that were imported only for a type checker.
            signature = inspect.signature(self.function, annotation_format=Format.STRING)
            signature.bind(None, **dict.fromkeys(own))
        except TypeError as error:
            first = "k" if self.roll is None else "phi"
            raise CmbnbError(
                f"the model must be a function of {first} and then of {', '.join(own)} ({error})"
            ) from None

    def values(self, cube: np.ndarray) -> np.ndarray:
        """The parameters, one row for each point of the unit cube."""
        inside = cube.clip(1e-12, 1 - 1e-12)
        return np.column_stack([p.ppf(u) for p, u in zip(self.priors.values(), inside.T)])

    def member(self, values: np.ndarray) -> Power:
        """The P(k) with these parameters."""
        named = dict(zip(self.priors, values.tolist()))
        if self.roll is None:
            return partial(self.function, **named)
        options = {name: named.pop(name, value) for name, value in self.roll.items()}
        return inflation.solve(partial(self.function, **named), **options)

    def spectra(
        self, k: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """For each row of parameters: P at ``k``, the tensor power, and why it has none, if so."""
        power, tensor = np.zeros((len(values), len(k))), np.zeros(len(values))
        faults = [""] * len(values)
        with np.errstate(all="ignore"):
            for row, point in enumerate(values):
                try:
                    model = self.member(point)
                    power[row] = _one_for_each(model(k), k)
                    if self.roll is not None:
                        assert isinstance(model, inflation.Inflation)
                        tensor[row] = model.tensor(TENSOR_K)
                except InflationError:
                    faults[row] = NO_INFLATION
                except CmbnbError as error:
                    raise CmbnbError(f"at {self.describe(point)}: {error}") from error
        for row in np.flatnonzero(~(np.isfinite(power) & (power >= 0)).all(axis=1)).tolist():
            faults[row] = faults[row] or NO_SPECTRUM
        return power, tensor, faults

    def describe(self, values: np.ndarray) -> str:
        """A point, for a message."""
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(self.priors, values))


def _one_for_each(power: Any, k: np.ndarray) -> Any:
    if np.shape(power) not in ((), k.shape) or np.iscomplexobj(power):
        raise CmbnbError(f"the model gave shape {np.shape(power)}; return one real P for each k")
    return power
