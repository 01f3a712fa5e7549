import camb
import numpy as np
import pytest

from cmbnb import cosmology
from cmbnb.cosmology import LEACH, LEACH_POWER, Cosmology, PowerLaw
from cmbnb.errors import CmbnbError


@pytest.mark.slow
def test_spectra_are_cambs_in_our_order_and_units():
    parameters = camb.set_params(
        H0=72, ombh2=0.024, omch2=0.121, tau=0.17, mnu=0, As=23e-10, ns=1, lmax=600, DoLensing=False
    )
    theirs = camb.get_results(parameters).get_cmb_power_spectra(CMB_unit="muK")["unlensed_scalar"]
    tt, te, ee = cosmology.spectra(LEACH, LEACH_POWER, 600)[:, 2:500]
    np.testing.assert_allclose(tt, theirs[2:500, 0], rtol=3e-3)
    np.testing.assert_allclose(ee, theirs[2:500, 1], rtol=1e-2)
    np.testing.assert_allclose(te, theirs[2:500, 3], atol=0.3)


def test_a_tabulated_power_law_equals_the_analytic_one():
    analytic = PowerLaw(2.1e-9, 0.95)
    tabulated = cosmology.spectra(LEACH, lambda k: 2.1e-9 * (k / 0.05) ** -0.05, 300)
    np.testing.assert_allclose(tabulated, cosmology.spectra(LEACH, analytic, 300), 1e-6, 1e-6)


def test_theta_matches_planck_and_inverts():
    planck = cosmology.PLANCK_2018
    assert planck.theta == pytest.approx(1.04091, abs=2e-4)  # Planck 2018 VI, Table 1
    again = Cosmology.from_theta(planck.ombh2, planck.omch2, planck.theta, planck.tau, planck.mnu)
    assert pytest.approx(planck.H0, abs=1e-4) == again.H0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: PowerLaw(3.04), "not ln"),
        (lambda: Cosmology(0.022, 0.12, 0.67, 0.05), "km/s/Mpc"),
        (lambda: Cosmology(0.022, 0.12, 67, np.nan), "tau"),
        (lambda: Cosmology.from_theta(0.022, 0.12, 0.0104, 0.05), "100 theta"),
        (lambda: cosmology.spectra(LEACH, LEACH_POWER, 10**6), "lmax"),
        (lambda: cosmology.spectra(LEACH, lambda k: 2e-9 * (1 - k), 100), "positive and finite"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(CmbnbError, match=cause):
        make()


@pytest.mark.parametrize(
    "departure",
    [
        lambda k: 0.1 * np.maximum(0, 1 - np.abs(np.log(k / 0.03)) / 0.01),
        lambda k: 30 * np.exp(-((np.log(k / 0.002) / 0.01) ** 2)),
        lambda k: 0.1 * np.exp(-((np.log(k / 0.03) / 0.12) ** 2)),
        lambda k: -1.0 * (k < 0.001),
    ],
    ids=["spike", "spike between CAMB's wavenumbers", "bump", "no power on large scales"],
)
@pytest.mark.slow
def test_the_default_sampling_follows_the_spectrum(departure, fine_transfer):
    run = fine_transfer
    weights = run.dlnk * LEACH_POWER(run.k) * departure(run.k)
    t, e = run.temperature, run.polarization
    expected = 2 * run.ell * (run.ell + 1.0) * np.array([t * t, t * e, e * e]).dot(weights)
    ours = cosmology.spectra(LEACH, lambda k: LEACH_POWER(k) * (1 + departure(k)), 600)
    misses = (ours - cosmology.spectra(LEACH, LEACH_POWER, 600))[:, 2:500] - expected[:, :498]
    assert (np.abs(misses).max(axis=1) < 0.02 * np.abs(expected).max(axis=1)).all()


@pytest.fixture(scope="module")
def fine_transfer():
    return cosmology.transfer(LEACH, 500, accuracy=cosmology.Accuracy(ell=50, k=12))


@pytest.mark.slow
def test_lensing_survives_the_spectra_that_make_black_holes():
    plain = cosmology.spectra(LEACH, LEACH_POWER, 2000, lensed=True)
    steep = cosmology.spectra(
        LEACH, lambda k: LEACH_POWER(k) * (1 + (k / 5) ** 4), 2000, lensed=True
    )
    np.testing.assert_allclose(steep[0], plain[0], rtol=5e-3)


@pytest.mark.parametrize("height", [2, 500])
@pytest.mark.slow
def test_lensing_survives_a_fall_where_the_halo_model_begins(height, fine_transfer):
    def departure(k):
        return height / (1 + (k / 6.5e-4) ** 20)

    run = fine_transfer
    weights = run.dlnk * LEACH_POWER(run.k) * (1 + departure(run.k))
    expected = 2 * run.ell * (run.ell + 1.0) * (run.temperature**2 @ weights)
    ours = cosmology.spectra(LEACH, lambda k: LEACH_POWER(k) * (1 + departure(k)), 600, lensed=True)
    np.testing.assert_allclose(ours[0, 2:30], expected[:28], rtol=0.01, atol=1e-4 * expected[0])


def test_gravitational_waves_are_cambs():
    parameters = camb.set_params(
        H0=72, ombh2=0.024, omch2=0.121, tau=0.17, mnu=0, As=1e-9, r=0.2, nt=0, WantTensors=True
    )
    theirs = camb.get_results(parameters).get_tensor_cls(300, CMB_unit="muK")
    ours = cosmology.tensor_spectra(LEACH, 2e-10, 1000)
    np.testing.assert_allclose(ours[::2, 2:301], theirs[2:, :2].T, rtol=0.01)


@pytest.mark.parametrize("k", [1, 2, 8])
def test_the_weights_of_the_transfer_functions_are_those_of_camb(k):
    accuracy = cosmology.Accuracy(ell=50, k=k)
    run = cosmology.transfer(LEACH, 300, accuracy=accuracy)
    summed = 2 * run.ell * (run.ell + 1) * (run.temperature**2 @ (run.dlnk * LEACH_POWER(run.k)))
    own = cosmology.spectra(LEACH, LEACH_POWER, 300, accuracy=accuracy)
    assert summed == pytest.approx(own[0, run.ell], rel=1e-9)
