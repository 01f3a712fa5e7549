"""Each released data set against a chi^2 that was computed by other code.

The values for Planck, ACT and SPT are those of the tests of planck-lite-py, planck-low-py and
candl. None are published for the data of 2003-05. Theirs come from a separate program that read the
same files, and WMAP's TT and TE are added.
"""

import os
import zipfile
from pathlib import Path

import numpy as np
import pooch
import pytest
import requests
from scipy import stats

from cmbnb import cache, cosmology
from cmbnb.datasets import fetch, load, readers
from cmbnb.datasets.names import LENSED, LIKELIHOODS
from cmbnb.errors import CmbnbError, MissingDataError

CANDL_WHEEL = (
    "https://files.pythonhosted.org/packages/67/ac/"
    "f1fbb8a7651819a033933e4ec469e612ff118df1c413e0cc5b37fa094c6d/"
    "candl_like-1.8.2-py3-none-any.whl"
)
CANDL_SHA256 = "f461dc0eb05851057c6ab64ea1936cc3446bcc0ccfb394bf44b1556e962de770"


def read_spectra(file, **options):
    """Rows of l, TT, TE, EE from l = 2, as an array from l = 0."""
    return np.pad(np.loadtxt(file, usecols=(1, 2, 3), **options).T, [(0, 0), (2, 0)])


def candl_spectra(data, file):
    """candl publishes its test spectra only inside its wheel."""
    local = fetch(data) / file
    if local.exists():
        return read_spectra(local)
    if os.environ.get("CMBNB_DATA"):
        raise MissingDataError(
            f"{local} is missing; unset CMBNB_DATA to take it from candl's wheel"
        )
    try:
        wheel = pooch.retrieve(CANDL_WHEEL, CANDL_SHA256, path=cache.folder() / "data")
    except requests.RequestException as error:
        raise MissingDataError(f"cannot download {CANDL_WHEEL}") from error
    with zipfile.ZipFile(Path(wheel)) as archive, archive.open(f"candl/tests/{file}") as member:
        return read_spectra(member)


def chi2(data, spectra, *nuisance):
    vectors = data.observe(spectra[None])
    return data.chi2(data.calibrate(vectors, np.array([nuisance or data.nuisance_mean])))[0]


@pytest.fixture(scope="module")
def wmap_fit():
    """The first-year WMAP best fit, for which the check values below were computed.

    It is stored, since a new CAMB can move these chi^2 by 0.1. It is CAMB 2.0.5's lensed spectra of
    ``Cosmology(0.024, 0.116, 72, 0.166)`` and ``PowerLaw(2.5056e-9, 0.99)``.
    """
    return np.load(Path(__file__).with_name("wmap_fit.npy")).astype(float)


@pytest.fixture(scope="module")
def planck_fit():
    return read_spectra(fetch("planck2018") / "Dl_planck2015fit.dat")


def test_wmap(wmap_fit):
    assert chi2(load("wmap1"), wmap_fit) == pytest.approx(977.2 + 455.9, abs=0.15)


@pytest.mark.parametrize(
    ("name", "file", "bands", "expected", "tolerance"),
    [
        ("vsa", "VSAF.dataset", range(16), 10.8, 0.06),
        ("acbar", "ACBAR_lge800_.dataset", range(7), 10.6, 0.06),
        ("cbi", "CBI2.0_2_to_14.newdat", range(1, 14), 8.4, 0.06),
        # The check value has lensed B modes in its seven BB bands, and our spectra have none.
        ("boomerang03", "B03_NA_21July05.newdat", range(47), 34.6, 0.25),
    ],
)
def test_cosmomc_formats(wmap_fit, name, file, bands, expected, tolerance):
    read = readers.read_dataset if file.endswith(".dataset") else readers.read_newdat
    data = read(fetch(name) / file, name).select(bands)
    assert chi2(data, wmap_fit) == pytest.approx(expected, abs=tolerance)


def test_every_named_likelihood_loads_as_its_kind():
    assert [name for name in LIKELIHOODS if load(name).lensed] == list(LENSED)


def test_leach_bands(wmap_fit):
    data = load("boomerang03, cbi,wmap1,acbar,vsa")
    assert data.name == "wmap1,vsa,acbar,cbi,boomerang03"
    assert (data.lensed, data.tau_prior) == (False, None)
    _, vsa, *_, boomerang = data.parts
    assert [part.values.size for part in data.parts[1:]] == [8, 7, 10, 20]
    assert list(boomerang.labels) == ["TT"] * 13 + ["EE"] * 3 + ["TE"] * 4
    assert all(550 < ell < 2000 for part in data.parts[1:] for ell in part.centres)
    assert chi2(vsa, wmap_fit) == pytest.approx(5.2, abs=0.06)


@pytest.mark.parametrize(
    ("name", "calibration", "first_beam"),
    [
        ("vsa", 0.03, None),
        ("cbi", 0.026, None),
        ("acbar", 0.2, 18 / 797.862),
        ("boomerang03", 0.04, 1 - np.exp(-2 * 1.526e-8 * 625.5 * 626.5 * 11.5 * 0.23)),
    ],
)
def test_calibration_and_beam_errors_are_unit_gaussians(name, calibration, first_beam):
    """The errors are those that each experiment's CosmoMC file states."""
    data = load(name)
    count = len(data.nuisance_names)
    assert np.array_equal(data.nuisance_covariance, np.eye(count))
    shifts = data.calibrate(np.ones((count, data.values.size)), np.eye(count))[:, 0] - 1
    assert list(shifts) == pytest.approx([calibration, first_beam][: 1 + bool(first_beam)], 1e-3)


def test_planck_matches_planck_lite_py(planck_fit):
    bands = load("planck2018").parts[0]
    tt = bands.select(bands.labels == "TT")
    assert chi2(bands, planck_fit) == pytest.approx(2 * 291.33481235418026, 1e-9)
    assert chi2(tt, planck_fit) == pytest.approx(2 * 101.58123068722583, 1e-9)
    assert chi2(bands, planck_fit * 1.01**2, 1.01) == pytest.approx(2 * 291.33481235418026)


def test_plancks_large_scale_polarisation_matches_planck_low_py():
    large_scales = load("planck2018").parts[-1]
    ell, *example = np.loadtxt(fetch("planck2018").with_name("planck2018_low") / "example_Cl.txt").T
    spectra = np.zeros((3, 30))
    spectra[::2, 2:] = (example * ell * (ell + 1) / (2 * np.pi))[:, :28]
    vector, (_, _, mu, sigma, floor) = large_scales.observe(spectra), large_scales.ee
    vector[:28] = large_scales.tt[0]  # so that TT adds nothing
    density = stats.lognorm(sigma, floor, np.exp(mu))
    at_peak = density.logpdf(floor + np.exp(mu - sigma**2)).sum()
    # The value of that project's own example.
    assert at_peak - large_scales.chi2(vector) / 2 == pytest.approx(9.656235151568294)


def test_plancks_large_scale_temperature_has_commanders_lower_errors():
    """Only the sum of the two errors sets each multipole's degrees of freedom."""
    large_scales = load("planck2018").parts[-1]
    file = fetch("planck2018").with_name("planck2018_low") / "COM_PowerSpect_CMB-TT-full_R3.01.txt"
    ratios = np.linspace(0.02, 400, 400_000)
    for row, (_, measured, below, _) in list(enumerate(np.loadtxt(file)[:28]))[::9]:
        vectors = np.tile(np.r_[large_scales.tt[0], 0.03, 0.01, 0.01], (len(ratios), 1))
        vectors[:, row] *= ratios
        density = np.exp(-large_scales.chi2(vectors) / 2)
        order = np.argsort(-density)
        inside = order[np.cumsum(density[order]) < 0.6827 * density.sum()]
        assert measured * (1 - ratios[inside].min()) == pytest.approx(below, rel=0.03)


@pytest.mark.parametrize("name", ["planck2018,act-dr6", "wmap1,cbi"])
def test_the_residual_is_the_slope_of_chi2(name):
    data = load(name)
    model = cosmology.PLANCK_2018, cosmology.PLANCK_2018_POWER
    at = data.observe(np.pad(cosmology.spectra(*model, 2000), ((0, 0), (0, data.lmax)), "edge"))
    change = 1e-5 * at * np.cos(np.arange(len(at)) / 40)
    slope = (data.chi2(at - change) - data.chi2(at + change)) / 4
    # WMAP's variance of TE depends a little on EE, which its whitening does not see.
    assert data.residual(at) @ data.whiten(change, at) == pytest.approx(slope, rel=0.02)


def test_our_planck_cosmology_gives_plancks_best_fit_spectra():
    (file,) = fetch("planck2018").glob("COM_PowerSpect_*")
    planck = load("planck2018")
    theirs = planck.observe(read_spectra(file, skiprows=1))
    model = cosmology.PLANCK_2018, cosmology.PLANCK_2018_POWER
    ours = planck.observe(cosmology.spectra(*model, planck.lmax, lensed=True))
    # CAMB has changed since 2018, but by less than Planck could tell.
    assert np.sum(planck.whiten(ours - theirs, theirs) ** 2) < 1


def test_act_matches_candl():
    spectra = candl_spectra("act-dr6", "ACT_DR6_TTTEEE_test_spec.txt")
    assert chi2(load("act-dr6"), spectra, 1.01, 0.95) == pytest.approx(695.5870410399649, 1e-9)


def test_spt_matches_candl():
    spectra = candl_spectra("spt3g2018", "SPT3G_2018_TTTEEE_lite_test_spec.txt")
    spt = load("spt3g2018")
    assert chi2(spt, spectra, 1.001, 1.001) == pytest.approx(141.74004888, 1e-8)
    assert np.allclose(spt.nuisance_covariance, np.loadtxt(fetch("spt3g2018") / "lite_cal_cov.txt"))
    gains = spt.calibrate(np.ones((1, 123)), np.array([[2.0, 3.0]]))[0]
    assert list(gains[[0, 35, 79]]) == pytest.approx([1 / 4, 1 / 6, 1 / 9])


def test_planck_with_act_is_cut_and_shares_a_gain():
    both = load(["act-dr6", "planck2018"])
    planck = both.parts[0]
    reach = np.abs(planck.windows.toarray()).reshape(-1, 3, planck.lmax + 1).any(axis=0)
    tt, te, ee = (np.flatnonzero(row)[-1] for row in reach)
    assert 991 < tt <= 1000 and 591 < te == ee <= 600  # Bins there are nine multipoles wide.
    assert both.nuisance_names == ("A_act", "P_act")
    assert both.tau_prior is load("planck2018").tau_prior is None
    gains = both.calibrate(np.ones((1, both.windows.shape[0])), np.array([[2.0, 1.0]]))
    assert np.allclose(gains, 0.25)


def test_wmap_whitening_is_the_curvature_of_its_chi2(wmap_fit):
    real = load("wmap1")
    model = real.observe(wmap_fit)
    ideal = load("wmap1")
    ideal._tt, ideal._te = wmap_fit[0, 2:901], wmap_fit[1, 2:451]
    change = 1e-5 * model * np.random.default_rng(0).normal(size=model.size)
    assert np.sum(real.whiten(change, model) ** 2) == pytest.approx(
        ideal.chi2(model + change), 1e-3
    )
    assert list(real.chi2(np.array([-model, model * np.nan]))) == [np.inf, np.inf]


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        ("planck2018,wmap1", "same sky"),
        ("planck2018,spt3g2018", "same sky"),
        ("planck2018,act-dr6,spt3g2018", "same sky"),
        ("act-dr6,spt3g2018", "same sky"),
        ("acbar,act-dr6", "same sky"),
        ("vsa,vsa", "twice"),
        ("planck-sim,vsa", "simulated"),
        ("planck", "unknown data 'planck'"),
        ("", "unknown"),
    ],
)
def test_refused_names(names, reason):
    with pytest.raises(CmbnbError, match=reason):
        load(names)
