"""What a fit of the cosmology and the modes finds."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from cmbnb.formatting import measurements
from cmbnb.primordial import checks, products
from cmbnb.primordial.compression.linearise import linearise
from cmbnb.primordial.compression.stored import CompressedLikelihood, load_shipped
from cmbnb.primordial.contraction import Contraction
from cmbnb.primordial.emulator import Domain
from cmbnb.primordial.fisher import Sensitivity
from cmbnb.primordial.modes import Modes, signal_to_noise
from cmbnb.primordial.parameters import POINT, POWER_LAW
from cmbnb.primordial.posterior import Peak, Posterior
from cmbnb.primordial.theory import shortest_theory
from cmbnb.sampling import Chain
from cmbnb.storage import output_folder


@dataclass(frozen=True, repr=False)
class Fit:
    """A converged chain, and all that went into it.

    :doc:`The page of the command </docs/fit>` gives the parameters' names and units.
    ``emulator_errors`` holds the chi^2 between the emulator and CAMB at each posterior sample
    that was checked.
    """

    posterior: Posterior
    sensitivity: Sensitivity
    peak: Peak
    chain: Chain
    emulator_errors: np.ndarray
    settings: dict[str, object]

    def __repr__(self) -> str:
        found = measurements(self.mean, self.sd, "ns" if self.posterior.tilted else "m0", "H0")
        name = self.posterior.likelihood.name
        return f"Fit({name!r}, {len(self.modes)} modes: {found}, p = {self.p_value:.2g})"

    @property
    def names(self) -> tuple[str, ...]:
        """The sampled parameters, and then H0."""
        return (*self.posterior.names, "H0")

    @property
    def modes(self) -> Modes:
        """The :class:`~cmbnb.primordial.Modes` whose amplitudes were fitted."""
        return self.posterior.modes

    @property
    def domain(self) -> Domain:
        """The box of parameters that the emulator covered."""
        return self.posterior.contraction.domain

    def samples(self, *names: str) -> np.ndarray:
        """The chain's columns for ``names``, of shape (samples, len(names))."""
        return self.chain.flat[:, [self.names.index(name) for name in names]]

    @cached_property
    def mean(self) -> dict[str, float]:
        """The posterior mean of each parameter."""
        return dict(zip(self.names, self.chain.flat.mean(axis=0).tolist()))

    @cached_property
    def sd(self) -> dict[str, float]:
        """The standard deviation of each parameter."""
        return dict(zip(self.names, self.chain.flat.std(axis=0).tolist()))

    @cached_property
    def ess(self) -> dict[str, float]:
        """The effective number of independent samples of each parameter."""
        return dict(zip(self.names, self.chain.effective_samples.tolist()))

    @property
    def amplitudes(self) -> np.ndarray:
        """The posterior means of m_1, m_2, ..."""
        return self.chain.flat[:, self.posterior.amplitudes].mean(axis=0)

    @property
    def amplitude_covariance(self) -> np.ndarray:
        """The posterior covariance of m_1, m_2, ..."""
        offsets = self.chain.flat[:, self.posterior.amplitudes] - self.amplitudes
        return offsets.T @ offsets / len(offsets)

    @property
    def signal_to_noise(self) -> float:
        """Leach's measure of the departure, from the amplitudes' means and full covariance."""
        return signal_to_noise(self.amplitudes, self.amplitude_covariance)

    @cached_property
    def chi2(self) -> float:
        """Of the amplitudes against zero. Noise alone gives about as much as there are modes.

        It comes from a linear fit about the best baseline, so it holds for a curved posterior too.
        For a Gaussian one it is the square of :attr:`signal_to_noise`.
        """
        return self.posterior.amplitude_chi2(self.peak.values)

    @property
    def p_value(self) -> float:
        """The chance of a larger :attr:`chi2` if the baseline is true. With no modes, 1."""
        return float(special.chdtrc(len(self.modes), self.chi2)) if len(self.modes) else 1.0

    def best_spectra(self) -> np.ndarray:
        """CAMB's D_l in uK^2 at the best fit, before calibration: TT, TE and EE from l = 0."""
        likelihood = self.posterior.likelihood
        (point,), (amplitudes,) = self.posterior.split(self.peak.values[None])
        theory = shortest_theory(likelihood)
        model, baseline = theory.model_at(point)
        power = checks.with_modes(baseline, self.modes, amplitudes)
        return theory.spectra(model, power, None)[:, : likelihood.lmax + 1]

    def compressed(self) -> CompressedLikelihood:
        """These data as a :class:`~cmbnb.primordial.compression.CompressedLikelihood`.

        This fit's modes decide which amplitudes are reported. No chi^2 depends on them.
        """
        likelihood, contraction = self.posterior.likelihood, self.posterior.contraction
        assert isinstance(contraction, Contraction)
        if products.shipped(likelihood):
            whole = load_shipped(likelihood.name)
        else:
            whole = linearise(likelihood, contraction)
        points, amplitudes = self.posterior.split(self.posterior.parameters(self.chain))
        offsets = (points - whole.tangent.best[POINT])[:, POWER_LAW]
        numbers = np.hstack([offsets if self.posterior.tilted else offsets[:, :1], amplitudes])
        covariance = np.atleast_2d(np.cov(numbers.T))
        return replace(
            whole, modes=self.modes(whole.k), mean=numbers.mean(axis=0), covariance=covariance
        )

    def summary(self) -> dict[str, Any]:
        """The numbers that :doc:`summary.json </docs/fit>` holds."""
        from cmbnb.primordial import report  # Late, because it brings Matplotlib and GetDist.

        return report.fit_summary(self)

    def write(self, folder: str | Path) -> None:
        """Write the summary, the chain, tables and figures to a new or empty folder."""
        from cmbnb.primordial import report

        with output_folder(folder) as scratch:
            report.write(self, scratch)
