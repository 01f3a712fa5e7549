"""Test a HEALPix temperature map for Gaussianity. Start from `analyse`."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import healpy as hp
import numpy as np
from numpy.typing import ArrayLike

from cmbnb import cosmology
from cmbnb.cache import cached
from cmbnb.errors import CmbnbError
from cmbnb.gaussianity import sky_basis, sky_checks, sky_simulation, sky_spectrum
from cmbnb.gaussianity.sky_basis import Whitening
from cmbnb.gaussianity.sky_posterior import (
    MAX_ORDER,
    Likelihood,
    Posterior,
    grid_posterior,
    sample_posterior,
)
from cmbnb.gaussianity.sky_simulation import Calibration, scores, simulate_scores


def planck_spectrum() -> np.ndarray:
    """The lensed TT spectrum of Planck's 2018 best fit: D_l in uK^2, for l = 0 to 2500."""
    model = cosmology.PLANCK_2018, cosmology.PLANCK_2018_POWER, 2500
    accuracy = cosmology.Accuracy(lensing=0)  # Linear lensing is quicker, and enough for whitening.

    def compute() -> dict[str, np.ndarray]:
        return {"dl": cosmology.spectra(*model, lensed=True, accuracy=accuracy)[0]}

    return cached("sky-spectrum", (model, accuracy), compute, code=[cosmology])["dl"]


@dataclass(frozen=True)
class BandResult:
    """The test in one range of multipoles. ``pixels`` are the whitened pixels that were fitted."""

    band: sky_basis.Band
    calibration: Calibration
    pixels: np.ndarray

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood, weighted as the calibration demands."""
        for_variance, for_alpha3 = self.calibration.redundancy[:2]
        return Likelihood(self.pixels, self.band.noise_share, (for_variance, for_alpha3))

    @cached_property
    def posterior(self) -> Posterior:
        """The joint posterior of the amplitude and alpha_3."""
        return grid_posterior(self.likelihood)

    @property
    def p_value(self) -> float:
        """See `Calibration.p_value`."""
        return self.calibration.p_value(self.pixels)

    def chain(self, max_order: int = MAX_ORDER, *, seed: int = 0) -> np.ndarray:
        """Posterior draws from emcee, with columns amplitude, alpha_3, ..., alpha_max_order."""
        sky_checks.check_range("--max-order", max_order, 3, MAX_ORDER)
        chain = sample_posterior(self.likelihood, max_order, seed)
        # The likelihood is weighted for alpha_3. Each higher order has a redundancy of its own,
        # and the even ones an offset, because pixels at the mask's edge vary a little less.
        redundancy = self.calibration.redundancy[1 : max_order - 1]
        orders = np.arange(3, max_order + 1)
        offset = self.calibration.scores[:, 1 : max_order - 1].mean(axis=0) * (orders % 2 == 0)
        offset /= 2 * (1 - self.band.noise_share) ** (orders / 2)
        centre = chain[:, 1:].mean(axis=0)
        stretch = np.sqrt(redundancy / redundancy[0])
        chain[:, 1:] = centre - offset + stretch * (chain[:, 1:] - centre)
        return chain

    def summary(self) -> dict[str, float]:
        """The band's numbers, by name."""
        return {
            "lmin": self.band.lmin,
            "lmax": self.band.lmax,
            **dict(zip(("alpha3", "alpha3_sd"), self.posterior.alpha3)),
            "p_value": self.p_value,
            "ln_bayes_factor": self.posterior.ln_bayes_factor,
            **dict(zip(("amplitude", "amplitude_sd"), self.posterior.amplitude)),
        }


@dataclass(frozen=True)
class SkyResult:
    """One map's answer: over all multipoles in ``full``, and by octave in ``octaves``.

    ``test`` can be used again on other maps with the same mask, beam and nside.
    """

    test: SkyTest
    full: BandResult
    octaves: list[BandResult]

    def cautions(self) -> list[str]:
        """Reasons to read the numbers with care."""
        found = []
        null = self.full.calibration.scores
        if scores(self.full.pixels)[2] > null[:, 2].mean() + 6 * null[:, 2].std():
            found.append(
                "The whitened pixels have heavy tails, as from sources or foregrounds. alpha3 "
                "alone fits them poorly, and its sign need not be that of their skewness."
            )
        amplitude, sd = self.full.posterior.amplitude
        if abs(amplitude - 1) > max(5 * sd, 0.1):
            found.append(
                f"The power is {amplitude:.2f} times the assumed spectrum. "
                "Check the beam, the noise and the mask."
            )
        if len(null) < 200:
            found.append(f"With {len(null)} calibration skies the error bars are rough.")
        return found


class SkyTest:
    """The whitening and calibration for one mask, beam and nside, to apply to any number of maps.

    ``keep`` is a boolean RING map, and the maps must have its nside. The other parameters are those
    of `analyse`. The Gaussian skies are simulated when first needed, and cached.
    """

    def __init__(
        self,
        keep: np.ndarray,
        *,
        fwhm: float,
        lmax: int | None = None,
        dl: ArrayLike | None = None,
        noise: float = 0.0,
        nsims: int = 1000,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> None:
        sky_checks.check_range("--nsims", nsims, sky_checks.MIN_SKIES, sky_checks.MAX_SKIES)
        sky_checks.check_range("--seed", seed, 0, 2**64 - 1)
        keep = sky_checks.kept_by(keep)
        lmax, dl, noise_cl = _settings(hp.get_nside(keep), fwhm, lmax, dl, noise)
        sky_checks.check_sky_fraction(keep, lmax)
        signal = sky_spectrum.map_spectrum(dl, fwhm, hp.get_nside(keep))
        self.whitening = Whitening(keep, signal, noise_cl, lmax)
        self.nsims, self.seed, self.executor = nsims, seed, executor

    @cached_property
    def calibrations(self) -> list[Calibration]:
        """The calibration of the full band, then that of each octave."""
        whitening = self.whitening

        def compute() -> dict[str, np.ndarray]:
            found = simulate_scores(whitening, self.nsims, self.seed, executor=self.executor)
            return {"scores": found}

        inputs = whitening.keep, whitening.signal, whitening.noise, whitening.lmax
        key = inputs, self.nsims, self.seed, hp.__version__
        null = cached("sky-calibration", key, compute, code=[sky_basis, sky_simulation])["scores"]
        return [
            Calibration(rows[np.isfinite(rows[:, 0])], band.keep.sum())
            for rows, band in zip(null.swapaxes(0, 1), whitening.bands)
        ]

    def fit(self, sky: np.ndarray) -> BandResult:
        """The full band alone, with no check of the map: the quick path for simulations."""
        return self._result(0, self.whitening.pixels(sky))

    def analyse(self, sky: np.ndarray) -> SkyResult:
        """Check the power of a RING map in uK, then test it in every band."""
        sky, keep = np.ma.filled(sky, np.nan), self.whitening.keep
        if sky.shape != keep.shape or not _valid(sky[keep]).all():
            raise CmbnbError(
                "the map has another nside than this test, or gaps where it keeps the sky; "
                "call cmbnb.gaussianity.sky.analyse, which handles both"
            )
        pixels = self.whitening.pixels_by_band(sky)
        sky_checks.check_power(self.whitening, pixels)
        full, *octaves = (self._result(n, values) for n, values in enumerate(pixels))
        return SkyResult(self, full, octaves)

    def _result(self, n: int, pixels: np.ndarray) -> BandResult:
        calibration = self.calibrations[n]
        return BandResult(
            self.whitening.bands[n], calibration, pixels / np.sqrt(calibration.variance)
        )


def analyse(
    sky: ArrayLike,
    *,
    fwhm: float,
    mask: ArrayLike | None = None,
    nest: bool = False,
    lmax: int | None = None,
    dl: ArrayLike | None = None,
    noise: float = 0.0,
    nsims: int = 1000,
    seed: int = 0,
    executor: Executor | None = None,
) -> SkyResult:
    """Fit the spectrum's amplitude and alpha_3 to a map, calibrated on Gaussian skies.

    Parameters
    ----------
    sky
        A HEALPix temperature map in uK. UNSEEN, NaN and masked-array pixels are left out.
    fwhm
        The FWHM of the map's Gaussian beam, in arcminutes. The pixel window comes on top of it.
    mask
        1 to keep a pixel and 0 to cut it, at any nside.
    nest
        Whether the map and the mask are in NESTED order, not RING.
    lmax
        The highest multipole, at most 1536. By default 192, or less where the pixels, the beam or
        the noise leave nothing that far out.
    dl
        The assumed spectrum, without beam: D_l in uK^2 from l = 0. By default `planck_spectrum`.
    noise
        The map's white noise, in uK arcmin.
    nsims, seed
        The number of Gaussian calibration skies, and their seed.
    executor
        Where to simulate them. It does not change the result.

    Raises
    ------
    CmbnbError
        If the map's power is far from the assumed spectrum, or the mask leaves too little.
    """
    sky = np.ma.filled(sky, np.nan)
    nside = sky_checks.healpix_nside(sky, "map")
    lmax, dl, _ = _settings(nside, fwhm, lmax, dl, noise)

    def nested(values: np.ndarray) -> np.ndarray:
        return values if nest else hp.reorder(values, r2n=True)

    sky = nested(sky)
    keep = _valid(sky)
    if mask is not None:
        keep &= sky_basis.resize_mask(nested(sky_checks.kept_by(mask)), sky.size)
    if np.count_nonzero(keep & (sky == 0)) > 0.02 * np.count_nonzero(keep):
        raise CmbnbError(
            "over 2% of the kept pixels are exactly zero, as if the map had been multiplied by "
            "a mask; give that mask with --mask"
        )
    # Pixels finer than this add cost and nothing else.
    enough = 2 ** int(np.ceil(np.log2(lmax / 1.5)))
    sky, keep = sky_basis.average_down(sky, keep, min(nside, enough))
    test = SkyTest(
        keep, fwhm=fwhm, lmax=lmax, dl=dl, noise=noise, nsims=nsims, seed=seed, executor=executor
    )
    return test.analyse(sky)


def _valid(sky: np.ndarray) -> np.ndarray:
    """Where a map is neither NaN, infinite nor UNSEEN, even if UNSEEN was scaled to a new unit."""
    return (sky > -1e20) & (sky < 1e20)


def _settings(
    nside: int, fwhm: float, lmax: int | None, dl: ArrayLike | None, noise: float
) -> tuple[int, np.ndarray, float]:
    """The checked lmax, the spectrum, and the noise as a C_l."""
    sky_checks.check_range("--fwhm", fwhm, 0, 1800, "arcmin")
    sky_checks.check_range("--noise", noise, 0, 10**6, "uK arcmin")
    spectrum = planck_spectrum() if dl is None else np.asarray(dl, dtype=float)
    if spectrum.ndim != 1:
        raise CmbnbError(f"dl has shape {spectrum.shape}; give the TT spectrum alone, from l = 0")
    noise_cl = (noise * sky_spectrum.ARCMIN) ** 2
    return sky_checks.choose_lmax(lmax, spectrum, fwhm, noise_cl, nside), spectrum, noise_cl
