import math

import numpy as np
import pytest
from scipy import stats

from cmbnb.datasets.fullsky import LEACH_PLANCK, LEACH_WMAP, Channel, Experiment, FullSky
from cmbnb.datasets.likelihood import BandPowers, Combined, Nuisance
from cmbnb.errors import CmbnbError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ELL = np.arange(2001)
TT, EE = 3000 * np.exp(-ELL / 700), 20 * np.exp(-ELL / 900)
SKY = np.array([TT, 0.6 * np.cos(ELL / 50) * np.sqrt(TT * EE), EE])
SMALL = Experiment([Channel(10, 50, 70)], fsky=0.5, lmin=4, lmax=300)


def ingredients(seed=0, lmax=60):
    rng = np.random.default_rng(seed)
    windows = np.zeros((6, 3, lmax + 1))
    windows[np.arange(6), [0, 0, 0, 1, 2, 2], 2:] = rng.dirichlet(np.ones(lmax - 1), 6)
    root = rng.normal(size=(6, 12))
    values = np.einsum("bxl,xl->b", windows, SKY[:, : lmax + 1])
    return {"name": "mine", "values": values, "covariance": root @ root.T, "windows": windows}


def test_gaussian_band_powers_match_scipy():
    given = ingredients()
    data = BandPowers(**given)
    models = data.observe(np.array([SKY, 1.002 * SKY]))
    density = stats.multivariate_normal(given["values"], given["covariance"]).logpdf(models)
    assert data.chi2(models) == pytest.approx(-2 * (density - density[0]), abs=1e-8)
    assert list(data.labels) == ["TT", "TT", "TT", "TE", "EE", "EE"]


def test_offset_lognormal_matches_scipy():
    data = BandPowers("one", [100.0], [[400.0]], ingredients()["windows"][:1], offsets=[50.0])
    models = np.array([[100.0], [30.0], [400.0]])
    density = stats.norm(np.log(150), 20 / 150).logpdf(np.log(models[:, 0] + 50))
    assert data.chi2(models) == pytest.approx(-2 * (density - density[0]))
    assert list(data.chi2(np.array([[-50.0], [-60.0], [np.nan]]))) == [np.inf] * 3
    # Twice the power plus offset has twice the error.
    assert data.whiten(np.array([1.0]), np.array([250.0])) == pytest.approx(1 / 40)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"covariance": np.eye(5)}, r"shape \(6, 6\)"),
        ({"covariance": np.tril(np.ones((6, 6)))}, "symmetric"),
        ({"covariance": -np.eye(6)}, "positive definite"),
        ({"values": [np.nan] * 6}, "NaN"),
        ({"windows": np.ones((6, 61))}, "windows must have shape"),
        ({"windows": np.ones((6, 3, 61))}, "start at l = 0"),
        ({"windows": np.zeros((6, 3, 61))}, "all zero"),
        ({"offsets": [-1e9] * 6}, "offset"),
        ({"nuisance": [Nuisance("beam", slope=[1, 2])]}, "6 entries"),
        ({"nuisance": [Nuisance("gain", sd=0)]}, "positive sd"),
    ],
)
def test_bad_band_powers_are_refused(change, message):
    with pytest.raises(CmbnbError, match=message):
        BandPowers(**ingredients() | change)


def test_short_spectra_are_refused():
    with pytest.raises(CmbnbError, match="l = 0 to 60"):
        BandPowers(**ingredients()).observe(SKY[:, :60])


def test_a_combination_is_the_sum_of_its_parts():
    gain = Nuisance("gain", mean=1, sd=0.01, exponent=-2)
    beam = Nuisance("beam", slope=np.linspace(0, 0.1, 6))
    first = BandPowers(**ingredients(1), lensed=False, nuisance=[gain])
    second = BandPowers(**ingredients(2, lmax=90), nuisance=[beam, gain], tau_prior=(0.05, 0.01))
    both = Combined([first, second])
    assert (both.nuisance_names, both.lmax, both.lensed) == (("gain", "beam"), 90, True)
    assert both.tau_prior == (0.05, 0.01)
    model = both.observe(SKY)
    calibrated = both.calibrate(model[None], np.array([[1.001, 0.5]]))
    expected = first.chi2(first.values / 1.001**2) + second.chi2(
        second.values * (1 + 0.5 * beam.slope) / 1.001**2
    )
    assert both.chi2(calibrated) == pytest.approx([expected])
    assert np.sum(both.whiten(calibrated - model, model) ** 2) == pytest.approx(expected)


def test_leach_noise_is_his_equation_6():
    for experiment, variance, fwhm in (LEACH_PLANCK, 3e-4, 7), (LEACH_WMAP, 8.4e-3, 13):
        blur = ELL * (ELL + 1) * np.radians(fwhm / 60) ** 2 / (8 * np.log(2))
        expected = ELL * (ELL + 1) / (2 * np.pi) * variance * np.exp(blur)
        assert np.allclose(experiment.noise(), np.outer([1, 0, 2], expected), rtol=1e-12)


def test_two_equal_channels_halve_the_noise():
    one, two = (Experiment([Channel(5, 30, 40)] * count).noise() for count in (1, 2))
    assert np.allclose(two, one / 2)


@pytest.mark.parametrize("size", [1e-3, 0.05, 0.3])  # The series, a mixture, the logarithm.
def test_full_sky_matches_scipy_wishart(size):
    def covariance(spectra, ell):
        tt, te, ee = spectra[:, ell] + noise[:, ell]
        return np.array([[tt, te], [te, ee]])

    noise, expected = SMALL.noise(), 0.0
    model = SKY * (1 + size * np.random.default_rng(1).uniform(-1, 1, SKY.shape))
    for ell in range(4, 301):
        modes, seen = 2 * ell + 1, covariance(SKY, ell)
        best, ours = (
            stats.wishart.logpdf(seen, modes, covariance(spectra, ell) / modes)
            for spectra in (SKY, model)
        )
        expected += 2 * SMALL.fsky * (best - ours)
    sky = FullSky(SMALL, SKY)
    vectors = sky.observe(np.array([SKY, model]))
    assert sky.chi2(vectors) == pytest.approx([0, expected], rel=1e-8)
    assert sky.chi2(vectors.astype(np.float32))[1] == pytest.approx(expected, rel=1e-4)


def test_full_sky_whitening_is_the_curvature_of_its_chi2():
    sky = FullSky(SMALL, SKY)
    truth = sky.observe(SKY)
    changes = 1e-5 * truth * np.random.default_rng(2).normal(size=(4, truth.size))
    curvature = np.sum(sky.whiten(changes, truth) ** 2, axis=1)
    assert curvature == pytest.approx(sky.chi2(truth + changes), rel=1e-4)


@pytest.mark.parametrize("fwhm", [10, 600])  # The wide beam's noise overflows.
def test_temperature_only(fwhm):
    experiment = Experiment([Channel(fwhm, 50, math.inf)])
    sky = FullSky(experiment, SKY)
    ratio = 1 / (1 + 0.1 * TT / (TT + experiment.noise()[0]))
    expected = np.sum(((2 * ELL + 1) * (ratio - np.log(ratio) - 1))[2:])
    truth = sky.observe(SKY)
    assert sky.chi2(1.1 * truth[None]) == pytest.approx([expected])
    assert np.isfinite(sky.whiten(truth, truth)).all()


@pytest.mark.parametrize(
    "factors", [(-1, 1, 1), (-1, 1, -1), (1, 50, 1), (np.nan, 1, 1), (1, 1, np.inf)]
)
def test_impossible_models_have_infinite_chi2(factors):
    sky, model = FullSky(SMALL, SKY), SKY.copy()
    model[:, 10] *= factors
    assert list(sky.chi2(sky.observe(np.array([model, SKY])))) == [np.inf, 0]


@pytest.mark.parametrize("options", [{"fsky": 70}, {"lmin": 1}, {"lmax": 1}, {"channels": []}])
def test_bad_experiments_are_refused(options):
    with pytest.raises(CmbnbError):
        Experiment(**{"channels": SMALL.channels} | options)
