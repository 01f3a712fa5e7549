"""CAMB behind one door: parameters in, transfer functions and spectra out.

Spectra are D_l = l(l+1) C_l / 2 pi in uK^2, in rows TT, TE, EE. Wavenumbers are in 1/Mpc.
CAMB is imported on first use, so that the plain parameter classes load quickly.
"""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbnb import cache, resolution
from cmbnb.errors import CmbnbError
from cmbnb.progress import progress

type Power = Callable[[np.ndarray], np.ndarray]
"""The dimensionless curvature spectrum P(k), about 2e-9, as a function of k in 1/Mpc."""

PIVOT = 0.05
T_CMB_UK = 2.7255e6
ARCMIN = np.pi / (180 * 60)
MAX_ELL = 10_000
TYPICAL_DISTANCE = 13_900.0
"""Roughly the distance to last scattering in Mpc, so that multipole l sees k = l / 13,900."""

# Where a P(k) is tabulated for CAMB, whose own tabulation steps over narrow features.
TABLE_K = np.exp(np.arange(np.log(1e-6), np.log(200.0), 0.001))
_TABLE_ELL = TABLE_K * TYPICAL_DISTANCE
# CAMB takes the logarithm of the matter spectrum, so it gets this in place of P = 0.
_LEAST_POWER = 1e-16
# The halo model continues P(k) below 0.001 h/Mpc with its slope there, and fails if that falls.
_FIRST_HALO_K = 7e-4
# CAMB's own last multipole for gravitational waves, whose TT has fallen a hundredfold by then.
_TENSOR_LMAX = 600

CODE = (sys.modules[__name__], resolution)
"""The modules on which a cached run of CAMB depends."""

# CAMB's Fortran keeps its Bessel tables and its error state in global variables.
_ONE_AT_A_TIME = threading.Lock()

_RANGES = {
    "ombh2": (0.005, 0.1, "the physical baryon density, Omega_b h^2"),
    "omch2": (0.01, 0.99, "the physical dark matter density, Omega_c h^2"),
    "H0": (10.0, 400.0, "the Hubble constant in km/s/Mpc"),
    "tau": (0.0, 0.6, "the optical depth to reionisation"),
    "mnu": (0.0, 5.0, "the sum of the neutrino masses in eV"),
    "amplitude": (1e-11, 1e-7, "A_s itself, about 2e-9, not ln(1e10 A_s)"),
    "ns": (0.0, 2.0, "the spectral index, 1 for scale invariance"),
}


def _check_ranges(parameters: object) -> None:
    for name, value in vars(parameters).items():
        low, high, meaning = _RANGES[name]
        if not low <= value <= high:
            raise CmbnbError(f"{name} = {value:g} is outside [{low:g}, {high:g}]; give {meaning}.")


@dataclass(frozen=True)
class Cosmology:
    """A flat Lambda-CDM universe.

    ``ombh2`` and ``omch2`` are the densities Omega h^2 of baryons and dark matter, ``H0`` is in
    km/s/Mpc, ``tau`` is the optical depth, and ``mnu`` the mass of one neutrino in eV.
    """

    ombh2: float
    omch2: float
    H0: float
    tau: float
    mnu: float = 0.0

    def __post_init__(self) -> None:
        _check_ranges(self)

    @property
    def theta(self) -> float:
        """100 times the angle of the sound horizon, in CosmoMC's approximation."""
        import camb

        with _ONE_AT_A_TIME:
            return 100 * camb.get_background(_background(self), no_thermo=True).cosmomc_theta()

    @property
    def distance(self) -> float:
        """The comoving distance to redshift 1090, which is about last scattering, in Mpc."""
        import camb

        with _ONE_AT_A_TIME:
            background = camb.get_background(_background(self), no_thermo=True)
            return background.comoving_radial_distance(1090.0)

    @classmethod
    def from_theta(
        cls, ombh2: float, omch2: float, theta: float, tau: float, mnu: float = 0.0
    ) -> Cosmology:
        """The cosmology whose :attr:`theta` is the one given."""
        from scipy.optimize import brentq

        def miss(hubble: float) -> float:
            return cls(ombh2, omch2, hubble, tau, mnu).theta - theta

        low, high, _ = _RANGES["H0"]
        if not miss(low) < 0 < miss(high):
            raise CmbnbError(f"No H0 gives theta = {theta:g}; give 100 theta, about 1.04.")
        return cls(ombh2, omch2, brentq(miss, low, high, xtol=1e-7), tau, mnu)


@dataclass(frozen=True)
class PowerLaw:
    """The dimensionless P(k) = amplitude (k / 0.05)^(ns - 1). Call it with k in 1/Mpc."""

    amplitude: float
    ns: float = 1.0

    def __post_init__(self) -> None:
        _check_ranges(self)

    def __call__(self, k: np.ndarray) -> np.ndarray:
        return self.amplitude * (np.asarray(k) / PIVOT) ** (self.ns - 1)


LEACH = Cosmology(ombh2=0.024, omch2=0.121, H0=72.0, tau=0.17)
LEACH_POWER = PowerLaw(23e-10)
# The best fit of Planck 2018 VI, Table 1 (TT,TE,EE+lowE+lensing).
PLANCK_2018 = Cosmology(ombh2=0.022383, omch2=0.12011, H0=67.32, tau=0.0543, mnu=0.06)
PLANCK_2018_POWER = PowerLaw(float(np.exp(3.0448)) * 1e-10, 0.96605)


@dataclass(frozen=True)
class Accuracy:
    """How finely CAMB samples.

    ``ell`` is its ``lSampleBoost`` (from 50 on, every multipole), ``k`` its ``IntkAccuracyBoost``
    and ``source_k`` its ``SourcekAccuracyBoost``, each a multiple of its default sampling.
    ``lensing`` is its ``lens_potential_accuracy``, where 0 means linear theory.
    ``all_angles`` is its ``AccurateBB``: without it, CAMB lenses correlations only out to 5.6
    degrees, and so misses the lensing of ripples in C_l with periods below about 60.
    ``overall`` is its ``AccuracyBoost``, which scales all of its steps and tolerances.
    """

    ell: float = 1.0
    k: float = 1.0
    source_k: float = 1.0
    lensing: float = 1.0
    all_angles: bool = False
    overall: float = 1.0


DEFAULT_ACCURACY = Accuracy()
# CAMB's default steps in k are all but as long as a smooth P(k) allows, and would alias a fine one.
EVERY_ELL = Accuracy(ell=50, k=2)
ALL_LENSES = 8
"""The accuracy of lensing that counts lenses out to k = 10/Mpc."""

# CAMB's default steps in l, as steps in ln k. The least is that of the lenses' matter spectrum.
_COARSE_STEP = np.minimum(np.clip(_TABLE_ELL / 400, 0.055, 0.22), np.maximum(50 / _TABLE_ELL, 0.02))
# Ever finer runs for the detail of a P(k): the accuracy, the steps in ln k of the run before it,
# and the last multipole at which it is worth its cost.
_DETAIL_RUNS = (
    (Accuracy(ell=8), None, MAX_ELL),
    (EVERY_ELL, np.minimum(7 / _TABLE_ELL, 0.06), 2000),
    (Accuracy(ell=50, k=8), np.minimum(1 / _TABLE_ELL, 0.028), 400),
)


@dataclass(frozen=True)
class Transfer:
    """Transfer functions, each of shape (len(ell), len(k)), such that C_l = 4 pi int dlnk P X Y.

    ``temperature`` and ``polarization`` are in uK. ``potential`` is that of the lensing potential,
    and is present, like ``lensed``, only if lensing was asked for. ``distance`` is the comoving
    distance to last scattering, in Mpc.
    """

    ell: np.ndarray
    k: np.ndarray
    temperature: np.ndarray
    polarization: np.ndarray
    distance: float
    potential: np.ndarray | None = None
    lensed: np.ndarray | None = None

    @property
    def dlnk(self) -> np.ndarray:
        """CAMB's own quadrature weights in k, divided by k.

        They are the trapezoid rule, with its Euler-Maclaurin correction wherever the step changes
        by no more than about a factor of two.
        """
        steps = np.diff(self.k, prepend=self.k[0], append=self.k[-1])
        below, above = steps[:-1], steps[1:]
        is_gradual = np.maximum(below, above) <= 2.05 * np.minimum(below, above)
        change = np.pad(is_gradual * (above - below) / 12, 1)
        return ((below + above) / 2 + change[:-2] - change[2:]) / self.k


def evaluate_power(power: Power, k: np.ndarray) -> np.ndarray:
    """P(k), refused if it is negative or not finite at any k."""
    values = np.broadcast_to(np.asarray(power(k), dtype=float), k.shape)
    bad = ~(np.isfinite(values) & (values >= 0))
    if bad.any():
        raise CmbnbError(
            f"P(k) = {values[bad][0]:g} at k = {k[bad][0]:.3g}/Mpc; "
            "it must be positive and finite, or zero"
        )
    return values


def _background(cosmology: Cosmology) -> Any:
    import camb

    return camb.CAMBparams().set_cosmology(
        **vars(cosmology), num_massive_neutrinos=int(cosmology.mnu > 0)
    )


def _set_table(parameters: Any, values: np.ndarray, with_halos: bool) -> None:
    """Hand CAMB a P(k) at :data:`TABLE_K`, in a form that its halo model can take."""
    k, ln_k, ln_power = TABLE_K, np.log(TABLE_K / PIVOT), np.log(np.maximum(values, _LEAST_POWER))
    tilt, level = np.polyfit(ln_k, ln_power, 1, w=(k > 0.005) & (k < 0.5))
    tilt = np.clip(tilt, -0.5, 0.5)
    if with_halos and np.abs(np.gradient(ln_power, ln_k)[k > 2]).max() > 1:
        # CAMB would extrapolate a slope from 10/Mpc or less, and fails on one that rises. So it
        # computes further, and the model fades into a power law before that.
        parameters.Transfer.kmax = 70
        fade = np.sin(np.interp(np.log(k), np.log([12, 25]), [0, np.pi / 2])) ** 2
        ln_power += fade * (level + min(tilt, 0) * ln_k - ln_power)
    parameters.set_initial_power_table(k, np.exp(ln_power), effective_ns_for_nonlinear=1 + tilt)


def camb_parameters(
    cosmology: Cosmology,
    power: Power,
    lmax: int,
    *,
    lensed: bool = False,
    accuracy: Accuracy = DEFAULT_ACCURACY,
) -> Any:
    """The ``camb.CAMBparams`` that every calculation here starts from."""
    if not 2 <= lmax <= MAX_ELL:
        raise CmbnbError(f"lmax = {lmax} is outside [2, {MAX_ELL}].")
    parameters = _background(cosmology)
    if isinstance(power, PowerLaw):
        parameters.InitPower.set_params(As=power.amplitude, ns=power.ns, pivot_scalar=PIVOT)
    else:
        _set_table(parameters, evaluate_power(power, TABLE_K), lensed and accuracy.lensing > 0)
    parameters.DoLensing = lensed
    parameters.set_for_lmax(
        # The lensing convolution needs the acoustic peaks whatever the output range.
        max(lmax, 2000) if lensed else max(lmax, 100),
        max_eta_k=max(3.0 * lmax, 6000.0),
        lens_potential_accuracy=accuracy.lensing if lensed else 0,
    )
    parameters.Accuracy.lSampleBoost = accuracy.ell
    parameters.Accuracy.IntkAccuracyBoost = accuracy.k
    parameters.Accuracy.SourcekAccuracyBoost = accuracy.source_k
    parameters.Accuracy.AccurateBB = accuracy.all_angles
    parameters.Accuracy.AccuracyBoost = accuracy.overall
    return parameters


@progress("Running CAMB")
def _results(parameters: Any) -> Any:
    import camb

    # This check is for a P(k) in the wrong units, but it would also stop a tall bump.
    camb.config.lensing_sanity_check_amplitude = 1e-3
    try:
        with _ONE_AT_A_TIME:
            return camb.get_results(parameters)
    except camb.CAMBError as error:
        raise CmbnbError(f"CAMB refused these parameters: {' '.join(str(error).split())}") from None


def _spectra(results: Any, lmax: int, lensed: bool) -> np.ndarray:
    read = results.get_lensed_scalar_cls if lensed else results.get_unlensed_scalar_cls
    return read(lmax, CMB_unit="muK").T[[0, 3, 1]]


def tabulated(values: np.ndarray) -> Power:
    """The P(k) that has these values at :data:`TABLE_K`."""
    return lambda k: np.interp(k, TABLE_K, values)


def smooth_part(power: Power) -> Power:
    """What coarse sampling in l can follow of a P(k). If that is all of it, ``power`` itself."""
    values = smooth = evaluate_power(power, TABLE_K)
    if resolution.last_unresolved(_TABLE_ELL, values, _COARSE_STEP, _TABLE_ELL[-1] / 2):
        # CAMB's halo model splines ln P on a sparse grid, and does not survive a drop to zero.
        blurred = resolution.smoothed(_TABLE_ELL, values, _COARSE_STEP)
        smooth = resolution.without_cliffs(_TABLE_ELL, blurred)
    smooth = resolution.levelled(_TABLE_ELL, smooth, _FIRST_HALO_K * TYPICAL_DISTANCE)
    return power if smooth is values else tabulated(smooth)


def _unlensed_details(
    cosmology: Cosmology, power: Power, smooth: Power, lmax: int, slides: np.ndarray
) -> np.ndarray:
    """The unlensed D_l of ``power`` less ``smooth``, each multipole from the run that it needs."""
    from scipy.interpolate import CubicSpline

    values, result = evaluate_power(power, TABLE_K), np.zeros((len(slides), 3, lmax + 1))
    detail = values - smooth(TABLE_K)
    last = _TABLE_ELL[np.abs(detail) > 2e-5 * values].max(initial=0)
    for accuracy, coarser_step, affordable in _DETAIL_RUNS:
        top = min(affordable, lmax, int(1.1 * last) + 100)
        if coarser_step is not None:
            missed = resolution.last_unresolved(_TABLE_ELL, values, coarser_step, 1.2 * top + 50)
            if not missed:
                continue
            top = min(top, int(1.1 * missed) + 50)
        run = transfer(cosmology, top, accuracy=accuracy)
        if accuracy.k > EVERY_ELL.k:
            # A mean over CAMB's own steps keeps the area of a spike that falls between them.
            detail = resolution.averaged(_TABLE_ELL, detail, np.interp(TABLE_K, run.k, run.dlnk))
        weights = run.dlnk * tabulated(detail)(np.outer(np.exp(-slides), run.k))
        t, e = run.temperature, run.polarization
        sums = np.stack([weights @ (x * y).T for x, y in ((t, t), (t, e), (e, e))], axis=1)
        spline = CubicSpline(run.ell, 2 * run.ell * (run.ell + 1.0) * sums, axis=2)
        result[..., 2 : top + 1] = spline(np.arange(2, top + 1))
    return result


@dataclass(frozen=True)
class SplitSpectra:
    """The D_l of the :func:`smooth_part` of a P(k), which is ``broad``, and those of the rest.

    ``details`` are unlensed, with one for each slide of that rest along ln k, or none if P(k) is
    smooth. ``potential`` is the spectrum of the lenses, and is empty if there are none.
    """

    broad: np.ndarray
    details: np.ndarray
    potential: np.ndarray

    def whole(self, slide: int) -> np.ndarray:
        """The D_l of all of P(k), with the detail that has this index."""
        from camb.correlations import lensed_cls

        if not len(self.details):
            return self.broad
        tt, te, ee = detail = self.details[slide]
        if len(self.potential):
            # Out to a radian, so that ripples with periods down to 6 in l are lensed too.
            lensed = lensed_cls(np.c_[tt, ee, 0 * tt, te], self.potential, theta_max=1.0)
            detail = lensed.T[[0, 3, 1]]
        return self.broad + detail[:, : self.broad.shape[1]]


@progress("Running CAMB")
def split_spectra(
    cosmology: Cosmology,
    power: Power,
    lmax: int,
    *,
    lensed: bool,
    accuracy: Accuracy,
    slides: np.ndarray,
) -> SplitSpectra:
    """Run CAMB at this ``accuracy`` on the smooth part of P(k), and more finely on the rest.

    That detail makes no lenses of its own, so its runs cost a fraction of one lensed run at every
    multipole. They serve for any number of ``slides`` of the detail towards higher ln k.
    """
    smooth = smooth_part(power)
    results = _results(camb_parameters(cosmology, smooth, lmax, lensed=lensed, accuracy=accuracy))
    broad = _spectra(results, lmax, lensed)
    if smooth is power:
        return SplitSpectra(broad, np.empty(0), np.empty(0))
    top = min(results.Params.max_l, MAX_ELL) if lensed else lmax
    potential = results.get_lens_potential_cls(top)[:, 0] if lensed else np.empty(0)
    del results  # Its transfer functions take up to a gigabyte.
    return SplitSpectra(broad, _unlensed_details(cosmology, power, smooth, top, slides), potential)


def spectra(
    cosmology: Cosmology,
    power: Power,
    lmax: int,
    *,
    lensed: bool = False,
    accuracy: Accuracy | None = None,
) -> np.ndarray:
    """D_l in uK^2, of shape (3, lmax + 1): TT, TE and EE from l = 0.

    By default the sampling follows P(k). There is one quick run if it is smooth, finer ones for
    features down to a width of 0.002 in ln k, and more lenses if it rises beyond 0.5/Mpc. With an
    ``accuracy``, CAMB runs once at those settings, whatever they miss.

    Parameters
    ----------
    cosmology
        A :class:`Cosmology`, such as ``PLANCK_2018``.
    power
        The dimensionless curvature spectrum as a function of k in 1/Mpc, such as a
        :class:`PowerLaw`.
    lmax
        The last multipole, up to 10,000.
    lensed
        Whether the spectra are lensed, as those of the real sky are.
    accuracy
        An :class:`Accuracy`.

    Examples
    --------
    >>> from cmbnb.cosmology import PLANCK_2018, PLANCK_2018_POWER, spectra
    >>> tt, te, ee = spectra(PLANCK_2018, PLANCK_2018_POWER, 400)
    >>> print(f"The first peak is near l = {tt.argmax().round(-1)}.")
    The first peak is near l = 220.
    """
    if accuracy is None:
        values = evaluate_power(power, TABLE_K)
        rises = values[TABLE_K > 0.5].max() > 2 * np.median(values[TABLE_K < 0.5])
        # CAMB's own steps of 50 in l miss even a broad bump's effect on TE by several per cent.
        accuracy = Accuracy(ell=2, lensing=ALL_LENSES if rises else 1)
        return split_spectra(
            cosmology, power, lmax, lensed=lensed, accuracy=accuracy, slides=np.zeros(1)
        ).whole(0)
    parameters = camb_parameters(cosmology, power, lmax, lensed=lensed, accuracy=accuracy)
    return _spectra(_results(parameters), lmax, lensed)


def cached_spectra(
    cosmology: Cosmology,
    power: Power,
    lmax: int,
    *,
    lensed: bool = False,
    accuracy: Accuracy | None = None,
) -> np.ndarray:
    """The same as :func:`spectra`, but kept in the cache for the next call."""

    def compute() -> dict[str, np.ndarray]:
        return {"spectra": spectra(cosmology, power, lmax, lensed=lensed, accuracy=accuracy)}

    inputs = (cosmology, evaluate_power(power, TABLE_K), lmax, lensed, accuracy)
    return cache.cached("spectra", inputs, compute, code=CODE)["spectra"]


def tensor_spectra(cosmology: Cosmology, amplitude: float, lmax: int) -> np.ndarray:
    """D_l, as :func:`spectra` gives it, of scale-invariant gravitational waves of this power."""
    parameters = camb_parameters(cosmology, LEACH_POWER, _TENSOR_LMAX)
    parameters.InitPower.set_params(As=amplitude, r=1, nt=0, ntrun=0)
    parameters.WantTensors, parameters.WantScalars = True, False
    top = min(lmax, _TENSOR_LMAX)
    waves = _results(parameters).get_tensor_cls(top, CMB_unit="muK").T[[0, 3, 1]]
    return np.pad(waves, ((0, 0), (0, lmax - top)))


def transfer(
    cosmology: Cosmology,
    lmax: int,
    *,
    accuracy: Accuracy = EVERY_ELL,
    lensed_by: PowerLaw | None = None,
) -> Transfer:
    """Transfer functions on CAMB's own grids in l and k.

    With ``lensed_by``, the lensing potential and lensed spectra of that power law come too.
    """
    lensed = lensed_by is not None
    results = _results(
        camb_parameters(cosmology, lensed_by or LEACH_POWER, lmax, lensed=lensed, accuracy=accuracy)
    )
    data = results.get_cmb_transfer_data()
    ell = data.L.astype(float)
    # CAMB leaves the spin-2 factor sqrt((l+2)! / (l-2)!) out of its E transfer function.
    spin = np.sqrt((ell + 2) * (ell + 1) * ell * (ell - 1))[:, None]
    return Transfer(
        ell=data.L.astype(int),
        k=np.array(data.q),
        temperature=T_CMB_UK * data.delta_p_l_k[0],
        polarization=T_CMB_UK * spin * data.delta_p_l_k[1],
        distance=1000 * results.get_derived_params()["DAstar"],
        potential=data.delta_p_l_k[2] if lensed else None,
        lensed=_spectra(results, lmax, True) if lensed else None,
    )
