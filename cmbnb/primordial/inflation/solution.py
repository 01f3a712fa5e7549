"""A model of inflation, solved."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from cmbnb.cosmology import PIVOT
from cmbnb.errors import CmbnbError, InflationError
from cmbnb.primordial.inflation.background import History, history
from cmbnb.primordial.inflation.perturbations import Pump
from cmbnb.primordial.inflation.potential import Downhill, Potential
from cmbnb.progress import progress

EFOLDS_RANGE = (15, 75)
# The widest wave that the CMB needs, in 1/Mpc, and how far inside the horizon a mode has to start.
_WIDEST, _INSIDE = 1e-4, 20.0
# The e-folds before the pivot leaves that are followed closely. A kink can matter from there on.
_LEAD = 20.0


@dataclass(frozen=True, eq=False, repr=False)
class Inflation:
    """Call it with k in 1/Mpc for the dimensionless curvature spectrum at the end of inflation.

    A wave that was not yet well inside the horizon at the start depends on what came before, so
    below ``k_range`` the spectra go on as power laws. Above it, waves never freeze, and are NaN.

    Attributes
    ----------
    efolds : float
        How long before the end the pivot, 0.05/Mpc, left the horizon.
    history
        Its arrays ``n``, ``phi``, ``hubble`` and ``speed`` give the roll in reduced Planck units,
        against e-folds that are zero at the end. The speed is the root of 2 epsilon.
    """

    history: History
    efolds: float

    def __repr__(self) -> str:
        return f"Inflation(P = {self(PIVOT):.4g}, ns = {self.ns:.4f}, r = {self.r:.3g})"

    @cached_property
    def _scale_factor(self) -> np.ndarray:
        """Scaled so that a H is the wavenumber in 1/Mpc that is leaving the horizon."""
        n, ln_hubble = self.history.n, np.log(self.history.hubble)
        return PIVOT * np.exp(n + self.efolds - np.interp(-self.efolds, n, ln_hubble))

    @cached_property
    def horizon(self) -> np.ndarray:
        """The wavenumber in 1/Mpc that is leaving the horizon, at each step of ``history``."""
        return self._scale_factor * self.history.hubble

    @cached_property
    def _time_left(self) -> np.ndarray:
        """Conformal time in Mpc, summed from the end so that it keeps its digits."""
        steps, radius = np.diff(self.history.n), 1 / self.horizon
        slope = radius * (self.history.speed**2 / 2 - 1)
        pieces = steps * (radius[:-1] + radius[1:]) / 2 - steps**2 * np.diff(slope) / 12
        return np.append(np.cumsum(pieces[::-1])[::-1], 0)

    def _pump(self, factor: np.ndarray, rate: np.ndarray) -> Pump:
        """For z = a times a ``factor`` whose logarithm grows at this ``rate`` in e-folds."""
        z, growth = self._scale_factor * factor, self.horizon * (1 + rate)
        return Pump.of(self.history.n, self._time_left, z, growth)

    @cached_property
    def _scalars(self) -> Pump:
        return self._pump(self.history.speed, self.history.acceleration)

    @cached_property
    def _tensors(self) -> Pump:
        # Two polarisations, each of which is 2 v / a.
        return self._pump(np.full(len(self.horizon), 8**-0.5), np.zeros(len(self.horizon)))

    @property
    def k_range(self) -> tuple[float, float]:
        """The wavenumbers in 1/Mpc that begin inside the horizon and end outside it."""
        return _INSIDE * float(self.horizon[0]), float(self.horizon[-1]) / _INSIDE

    def _spectrum(self, pump: Pump, wavenumbers: ArrayLike) -> np.ndarray:
        k, (low, high) = np.asarray(wavenumbers, dtype=float), self.k_range
        if not (k > 0).all():
            raise CmbnbError("k must be positive, in 1/Mpc")
        power = pump.power(k.clip(low, high).ravel()).reshape(k.shape)
        if (k < low).any():
            tilt = np.diff(np.log(pump.power(low * np.exp([0.0, 1.0]))))[0]
            power = power * np.minimum(k / low, 1) ** tilt.clip(-0.5, 0.5)
        return np.where(k <= high, power, np.nan)[()]

    def __call__(self, k: ArrayLike) -> np.ndarray:
        return self._spectrum(self._scalars, k)

    def tensor(self, k: ArrayLike) -> np.ndarray:
        """The dimensionless spectrum of gravitational waves, for k in 1/Mpc."""
        return self._spectrum(self._tensors, k)

    @property
    def ns(self) -> float:
        """The spectral index, from the slope across half an e-fold of k about the pivot."""
        below, above = np.log(self(PIVOT * np.exp([-0.25, 0.25])))
        return 1 + float(above - below) / 0.5

    @property
    def r(self) -> float:
        """The tensor spectrum over the scalar one, at the pivot."""
        return float(self.tensor(PIVOT) / self(PIVOT))

    def scaled(self, amplitude: float) -> Inflation:
        """The same model, with V multiplied so that P at the pivot is this ``amplitude``."""
        if not 0 < amplitude < np.inf:
            raise CmbnbError(f"`amplitude` is {amplitude}; give P at 0.05/Mpc, such as 2.1e-9")
        hubble = self.history.hubble * np.sqrt(amplitude / self(PIVOT))
        return replace(self, history=replace(self.history, hubble=hubble))


@progress("Solving for the perturbations")
def solve(
    potential: Potential, phi_start: float, efolds: float = 55, *, phi_end: float | None = None
) -> Inflation:
    """Roll one field down its potential, and solve for its perturbations to 0.1%.

    Steps, kinks, oscillations and ultra-slow roll need no special care. Inflation may be
    interrupted: it ends at the last time that epsilon reaches 1.

    Parameters
    ----------
    potential
        V as a function of an array of phi, both in reduced Planck units.
    phi_start
        Where the field starts, at its slow-roll speed. It needs about ten e-folds more than
        ``efolds`` from there.
    efolds
        How long before the end the pivot, 0.05/Mpc, leaves the horizon: from 15 to 75.
    phi_end
        Where inflation ends, if something other than this potential ends it.

    Returns
    -------
    :class:`~cmbnb.primordial.inflation.Inflation`

    Raises
    ------
    InflationError
        If the potential does not inflate, inflates too briefly, traps the field or never ends.

    Examples
    --------
    >>> from cmbnb.primordial import inflation
    >>> inflation.solve(lambda phi: (6e-6 * phi) ** 2 / 2, 17.5, efolds=55)
    Inflation(P = 1.835e-09, ns = 0.9635, r = 0.144)
    """
    given = {"phi_start": phi_start, "efolds": efolds, "phi_end": phi_end or 0.0}
    for name, value in given.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise CmbnbError(f"`{name}` is {value!r}; give one finite number")
    if not EFOLDS_RANGE[0] <= efolds <= EFOLDS_RANGE[1]:
        low, high = EFOLDS_RANGE
        raise CmbnbError(f"`efolds` is {efolds:g}; give {low} to {high}, and usually 50 to 60")

    path = Downhill(potential, float(phi_start), phi_end)
    model = Inflation(history(path, phi_end, efolds + _LEAD), float(efolds))
    lasted = -model.history.n[0]
    if lasted < 1:
        raise InflationError(
            f"V is too steep to inflate from phi = {phi_start:g}; start where V' / V is below 1"
        )
    if lasted < efolds or model.k_range[0] > _WIDEST:
        needed = efolds + np.log(_INSIDE * PIVOT / _WIDEST)
        raise InflationError(
            f"inflation from phi = {phi_start:g} is too brief: it lasts {lasted:.1f} e-folds, and "
            f"the widest waves need about {needed:.0f}; start further uphill, or lower `efolds`"
        )
    return model
