"""What the sky test accepts, and how far in multipole it goes. Each refusal names cause and fix."""

import healpy as hp
import numpy as np
from numpy.typing import ArrayLike

from cmbnb.errors import CmbnbError
from cmbnb.gaussianity import sky_spectrum
from cmbnb.gaussianity.sky_basis import Whitening

DEFAULT_LMAX, MIN_LMAX, MAX_LMAX = 192, 10, 1536
MIN_SKIES, MAX_SKIES = 10, 1_000_000
MIN_MODES = 50
# Foregrounds and non-Gaussianity itself add power, so an excess gets more room than a deficit.
POWER_RANGE = 2 / 3, 2.0
_DEFAULT_BEAM_FLOOR, _BEAM_FLOOR = 0.08, 0.03


def check_range(name: str, value: float, low: float, high: float, unit: str = "") -> None:
    """Refuse a value that is outside its range or is not a number."""
    if not low <= value <= high:
        raise CmbnbError(f"{name} is {value}; give a value from {low} to {high} {unit}".strip())


def healpix_nside(values: np.ndarray, name: str) -> int:
    """The nside of a map or mask."""
    if values.ndim != 1 or not hp.isnpixok(values.size):
        raise CmbnbError(f"the {name} has shape {values.shape}; give one row of 12 nside^2 pixels")
    nside = hp.npix2nside(values.size)
    if not hp.isnsideok(nside, nest=True):
        raise CmbnbError(f"the {name} has nside {nside}; resample it to a power of two")
    return nside


def kept_by(mask: ArrayLike) -> np.ndarray:
    """Where a mask exceeds one half. UNSEEN, NaN and masked-array pixels count as masked."""
    mask = np.ma.filled(mask, 0)
    healpix_nside(mask, "mask")
    if np.any(mask > 1.01) or np.any((mask < -0.01) & (mask > -1e20)):
        raise CmbnbError(
            "the mask has values outside 0 to 1; give 1 to keep a pixel and 0 to cut it"
        )
    return mask > 0.5


def choose_lmax(lmax: int | None, dl: np.ndarray, fwhm: float, noise: float, nside: int) -> int:
    """Check ``lmax``, or choose it from the pixels, the beam and the noise (a C_l in uK^2)."""
    beam = sky_spectrum.beam(fwhm, MAX_LMAX)
    if lmax is None:
        top = min(DEFAULT_LMAX, 5 * nside // 2, int(np.sum(beam >= _DEFAULT_BEAM_FLOOR)) - 1)
        signal = sky_spectrum.cl_from_dl(dl[: top + 1]) * beam[: min(top + 1, len(dl))] ** 2
        lmax = int(np.flatnonzero(signal >= noise).max(initial=0))
        if lmax < MIN_LMAX:
            raise CmbnbError(
                f"the pixels, beam, noise and spectrum leave no signal above l = {lmax}, and the "
                f"test needs l = {MIN_LMAX}; check that nside is 4 or more, that --fwhm is in "
                "arcmin, --noise in uK arcmin and --cl in uK^2"
            )
    limits = {
        "the test's limit": MAX_LMAX,
        f"what nside {nside} can hold": 3 * nside - 1,
        f"where the beam falls to {_BEAM_FLOOR:.0%}": int(np.sum(beam >= _BEAM_FLOOR)) - 1,
        "the end of the assumed spectrum": len(dl) - 1,
    }
    reason = min(limits, key=limits.__getitem__)
    check_range("--lmax", lmax, MIN_LMAX, limits[reason], f"({reason})")
    if not (np.all(dl[2 : lmax + 1] > 0) and np.all(np.isfinite(dl[2:]) & (dl[2:] >= 0))):
        raise CmbnbError(
            f"the assumed spectrum must be positive from l = 2 to {lmax}, and never negative; "
            "give the TT spectrum, or lower --lmax"
        )
    return lmax


def check_sky_fraction(keep: np.ndarray, lmax: int) -> None:
    """Refuse a mask that leaves too few modes to test."""
    if not keep.any():
        raise CmbnbError(
            "the mask is empty: it leaves no valid pixel of the map; "
            "give a mask that is 1 where the sky is to be kept"
        )
    if keep.mean() * lmax**2 < MIN_MODES:
        raise CmbnbError(
            f"the mask keeps {keep.mean():.2%} of the sky, fewer than {MIN_MODES} modes up to "
            f"l = {lmax}; keep more sky, or raise --lmax"
        )


def check_power(whitening: Whitening, pixels_by_band: list[np.ndarray]) -> None:
    """Refuse a map whose power, in any octave, is far from the assumed spectrum."""
    ratios = np.array([np.mean(pixels**2) for pixels in pixels_by_band[1:]])
    modes = np.array([(band.lmax + 1) ** 2 - band.lmin**2 for band in whitening.octaves])
    chance = np.exp(3 * np.sqrt(2 / (modes * whitening.keep.mean())))
    if np.all((ratios > POWER_RANGE[0] / chance) & (ratios < POWER_RANGE[1] * chance)):
        return
    if not 1e-3 < ratios[0] < 1e3:
        fix = "check the unit (--unit), and that any --cl file holds D_l in uK^2"
    elif ratios[0] > POWER_RANGE[1] * chance[0]:
        fix = "mask the Galaxy (--mask), and check the unit, beam and pixel ordering"
    else:
        fix = "check the beam (--fwhm, in arcmin), the noise (--noise), the mask and pixel ordering"
    found = ", ".join(
        f"{ratio:.3g} at l = {band.lmin}-{band.lmax}"
        for ratio, band in zip(ratios, whitening.octaves)
    )
    raise CmbnbError(f"the map's power is far from the assumed spectrum (ratio {found}); {fix}")
