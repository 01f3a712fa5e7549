import json
import re
from dataclasses import replace

import numpy as np
import pytest
from getdist import loadMCSamples
from scipy import stats

from cmbnb import datasets
from cmbnb.cli import main
from cmbnb.cosmology import PowerLaw
from cmbnb.datasets.fullsky import FullSky
from cmbnb.errors import CmbnbError
from cmbnb.primordial import (
    Modes,
    analysis,
    checks,
    compression,
    domains,
    emulator,
    features,
    fisher,
    products,
    refinement,
    straightening,
)
from cmbnb.primordial.contraction import contract, trained_for
from cmbnb.primordial.kernels import FINE_ELL
from cmbnb.primordial.parameters import BACKGROUND, LOG_A, NS
from cmbnb.primordial.posterior import Posterior
from cmbnb.primordial.theory import observed, theory_for

pytestmark = pytest.mark.slow

K = np.geomspace(1e-5, 10, 3000)


@pytest.fixture(scope="module")
def bump_fit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    np.savetxt(folder / "bump.txt", np.c_[K, 23e-10 * (1 + features.bump(K))])
    arguments = "fit --data planck-sim --modes 12 --baseline scale-invariant --orthogonalise none"
    assert main([*arguments.split(), f"--pk={folder}/bump.txt", f"--out={folder}/out"]) == 0
    return folder, json.loads((folder / "out/summary.json").read_text())


def test_the_command_recovers_the_bump(bump_fit):
    folder, summary = bump_fit
    parameters = summary["parameters"]
    assert min(p["ess"] for p in parameters.values()) >= 2000
    assert 0 < summary["emulator_chi2_error"] < 0.1
    assert summary["signal_to_noise"] == pytest.approx(20, abs=1.5)  # A separate Fisher forecast
    k, *modes = np.loadtxt(folder / "out/modes.txt").T
    expected = {"ombh2": 0.024, "omch2": 0.121, "H0": 72, "tau": 0.17, "m0": 1}
    expected |= {f"m{a}": 0.00875 * mode @ features.bump(k) for a, mode in enumerate(modes, 1)}
    for name, value in expected.items():
        assert parameters[name]["mean"] == pytest.approx(value, abs=parameters[name]["sd"])


def test_getdist_loads_the_chain_and_finds_our_means(bump_fit):
    folder, summary = bump_fit
    chain = loadMCSamples(str(folder / "out/chain"), no_cache=True, settings={"ignore_rows": 0})
    for name, ours in summary["parameters"].items():
        assert chain.mean(name) == pytest.approx(ours["mean"], abs=1e-3 * ours["sd"])
    assert chain.paramNames.parWithName("H0").isDerived
    assert chain.ranges.getUpper("tau") == 0.3
    # -ln posterior lies half a unit above its least value for each parameter, on average.
    assert chain.loglikes.mean() - summary["best_chi2"] / 2 == pytest.approx(17 / 2, abs=0.4)


def test_the_true_model_projects_onto_its_own_fit(bump_fit, capsys):
    folder, summary = bump_fit
    assert main(["project", f"{folder}/bump.txt", f"--onto={folder}/out", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    for a, amplitude in enumerate(result["amplitudes"], 1):
        measured = summary["parameters"][f"m{a}"]
        assert amplitude == pytest.approx(measured["mean"], abs=0.5 * measured["sd"])
    assert result["delta_chi2"] == pytest.approx(-result["signal"], rel=0.15)
    assert result["delta_chi2_as_given"] - result["delta_chi2"] < 1


def test_the_folder_holds_the_band_and_the_best_fit_spectra(bump_fit):
    folder, summary = bump_fit
    assert summary["degrees_of_freedom"] == 12
    assert summary["amplitude_chi2"] == pytest.approx(summary["signal_to_noise"] ** 2, rel=0.1)
    assert summary["p_value"] == pytest.approx(stats.chi2.sf(summary["amplitude_chi2"], 12), abs=0)

    k, departure, sd = np.loadtxt(folder / "out/spectrum.txt").T
    measured = np.isfinite(sd)
    assert np.isnan(departure[~measured]).all() and not measured[(k < 0.01) | (k > 0.17)].any()
    assert sd[measured][[0, -1]].min() > 0.4 * np.median(sd[measured])
    assert np.interp(0.08, k, departure) == pytest.approx(0.1, abs=0.03)

    ell, *best = np.loadtxt(folder / "out/best_fit.txt").T
    sky = analysis.simulated_planck(lambda k: 23e-10 * (1 + features.bump(k)))
    assert ell[[0, -1]].tolist() == [2, 2000]
    assert sky.chi2(np.ravel(best)) == pytest.approx(summary["best_chi2"], abs=1)


def test_a_scale_invariant_fit_scores_a_tilt_though_it_has_no_modes():
    fit = analysis.fit("planck-sim", 0, baseline="scale-invariant", check_count=0)
    onto, free = fit.compressed(), analysis.fit("planck-sim", 0, check_count=0)
    tilted = compression.project(PowerLaw(23e-10, 0.99), onto)
    offset = np.array([0, -0.01])
    expected = offset @ np.linalg.solve(np.cov(free.samples("logA", "ns").T), offset)
    assert tilted.delta_chi2_as_given == pytest.approx(expected, rel=0.15)
    assert abs(tilted.delta_chi2) < 0.01


def test_the_summary_records_only_settings_that_were_used():
    sky = analysis.simulated_planck()
    mine = FullSky(sky.experiment, sky.true_spectra)
    modes = analysis.leach_sensitivity("leach-planck").modes().first(2)
    given = analysis.fit(mine, modes, orthogonalise="none", check_count=0).settings
    assert (given["data"], given["modes_from"], given["orthogonalise"]) == (
        "full-sky",
        "given",
        None,
    )
    none = analysis.fit("planck-sim", 0, modes_from="leach-wmap", check_count=0).settings
    assert (none["data"], none["modes_from"], none["orthogonalise"]) == ("planck-sim", None, None)


def test_the_defaults_are_unbiased_and_a_cut_domain_is_widened(monkeypatch):
    standard = domains.starting_domain

    def too_narrow(*arguments):
        domain = standard(*arguments)
        return replace(domain, low=(*domain.low[:5], 0.972), high=(*domain.high[:5], 1.0))

    monkeypatch.setattr(domains, "starting_domain", too_narrow)
    fit = analysis.fit("planck-sim", 8, power=PowerLaw(23e-10, 0.97), check_count=0)
    assert fit.domain.low[NS] < fit.samples("ns").min() < 0.955
    for name, value in {"ombh2": 0.024, "H0": 72, "ns": 0.97, "logA": np.log(23)}.items():
        assert fit.mean[name] == pytest.approx(value, abs=0.2 * fit.sd[name])


def test_an_inaccurate_emulator_is_noticed():
    fit = analysis.fit("planck-sim", 4, check_count=0)
    points = checks.check_points(fit.posterior, fit.posterior.parameters(fit.chain), 200)
    names = fit.names[:4]
    pulls = (points[:, :4] - fit.samples(*names).mean(axis=0)) / fit.samples(*names).std(axis=0)
    np.testing.assert_allclose(pulls.std(axis=0), 1, atol=0.2)

    exact = checks.camb_vectors(fit.posterior, points[:1])
    assert checks.within_limits(checks.emulator_errors(fit.posterior, points[:1], exact), 4)
    wrong = checks.emulator_errors(fit.posterior, points[:1], exact * 1.0005)
    assert not checks.within_limits(wrong, 4)


@pytest.fixture
def straight_emulator(monkeypatch):
    """Start each fit with a polynomial of degree one, which needs only seven runs of CAMB."""
    standard = domains.first_domain
    monkeypatch.setattr(domains, "first_domain", lambda *args: replace(standard(*args), degree=1))


def test_an_inaccurate_emulator_is_sharpened(straight_emulator):
    rough = analysis.fit("planck-sim", 0, check_count=0)
    samples = rough.posterior.parameters(rough.chain)
    assert not checks.within_limits(checks.errors_in(rough.posterior, samples, 1), 0)

    fit = analysis.fit("planck-sim", 0, check_count=1)
    assert fit.domain.degree > 1 and fit.emulator_errors < 0.02
    assert np.ptp(fit.domain.box, axis=0).prod() < np.ptp(rough.domain.box, axis=0).prod()
    assert fit.mean["H0"] == pytest.approx(72, abs=0.2 * fit.sd["H0"])


def test_an_emulator_that_stays_inaccurate_is_refused(straight_emulator, monkeypatch):
    monkeypatch.setattr(refinement, "_MAX_DEGREE", 1)
    with pytest.raises(CmbnbError, match="no emulator covers"):
        analysis.fit("planck-sim", 0, check_count=1)


def test_training_is_announced_only_if_it_has_runs_to_make(monkeypatch, capsys):
    fit = analysis.fit("planck-sim", 0, check_count=0)
    theory, domain = theory_for(fit.posterior.likelihood), replace(fit.domain, degree=1)
    emulator.train(theory, domain)
    monkeypatch.setattr("cmbnb.progress._is_silenced", lambda: False)
    emulator.train(theory, domain)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("cmbnb.primordial.kernels.Run.is_cached", False)
    emulator.train(theory, domain)
    assert re.fullmatch(
        r"Training an emulator on 7 runs .* roughly 10 s.*\n", capsys.readouterr().err
    )


def test_a_cached_contraction_serves_only_data_with_the_same_errors(monkeypatch):
    fit, sky = analysis.fit("planck-sim", 2, check_count=0), analysis.simulated_planck()
    monkeypatch.setattr(emulator, "train", lambda *args, **options: pytest.fail("trained"))
    trained_for(FullSky(sky.experiment, 1.01 * sky.true_spectra), fit.domain, fit.modes)
    half = FullSky(replace(sky.experiment, fsky=0.5), sky.true_spectra)
    for likelihood, modes in (half, fit.modes), (sky, replace(fit.modes, values=-fit.modes.values)):
        with pytest.raises(pytest.fail.Exception, match="trained"):
            trained_for(likelihood, fit.domain, modes)


def test_a_straightened_chain_samples_the_same_posterior(monkeypatch):
    plain = analysis.fit("planck-sim", 6, orthogonalise="none", check_count=0)
    monkeypatch.setattr(straightening, "_HARMLESS_SLIDE", 0)
    monkeypatch.setattr(straightening, "_SPINE_POINTS", 300)
    straight = analysis.fit("planck-sim", 6, orthogonalise="none", check_count=0)
    assert straight.mean != plain.mean
    for name in plain.names:  # Each has 2,000 effective samples, so these are four errors.
        assert straight.mean[name] == pytest.approx(plain.mean[name], abs=0.13 * plain.sd[name])
        assert straight.sd[name] == pytest.approx(plain.sd[name], rel=0.09)
    values = straight.posterior.parameters(straight.chain)[:50]
    np.testing.assert_allclose(
        straight.posterior(values), straight.chain.log_probability.flat[:50], atol=0.01
    )


@pytest.fixture(scope="module")
def fit_of_2005():
    options = {"baseline": "scale-invariant", "orthogonalise": "none", "modes_from": "leach-wmap"}
    return analysis.fit(datasets.load("wmap1,vsa,acbar,cbi,boomerang03"), 4, **options)


def test_the_amplitudes_chi2_is_what_they_gain_even_if_the_posterior_is_curved(fit_of_2005):
    """WMAP alone lets these modes slide, and their posterior's own chi^2 is then far too low."""
    alone, contraction = datasets.load("wmap1"), fit_of_2005.posterior.contraction
    modes = fisher.sensitivity(alone).modes().first(6)
    posterior = Posterior(alone, trained_for(alone, contraction.domain, modes), modes)
    peak = posterior.peak()
    fit = replace(fit_of_2005, posterior=posterior, peak=peak, chain=posterior.chain(peak, 0))
    gain = posterior.baseline_peak(peak.values).chi2 - peak.chi2
    assert fit.chi2 == pytest.approx(gain, rel=0.15)
    assert fit.signal_to_noise**2 < 0.7 * gain


def test_a_mode_that_the_data_cannot_see_adds_nothing_to_chi2():
    fit = analysis.fit("planck2018", 2, check_count=0)
    assert fit.chi2 == pytest.approx(fit.signal_to_noise**2, abs=0.3)
    more = Modes(fit.modes.k, np.vstack([fit.modes.values, 0 * fit.modes.k]), np.ones(3))
    posterior = Posterior(fit.posterior.likelihood, fit.posterior.contraction, more)
    assert posterior.amplitude_chi2(posterior.peak().values) == pytest.approx(fit.chi2, abs=0.02)


def test_lensed_bands_get_the_sampling_in_ell_that_their_modes_need():
    bands = datasets.load("planck2018").parts[0]
    modes = products.shipped(datasets.load("planck2018"))[0].modes()
    start = domains.shipped_domain("planck2018")
    few, many = (domains.resolving(start, bands, modes.first(count)) for count in (4, 30))
    assert few.ell_boost < FINE_ELL and few.ell_boost < many.ell_boost


def test_a_fit_prints_briefly_and_writes_only_a_new_folder(tmp_path):
    fit = analysis.fit("planck2018", 2, check_count=0)
    assert repr(fit).startswith("Fit('planck2018', 2 modes: ns = 0.96") and len(repr(fit)) < 100
    fit.write(tmp_path / "new")
    written = json.loads((tmp_path / "new/summary.json").read_text())
    assert written["parameters"] == fit.summary()["parameters"]
    with pytest.raises(CmbnbError, match="not an empty folder"):
        fit.write(tmp_path / "new")


def test_the_emulated_likelihood_of_2005_is_cambs(fit_of_2005):
    """The covariance of WMAP's TE depends on EE, which the error measure itself cannot see."""
    fit = fit_of_2005
    points = checks.check_points(fit.posterior, fit.posterior.parameters(fit.chain), 3)
    exact = fit.posterior.chi2(points, checks.camb_vectors(fit.posterior, points))
    np.testing.assert_allclose(fit.posterior.chi2(points), exact, atol=0.4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data planck-sim --modes 61", "0 to 60"),
        ("--data planck-sim --modes -1", "0 to 60"),
        ("--data planck-sim --modes 4 --seed -1", "seed"),
        ("--data planck --modes 4", "unknown data"),
        ("--data planck2018,wmap1 --modes 4", "twice"),
        ("--data wmap1 --modes 4 --pk good.txt", "planck-sim only"),
        ("--data planck-sim --modes 4 --pk short.txt", "does not cover"),
        ("--data planck-sim --modes 4 --pk negative.txt", "positive"),
    ],
)
def test_bad_requests_get_one_line_and_leave_nothing(
    arguments, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    np.savetxt("good.txt", np.c_[K, 2e-9 + 0 * K])
    np.savetxt("short.txt", np.c_[K, 2e-9 + 0 * K][K > 0.01])
    np.savetxt("negative.txt", np.c_[K, 2e-9 * np.cos(K)])
    assert main(["fit", *arguments.split(), "--out", "out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert len(list(tmp_path.iterdir())) == 3


def test_a_wide_contraction_holds_in_the_second_lobe_of_weak_data(fit_of_2005):
    """There the amplitudes are large and cancel, and the truncations matter most."""
    alone, domain = datasets.load("wmap1"), fit_of_2005.domain
    theory, modes = theory_for(alone), fisher.sensitivity(alone).modes().first(16)
    trained = emulator.train(theory, domain)
    posterior = Posterior(alone, contract(trained, alone, [modes]), modes)
    # The best amplitudes for a cosmology in that lobe, by linear least squares.
    start = posterior.peak().values.copy()
    start[BACKGROUND], start[posterior.amplitudes] = (0.016, 0.06, 1.012, 0.1), 0
    steps = np.eye(len(start))[[LOG_A, *range(len(start))[posterior.amplitudes]]] * 0.01
    model, *moved = posterior.vectors(start + np.vstack([0 * start, steps]))
    slopes = alone.whiten(moved - model, model)
    best = start + np.linalg.lstsq(slopes.T, alone.residual(model))[0] @ steps

    (point,), (amplitudes,) = posterior.split(best[None])
    power = checks.with_modes(theory.model_at(point)[1], modes, amplitudes)
    whole = observed(alone, trained.kernel(point).spectra(power, alone.lmax)[None])
    assert np.abs(amplitudes / modes.errors).max() > 4
    assert checks.emulator_errors(posterior, best[None], whole)[0] < 0.1  # A fit's limit.
