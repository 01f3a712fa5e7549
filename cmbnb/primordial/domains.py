"""Choose the emulator's domain, and widen it until it holds the whole posterior."""

from dataclasses import replace

import numpy as np

from cmbnb.datasets.likelihood import Likelihood
from cmbnb.primordial import fisher, grids
from cmbnb.primordial.emulator import Domain
from cmbnb.primordial.kernels import FINE_ELL, at_every_ell
from cmbnb.primordial.modes import MANY_MODES, Modes
from cmbnb.primordial.parameters import (
    BACKGROUND,
    POINT,
    POWER_LAW,
    PRIOR_BOX,
    PRIORS,
    THETA,
    by_name,
    point_of,
)
from cmbnb.primordial.theory import Theory, observe, theory_for

_PLANCK_LIMITS = {
    "ombh2": (0.021, 0.0243),
    "omch2": (0.1, 0.14),
    "theta": (1.038, 1.044),
    "tau": (0.01, 0.11),
    "logA": (2.95, 3.17),
    "ns": (0.91, 1.03),
}
_ACT_LIMITS = _PLANCK_LIMITS | {"ombh2": (0.0205, 0.0248), "ns": (0.87, 1.05)}
_SPT_LIMITS = {
    "ombh2": (0.019, 0.0258),
    "omch2": (0.09, 0.146),
    "theta": (1.035, 1.0455),
    "tau": (0.01, 0.1),
    "logA": (2.86, 3.18),
    "ns": (0.82, 1.17),
}
_SIMULATED_LIMITS = {
    "ombh2": (0.0222, 0.0262),
    "omch2": (0.105, 0.137),
    "theta": (1.047, 1.053),
    "tau": (0.13, 0.215),
    "logA": (2.6, 3.6),
    "ns": (0.8, 1.2),
}
_WMAP_LIMITS = PRIORS | {
    "omch2": (0.04, 0.24),
    "theta": (1.01, 1.1),
    "logA": (2.0, 4.2),
    "ns": (0.6, 1.5),
}
_PLANCK = Domain.of(by_name(**_PLANCK_LIMITS), degree=3, lensed=True, tau_degree=4)
_ACT = _PLANCK.with_box(by_name(**_ACT_LIMITS))
_SPT = Domain.of(by_name(**_SPT_LIMITS), degree=3, lensed=True)
# Fits that start from the same domain share its CAMB runs. The narrower comes first.
_STANDARD = (
    Domain.of(by_name(**_SIMULATED_LIMITS), degree=3, lensed=False),
    Domain.of(by_name(**_WMAP_LIMITS), degree=4, lensed=False),
    _PLANCK,
    _SPT,
)

# CAMB's boost, the step in l that it gives, and how far every multipole is added; cheapest first.
_SAMPLINGS = ((5, 10, 0), (FINE_ELL, 7, 0), (5, 10, 500), (FINE_ELL, 7, 1000))
# A lensed run spends most of its time on its multipoles, so it pays to try fewer.
_LENSED_SAMPLINGS = ((2.5, 20, 0), *_SAMPLINGS[:2])
# Below this multipole, the polarisation from reionisation gives tau a shape of its own.
_REIONISATION_ELL = 30


def _span(centre: np.ndarray, sd: np.ndarray, sigmas: float) -> np.ndarray:
    return np.clip([centre - sigmas * sd, centre + sigmas * sd], *PRIOR_BOX)


def starting_domain(theory: Theory, sd: np.ndarray) -> Domain:
    """A domain for data whose forecast errors on the emulator's axes are ``sd``."""
    # The weak data of 2003-05, which are the unlensed ones, leave long tails.
    needed = _span(point_of(theory.cosmology, theory.power), sd, 4 if theory.lensed else 5.5)
    for domain in _STANDARD:
        if domain.lensed == theory.lensed and domain.contains(needed).all():
            return domain
    widest = [domain for domain in _STANDARD if domain.lensed == theory.lensed][-1]
    return widened(widest, needed, sd) or widest


def resolving(domain: Domain, likelihood: Likelihood, modes: Modes) -> Domain:
    """The domain with the coarsest sampling in l that follows the ripples which ``modes`` make."""
    many = len(modes) > MANY_MODES
    samplings = _LENSED_SAMPLINGS if domain.lensed else _SAMPLINGS
    if not len(modes):
        return replace(domain, ell_boost=samplings[0][0])
    theory = theory_for(likelihood)
    # The kernel that the modes came from, which has every multipole and is in the cache.
    on_leach_nodes = np.array_equal(modes.k, grids.LEACH_NODES)
    kernel = fisher.fiducial_kernel(theory, modes.k if on_leach_nodes else None)
    model = likelihood.observe(kernel.spectra(theory.power, likelihood.lmax))
    # Each mode at the amplitude at which the data, or its own forecast, would just see it.
    ripples = kernel.response @ (theory.power(kernel.k) * modes(kernel.k)).T.astype(np.float32)
    exact = observe(likelihood, kernel.ell, ripples)
    visibility = np.linalg.norm(likelihood.whiten(exact, model), axis=1)
    size = np.maximum(modes.errors, 1 / visibility).clip(max=0.5)[:, None]
    ell = np.arange(2, kernel.ell[-1] + 1)
    whole = at_every_ell(kernel.ell, ripples, ell[-1])  # A lensed kernel skips multipoles itself.
    for boost, stride, every_ell_to in samplings:
        domain = replace(domain, ell_boost=boost, every_ell_to=every_ell_to)
        kept = ell[(ell <= max(every_ell_to, 100)) | (ell % stride == 0) | (ell == ell[-1])]
        miss = observe(likelihood, kept, whole[:, kept]) - exact
        if np.sum(likelihood.whiten(size * miss, model) ** 2) < (0.1 if many else 0.004):
            break
    return domain


def first_domain(likelihood: Likelihood, sensitivity: fisher.Sensitivity, modes: Modes) -> Domain:
    """The first domain to try, from the errors that ``sensitivity`` forecasts."""
    sd = np.sqrt(np.diag(sensitivity.covariance(modes.first(0))))[POINT]
    domain = starting_domain(theory_for(likelihood), sd)
    spectrum, ell = np.divmod(likelihood.windows.nonzero()[1], likelihood.lmax + 1)
    if domain.lensed and not (ell[spectrum > 0] < _REIONISATION_ELL).any():
        domain = replace(domain, small_scales=True, tau_degree=1)
    domain = resolving(domain, likelihood, modes)
    if domain.every_ell_to and domain.low[THETA] == PRIORS["theta"][0]:
        # Data this weak, with modes this fine, allow the whole prior.
        domain = domain.with_box(np.c_[PRIOR_BOX[:, BACKGROUND], domain.box[:, POWER_LAW]])
    return domain


def shipped_domain(data: str) -> Domain:
    """The domain of a lensed data set's products. Those with ACT share their CAMB runs."""
    return _ACT if "act-dr6" in data else _SPT if data == "spt3g2018" else _PLANCK


def widened(domain: Domain, reach: np.ndarray, sd: np.ndarray) -> Domain | None:
    """A domain with room to spare around ``reach`` (2, axes), or None if this one has enough.

    Only the priors may cut a posterior, so a side that has reached them stays.
    """
    needed = np.clip(reach + 0.2 * sd * [[-1], [1]], *PRIOR_BOX)
    cut = np.array([needed[0] < domain.box[0], needed[1] > domain.box[1]])
    if not cut.any():
        return None
    # Outward in steps of a quarter of the old width, so that similar fits get the same domain.
    step = np.ptp(domain.box, axis=0) / 4
    steps = np.ceil((np.abs(needed - domain.box) + sd) / step) * cut * [[-1], [1]]
    box = np.clip((domain.box + steps * step).round(6), *PRIOR_BOX)
    # A sliver left before a prior would often cost a second training.
    return domain.with_box(np.where(cut & (np.abs(box - PRIOR_BOX) < step / 2), PRIOR_BOX, box))


def sharpened(domain: Domain, reach: np.ndarray, sd: np.ndarray) -> Domain:
    """A more accurate domain: one degree higher, and no wider than ``reach`` needs."""
    box = np.clip((reach + 2 * sd * [[-1], [1]]).round(6), *PRIOR_BOX)
    narrower = domain.with_box(np.where(sd > 0, box, domain.box))
    return replace(
        narrower, degree=domain.degree + 1, tau_degree=domain.tau_degree + 1, ell_boost=FINE_ELL
    )
