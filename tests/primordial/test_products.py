"""What ships in data/products, against CAMB as it is installed."""

import numpy as np
import pytest

from cmbnb import datasets
from cmbnb.datasets.likelihood import BandPowers
from cmbnb.primordial import analysis, checks, compression, features, precompute, products
from cmbnb.primordial.emulator import model_at
from cmbnb.primordial.fisher import theory_for
from cmbnb.storage import data_file


@pytest.mark.parametrize("data", ["planck2018", "planck2018,act-dr6", "act-dr6", "spt3g2018"])
def test_the_shipped_emulator_matches_live_camb_with_thirty_modes(data, monkeypatch):
    monkeypatch.setattr(analysis, "trained", None)  # any training would fail
    posterior = analysis.fit(data, 30, check_count=0).posterior
    stored = products.read_checks(data)
    points = np.array(stored["samples"][:1])
    live = checks.camb_vectors(posterior, points)
    gap = posterior.likelihood.whiten(live[0] - stored["camb_vectors"][0], live[0])
    assert gap @ gap < 0.005
    assert checks.emulator_errors(posterior, points, live) < 0.1
    errors = checks.emulator_errors(
        posterior, np.array(stored["samples"]), np.array(stored["camb_vectors"])
    )
    assert checks.within_limits(errors, 30) and stored["camb_convergence_chi2"] < 0.02


def test_planck_alone_recovers_the_published_parameters():
    fit = analysis.fit("planck2018", 0, check_count=0)
    published = {
        "ombh2": (0.02236, 0.00015),
        "omch2": (0.1202, 0.0014),
        "H0": (67.27, 0.60),
        "ns": (0.9649, 0.0044),
    }
    for name, (mean, sd) in published.items():
        assert fit.mean[name] == pytest.approx(mean, abs=0.3 * sd)
        assert fit.sd[name] == pytest.approx(sd, rel=0.15)


def test_the_compressed_likelihood_matches_live_camb():
    """A fast ripple hardly moves the cosmology, so the best power law's can stand for both."""
    fit = analysis.fit("planck2018", 0, check_count=0)
    posterior, best = fit.posterior, fit.peak.values
    model, power_law = model_at(best, theory_for(posterior.likelihood))

    def ripple(k):
        return power_law(k) * (1 + features.oscillation(k, 0.03, 55, 0.5))

    vectors = [
        precompute.converged_vector(posterior.likelihood, model, p) for p in (ripple, power_law)
    ]
    chi2 = posterior.chi2(np.array([best, best]), np.array(vectors))
    assert compression.project(ripple).delta_chi2 == pytest.approx(chi2[0] - chi2[1], abs=0.5)


def test_other_errors_under_a_shipped_name_get_no_shipped_emulator():
    spt = datasets.load("spt3g2018")
    windows = spt.windows.toarray().reshape(len(spt.values), 3, -1)
    assert products.shipped(spt) is not None
    assert products.shipped(spt.select(spt.centres < 2000)) is None
    assert products.shipped(BandPowers(spt.name, spt.values, 2 * spt.covariance, windows)) is None
    assert products.shipped(BandPowers(spt.name, spt.values, spt.covariance, windows)) is None


def test_the_products_fit_their_allowance():
    assert sum(path.stat().st_size for path in data_file("").rglob("*.*")) < 20e6
