"""Fit the cosmology and the mode amplitudes to a data set, from its name to a checked chain."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import lru_cache

import numpy as np

from cmbnb import datasets
from cmbnb.cache import camb_version
from cmbnb.cosmology import EVERY_ELL, LEACH, LEACH_POWER, Power
from cmbnb.datasets.fullsky import LEACH_PLANCK, LEACH_WMAP, FullSky
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.datasets.names import SIMULATED
from cmbnb.datasets.power_table import PowerTable
from cmbnb.errors import CmbnbError
from cmbnb.primordial import (
    checks,
    domains,
    fisher,
    grids,
    products,
)
from cmbnb.primordial.contraction import Contraction, trained_for
from cmbnb.primordial.emulator import Domain
from cmbnb.primordial.extension import extend
from cmbnb.primordial.fisher import Sensitivity
from cmbnb.primordial.modes import Modes
from cmbnb.primordial.posterior import BASELINES, Posterior
from cmbnb.primordial.refinement import sample_refining
from cmbnb.primordial.result import Fit
from cmbnb.primordial.theory import Theory
from cmbnb.progress import progress

LEACH_EXPERIMENTS = {"leach-planck": LEACH_PLANCK, "leach-wmap": LEACH_WMAP}
MAX_MODES = 60


def simulated_planck(power: Power = LEACH_POWER) -> FullSky:
    """Leach's simulated Planck: the exact unlensed C_l of ``power`` plus his noise, to l = 2000."""
    if isinstance(power, PowerTable):
        power.require_range(*grids.LEACH_NODES[[0, -1]])
    theory = Theory.covering(LEACH_PLANCK.lmax, lensed=False, about=(LEACH, LEACH_POWER))
    sky = theory.spectra(LEACH, power, EVERY_ELL)
    return FullSky(LEACH_PLANCK, sky[:, : LEACH_PLANCK.lmax + 1], name=SIMULATED)


@lru_cache(maxsize=2)
def leach_sensitivity(name: str) -> Sensitivity:
    """The derivatives behind the modes of ``leach-planck`` or ``leach-wmap``."""
    return fisher.forecast(LEACH_EXPERIMENTS[name], grids.LEACH_NODES, lensed=False)


def find_modes(own: Sensitivity, modes_from: str, orthogonalise: str) -> Modes:
    """The modes of a data set's ``own`` errors, or of one of Leach's experiments."""
    return (own if modes_from == "data" else leach_sensitivity(modes_from)).modes(orthogonalise)


def _likelihood(data: str | Sequence[str] | Likelihood, power: Power | None) -> Likelihood:
    names = data if isinstance(data, str | Likelihood) else ",".join(data)
    if isinstance(names, str) and names.strip().lower() == SIMULATED:
        return simulated_planck(power or LEACH_POWER)
    if power is not None:
        raise CmbnbError(
            "a true P(k) applies to planck-sim only; to test a model on real data, project it"
        )
    return names if isinstance(names, Likelihood) else datasets.load(names)


def _sensitivity(likelihood: Likelihood) -> Sensitivity:
    """A data set's own derivatives. Those of Leach's simulation are on his nodes."""
    is_leach_planck = isinstance(likelihood, FullSky) and likelihood.experiment == LEACH_PLANCK
    if is_leach_planck and not likelihood.lensed:
        return leach_sensitivity("leach-planck")
    return fisher.sensitivity(likelihood)


def _checked_settings(
    modes: int | Modes, seed: int, baseline: str, orthogonalise: str, modes_from: str
) -> dict[str, object]:
    """The options as a summary records them, with None for one that plays no part."""
    count = len(modes) if isinstance(modes, Modes) else modes
    if not (isinstance(count, int | np.integer) and 0 <= count <= MAX_MODES):
        raise CmbnbError(f"asked for {count} modes; give a number from 0 to {MAX_MODES}")
    if not 0 <= seed < 2**63:
        raise CmbnbError(f"the seed is {seed}; give a whole number from 0 up")
    settings: dict[str, object] = {"modes": int(count), "seed": int(seed)}
    for name, value, choices in (
        ("baseline", baseline, BASELINES),
        ("orthogonalise", orthogonalise, fisher.ORTHOGONALISATIONS),
        ("modes_from", modes_from, ("data", *LEACH_EXPERIMENTS)),
    ):
        if value not in choices:
            raise CmbnbError(f"`{name}` is {value!r}; use one of {', '.join(choices)}")
        settings[name] = value
    if isinstance(modes, Modes) or not count:  # No modes are found.
        settings |= {"orthogonalise": None, "modes_from": "given" if count else None}
    return settings


def _modes_to_fit(
    likelihood: Likelihood, modes: int | Modes, orthogonalise: str, modes_from: str
) -> tuple[Sensitivity, Modes, Contraction | None]:
    """The data's derivatives, the modes, and a shipped emulator for them if there is one."""
    sensitivity, shipped = products.shipped(likelihood) or (_sensitivity(likelihood), None)
    is_covered = not isinstance(modes, Modes) and modes <= products.MODES_COVERED[modes_from]
    if not isinstance(modes, Modes):
        modes = find_modes(sensitivity, modes_from, orthogonalise).first(modes)
    if shipped and not is_covered:
        shipped = extend(shipped, likelihood, sensitivity, modes)
    return sensitivity, modes, shipped


def _stored_checks_serve(posterior: Posterior, settings: dict[str, object], count: int) -> bool:
    """Whether the runs of CAMB that ship with an emulator can stand in for ``count`` new ones.

    They are at samples of a fit with the default options and 30 of the data's own modes, which is
    a harder test than one with fewer.
    """
    stored = products.read_checks(posterior.likelihood.name)
    options = settings["baseline"], settings["orthogonalise"], settings["modes_from"]
    return (
        options in (("power-law", "all", "data"), ("power-law", None, None))
        and len(posterior.modes) <= stored["modes"]
        and 0 < count <= len(stored["samples"])
        and stored["camb_version"] == camb_version()
    )


def _stored_errors(posterior: Posterior, sensitivity: Sensitivity, count: int) -> np.ndarray:
    """A shipped emulator's errors against those runs."""
    stored = products.read_checks(posterior.likelihood.name)
    wider = Posterior(
        posterior.likelihood, posterior.contraction, sensitivity.modes().first(stored["modes"])
    )
    samples, exact = (np.array(stored[name][:count]) for name in ("samples", "camb_vectors"))
    return checks.emulator_errors(wider, samples, exact)


@progress("Fitting")
def fit(
    data: str | Sequence[str] | Likelihood,
    modes: int | Modes,
    *,
    power: Power | None = None,
    seed: int = 0,
    baseline: str = "power-law",
    orthogonalise: str = "all",
    modes_from: str = "data",
    check_count: int = 3,
    executor: Executor | None = None,
) -> Fit:
    """Sample the cosmology, the baseline spectrum and the mode amplitudes together.

    The emulator's domain is widened until only the priors cut the posterior, and its degree is
    raised until it agrees with CAMB.

    Parameters
    ----------
    data
        ``planck-sim``, names that :func:`cmbnb.datasets.load` takes, or a likelihood.
    modes
        How many modes to fit, from 0 to 60, or the modes themselves.
    power
        The true P(k) of ``planck-sim``, for k in 1/Mpc. By default it is scale-invariant.
    seed
        Of the chain.
    baseline
        ``power-law``, or Leach's ``scale-invariant``, which biases the cosmology of a tilted sky.
    orthogonalise
        What is marginalised before the modes are found: ``all``, ``amplitude`` or ``none``.
    modes_from
        Whose errors define the modes: ``data``, ``leach-planck`` or ``leach-wmap``.
    check_count
        At how many posterior samples the emulator is compared with CAMB.
    executor
        Where to run CAMB if an emulator has to be trained.

    Returns
    -------
    :class:`~cmbnb.primordial.Fit`

    Examples
    --------
    >>> from cmbnb.primordial import fit
    >>> result = fit("planck2018", modes=30, check_count=0)
    >>> round(result.mean["H0"]), len(result.amplitudes), result.p_value > 0.05
    (67, 30, True)
    """
    settings = _checked_settings(modes, seed, baseline, orthogonalise, modes_from)
    likelihood = _likelihood(data, power)
    sensitivity, fitted, shipped = _modes_to_fit(likelihood, modes, orthogonalise, modes_from)

    def posterior_in(domain: Domain) -> Posterior:
        if shipped and shipped.domain == domain:
            return Posterior(likelihood, shipped, fitted, baseline)
        contraction = trained_for(likelihood, domain, fitted, executor)
        return Posterior(likelihood, contraction, fitted, baseline)

    def errors_of(posterior: Posterior, samples: np.ndarray) -> np.ndarray:
        if posterior.contraction is shipped and _stored_checks_serve(
            posterior, settings, check_count
        ):
            return _stored_errors(posterior, sensitivity, check_count)
        return checks.errors_in(posterior, samples, check_count)

    first = shipped.domain if shipped else domains.first_domain(likelihood, sensitivity, fitted)
    posterior, peak, chain, errors = sample_refining(posterior_in, errors_of, first, seed=seed)
    return Fit(posterior, sensitivity, peak, chain, errors, {"data": likelihood.name} | settings)
