"""What the test finds in a map."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cmbnb.formatting import measurements
from cmbnb.gaussianity.sky import checks, report
from cmbnb.gaussianity.sky.posterior import (
    MAX_FITTED_ORDER,
    PixelLikelihood,
    PixelPosterior,
    grid_posterior,
    sample_posterior,
)
from cmbnb.gaussianity.sky.simulation import Calibration, Comparison, score_of
from cmbnb.gaussianity.sky.whitening import Band
from cmbnb.progress import progress
from cmbnb.storage import output_folder

if TYPE_CHECKING:
    from cmbnb.gaussianity.sky.analysis import SkyTest


@dataclass(frozen=True, repr=False)
class BandResult:
    """The test in one range of multipoles. ``pixels`` are the whitened pixels that were fitted."""

    band: Band
    calibration: Calibration
    pixels: np.ndarray

    def __repr__(self) -> str:
        return f"BandResult({_headline(self)})"

    @property
    def mean(self) -> dict[str, float]:
        """The posterior means of the ``amplitude``, over the assumed spectrum, and ``alpha3``."""
        return {"amplitude": self.posterior.amplitude[0], "alpha3": self.posterior.alpha3[0]}

    @property
    def sd(self) -> dict[str, float]:
        """Their standard deviations."""
        return {"amplitude": self.posterior.amplitude[1], "alpha3": self.posterior.alpha3[1]}

    @cached_property
    def likelihood(self) -> PixelLikelihood:
        """The likelihood, weighted as the calibration demands."""
        for_variance, for_alpha3 = self.calibration.redundancy[score_of(np.array([2, 3]))]
        return PixelLikelihood(self.pixels, self.band.noise_share, (for_variance, for_alpha3))

    @cached_property
    @progress("Finding the posterior")
    def posterior(self) -> PixelPosterior:
        """The :class:`~cmbnb.gaussianity.sky.posterior.PixelPosterior` of those two."""
        return grid_posterior(self.likelihood)

    @cached_property
    def comparison(self) -> Comparison:
        """Where the map stands among the Gaussian skies."""
        return self.calibration.compare(self.pixels)

    @property
    def p_value(self) -> float:
        """The chance that a Gaussian sky is as skewed, in either direction."""
        return self.comparison.p_value

    @property
    def kurtosis_p_value(self) -> float:
        """The chance that a Gaussian sky's tails depart as far, whether heavy or light."""
        return self.comparison.kurtosis_p_value

    @property
    def overall_p_value(self) -> float:
        """The chance that a Gaussian sky departs as far in skewness and kurtosis together."""
        return self.comparison.overall_p_value

    @progress("Sampling")
    def chain(self, max_order: int = MAX_FITTED_ORDER, *, seed: int = 0) -> np.ndarray:
        """Posterior draws from emcee, with columns amplitude, alpha_3, ..., alpha_max_order."""
        checks.check_range("max_order", max_order, 3, MAX_FITTED_ORDER)
        amplitude, alphas = np.hsplit(sample_posterior(self.likelihood, max_order, seed), [1])
        # The likelihood is weighted for alpha_3. Each higher order has a redundancy of its own,
        # and the even ones an offset, because pixels at the mask's edge vary a little less.
        orders = np.arange(3, max_order + 1)
        redundancy = self.calibration.redundancy[score_of(orders)]
        offset = self.calibration.scores[:, score_of(orders)].mean(axis=0) * (orders % 2 == 0)
        offset /= 2 * (1 - self.band.noise_share) ** (orders / 2)
        centre, stretch = alphas.mean(axis=0), np.sqrt(redundancy / redundancy[0])
        return np.hstack([amplitude, centre - offset + stretch * (alphas - centre)])

    def summary(self) -> dict[str, float]:
        """The band's numbers, by name."""
        return {
            "lmin": self.band.lmin,
            "lmax": self.band.lmax,
            **dict(zip(("alpha3", "alpha3_sd"), self.posterior.alpha3)),
            **asdict(self.comparison),
            "ln_bayes_factor": self.posterior.ln_bayes_factor,
            **dict(zip(("amplitude", "amplitude_sd"), self.posterior.amplitude)),
        }


def _headline(band: BandResult) -> str:
    found = measurements(band.mean, band.sd, *band.mean)
    return f"l = {band.band.lmin} to {band.band.lmax}: {found}, p = {band.overall_p_value:.2g}"


@dataclass(frozen=True, repr=False)
class SkyResult:
    """One map's answer.

    Attributes
    ----------
    full : :class:`~cmbnb.gaussianity.BandResult`
        The answer over all multipoles.
    octaves : list
        The same for each of up to four ranges of multipoles.
    test : :class:`~cmbnb.gaussianity.SkyTest`
        It can be used again on other maps with the same mask, beam and nside.
    """

    test: SkyTest
    full: BandResult
    octaves: list[BandResult]
    max_order: int = 3

    def __repr__(self) -> str:
        return f"SkyResult({_headline(self.full)})"

    @property
    def mean(self) -> dict[str, float]:
        """The posterior means of the ``amplitude``, over the assumed spectrum, and ``alpha3``."""
        return self.full.mean

    @property
    def sd(self) -> dict[str, float]:
        """Their standard deviations."""
        return self.full.sd

    @property
    def overall_p_value(self) -> float:
        """The chance that a Gaussian sky departs as far in skewness and kurtosis together."""
        return self.full.overall_p_value

    @cached_property
    def joint(self) -> dict[str, np.ndarray]:
        """With a ``max_order`` above 3, draws of ``amplitude``, ``alpha3``, ``alpha4``, ..."""
        if self.max_order == 3:
            return {}
        names = ["amplitude", *(f"alpha{n}" for n in range(3, self.max_order + 1))]
        return dict(zip(names, self.full.chain(self.max_order, seed=self.test.seed).T))

    @progress("Summarising")
    def summary(self) -> dict[str, Any]:
        """The numbers that :doc:`summary.json </docs/gaussianity>` holds."""
        return report.sky_summary(self)

    @progress("Writing the result")
    def write(self, folder: str | Path) -> None:
        """Write the summary, the posterior and a figure to a new or empty folder."""
        with output_folder(folder) as scratch:
            report.write_sky(self, self.summary(), scratch)

    def cautions(self) -> list[str]:
        """Reasons to read the numbers with care."""
        found = []
        full, whitening = self.full, self.test.whitening
        tails = full.comparison.kurtosis_sigma
        # Uneven noise can only make the tails heavier. It also widens the skewness's scatter.
        if full.overall_p_value <= report.LEVEL and tails > 1 and whitening.pattern is None:
            found.append(
                "Uneven noise makes tails heavy, and could explain this verdict. Give a map of it "
                "with `variance`, or with `hits` and `noise`."
            )
        if tails > 6:
            found.append(
                "The whitened pixels have heavy tails, as from sources or foregrounds. alpha3 "
                "alone fits them poorly, and its sign need not be that of their skewness."
            )
        amplitude, sd = full.posterior.amplitude
        if abs(amplitude - 1) > max(5 * sd, 0.1):
            fix = "Check the beam, the noise, the mask and the unit."
            for advice, signal in self.test.mistakes().items():
                excess = whitening.power_ratio(full.band, signal) - 1
                if abs(1 + excess / (1 - full.band.noise_share) - amplitude) < 3 * sd + 0.02:
                    fix = f"{advice[0].upper()}{advice[1:]}, or else check the beam and the noise."
            found.append(f"The power is {amplitude:.2f} times the assumed spectrum. {fix}")
        if (nsims := self.test.nsims) < 200:
            found.append(f"With {nsims} calibration skies the error bars are rough.")
        return found
