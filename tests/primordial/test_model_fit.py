"""`fit_model` against sums over grids, and what it does with points that it cannot score."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from getdist import loadMCSamples
from scipy import special, stats

from cmbnb import datasets
from cmbnb.errors import CmbnbError, InflationError
from cmbnb.primordial import compression, features, fit_model, inflation, project
from cmbnb.primordial.model_fit import family

PLANCK = compression.load("planck2018")
K = PLANCK.k
RIPPLES = {"height": (0, 0.03), "frequency": (5, 60)}
QUICK = {"live_points": 200}


def ripple(k, height, frequency):
    return PLANCK.power(k) * (1 + features.oscillation(k, height, frequency, 0.4))


def running(k, alpha):
    return PLANCK.power(k) * np.exp(alpha / 2 * np.log(k / 0.05) ** 2)


def plateau(phi, alpha=1.0):
    return 1e-10 * (1 - np.exp(-np.sqrt(2 / (3 * alpha)) * phi)) ** 2


def midpoints(limits, count):
    return np.linspace(*limits, 2 * count + 1)[1::2]


def ln_mean_likelihood(chi2):
    return special.logsumexp(-chi2 / 2) - np.log(chi2.size)


@pytest.fixture(scope="module")
def ripple_grid():
    """Delta chi^2 is a parabola in the height, so three heights give them all."""
    heights, frequencies = midpoints(RIPPLES["height"], 200), midpoints(RIPPLES["frequency"], 550)
    probes = np.array([0.001, 0.005, 0.01])
    scores = [project(lambda k, h=h: ripple(k, h, frequencies[:, None])).delta_chi2 for h in probes]
    return heights, frequencies, np.vander(heights, 3) @ np.polyfit(probes, scores, 2)


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2))])
def test_many_narrow_peaks_give_the_sum_over_a_grid(ripple_grid, seed):
    heights, frequencies, chi2 = ripple_grid
    result = fit_model(ripple, RIPPLES, seed=seed, live_points=400)
    error = result.ln_bayes_factor_error
    assert result.ln_bayes_factor == pytest.approx(ln_mean_likelihood(chi2), abs=4 * error)
    assert error < 0.05

    weights = special.softmax(-chi2 / 2)
    for name, values, axis in ("height", heights, 1), ("frequency", frequencies, 0):
        mean = weights.sum(axis=axis) @ values
        sd = np.sqrt(weights.sum(axis=axis) @ (values - mean) ** 2)
        assert result.mean[name] == pytest.approx(mean, abs=0.15 * sd)
        assert result.sd[name] == pytest.approx(sd, rel=0.15)
    assert result.delta_chi2 == pytest.approx(chi2.min(), abs=0.15)
    assert result.best["frequency"] == pytest.approx(
        frequencies[chi2.min(axis=0).argmin()], abs=0.2
    )


def test_one_parameter_with_a_scipy_prior_gives_the_gaussian_integral():
    values = np.linspace(-0.015, 0.01, 26)
    curve = np.polyfit(values, project(running(K, values[:, None]), k=K).delta_chi2, 2)
    prior = stats.norm(0.002, 0.004)
    expected = np.log(prior.expect(lambda a: np.exp(-np.polyval(curve, a) / 2), lb=-0.05, ub=0.05))
    result = fit_model(running, {"alpha": prior}, **QUICK)
    assert result.ln_bayes_factor == pytest.approx(expected, abs=4 * result.ln_bayes_factor_error)
    assert result.best["alpha"] == pytest.approx(-curve[1] / (2 * curve[0]), abs=1e-3)


def test_a_seed_repeats_on_any_executor_and_the_amplitude_is_free():
    first = fit_model(running, {"alpha": (-0.02, 0.02)}, seed=3, **QUICK)
    with ThreadPoolExecutor(2) as pool:
        again = fit_model(running, {"alpha": (-0.02, 0.02)}, seed=3, executor=pool, **QUICK)
    assert again.summary() == first.summary()
    other = fit_model(
        lambda k, alpha: running(k, alpha) / 2e-9, {"alpha": (-0.02, 0.02)}, seed=4, **QUICK
    )
    assert other.ln_bayes_factor != first.ln_bayes_factor
    assert other.ln_bayes_factor == pytest.approx(first.ln_bayes_factor, abs=0.2)
    assert other.best_power(0.05) == pytest.approx(first.best_power(0.05), rel=2e-3)


def test_a_spectrum_that_does_not_exist_has_no_weight_and_is_counted():
    def half(k, alpha):
        return running(k, alpha) * (1 if alpha < 0 else np.nan)

    whole = fit_model(half, {"alpha": (-0.02, 0.02)}, **QUICK)
    part = fit_model(half, {"alpha": (-0.02, 0)}, **QUICK)
    assert whole.barred == {family.NO_SPECTRUM: pytest.approx(0.5, abs=0.01)} and not part.barred
    assert whole.ln_bayes_factor == pytest.approx(part.ln_bayes_factor - np.log(2), abs=0.2)
    assert whole.samples("alpha").max() < 0 and "50.0% of the prior has zero weight" in repr(whole)


def test_refused_points_are_reported_and_too_many_are_an_error():
    def bump(k, height):
        return PLANCK.power(k) * (1 + features.bump(k, height, 3.0))

    some = fit_model(bump, {"height": stats.loguniform(0.01, 3)}, "planck2018,act-dr6", **QUICK)
    assert 0 < some.refused_share < 0.5 and "in doubt" in some.notes[0]
    with pytest.raises(CmbnbError, match="posterior is on models that project refuses"):
        fit_model(bump, {"height": (10, 30)}, "planck2018,act-dr6", **QUICK)


@pytest.mark.slow
def test_a_potential_keeps_its_tilt_and_its_failures_are_counted():
    """From this start, the plateau inflates for long enough only for the smaller efolds."""
    result = fit_model(plateau, {"efolds": (45, 70)}, phi_start=5.6, **QUICK)
    chi2 = []
    for efolds in midpoints((45, 70), 50):
        try:
            chi2.append(project(inflation.solve(plateau, 5.6, efolds)).delta_chi2)
        except InflationError:
            chi2.append(np.inf)
    barred = np.mean(np.isinf(chi2))
    assert result.barred == {family.NO_INFLATION: pytest.approx(barred, abs=0.02)} and barred > 0.2
    assert result.ln_bayes_factor == pytest.approx(ln_mean_likelihood(np.array(chi2)), abs=0.2)
    model = inflation.solve(plateau, 5.6, result.best["efolds"])
    assert result.cosmology["ns"] == pytest.approx(model.ns, abs=1e-3)


def test_a_potential_that_always_fails_says_how():
    with pytest.raises(InflationError, match="too brief"):
        fit_model(plateau, {"alpha": (0.9, 1.1)}, phi_start=3)


@pytest.mark.slow
def test_the_folder_holds_a_chain_figures_and_spectra_that_fit_as_claimed(tmp_path):
    result = fit_model(ripple, RIPPLES, **QUICK)
    result.write(tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary == result.summary() and summary["format_version"] == 1
    chain = loadMCSamples(str(tmp_path / "out/chain"), no_cache=True)
    assert chain.mean("frequency") == pytest.approx(result.mean["frequency"], rel=1e-3)
    assert chain.ranges.getUpper("height") == 0.03
    assert min((tmp_path / f"out/{n}.png").stat().st_size for n in ("corner", "residuals")) > 9999

    def full_chi2(fit):
        data = datasets.load("planck2018")
        vector = data.observe(fit.best_spectra(data.lmax))[None]
        offset = fit.calibration - data.nuisance_mean
        penalty = offset @ data.nuisance_precision @ offset
        return data.chi2(data.calibrate(vector, fit.calibration[None]))[0] + penalty

    flat = fit_model(ripple, {"height": (0, 1e-9), "frequency": (5, 6)}, **QUICK)
    assert full_chi2(result) - full_chi2(flat) == pytest.approx(result.delta_chi2, abs=1)


@pytest.mark.parametrize(
    ("model", "priors", "options", "cause"),
    [
        (ripple, {}, {}, "1 to 12 parameters"),
        (ripple, {"height": (0, 1)}, {}, "function of k and then of height"),
        (running, {"alpha": (1, 0)}, {}, "the lower first"),
        (running, {"alpha": (0, np.inf)}, {}, "two finite limits"),
        (running, {"alpha": stats.norm}, {}, "continuous distribution"),
        (running, {"alpha": stats.poisson(3)}, {}, "continuous distribution"),
        (running, {"alpha": (0, 1)}, {"keep": "tau"}, "`keep`"),
        (running, {"alpha": (0, 1)}, {"live_points": 3}, "100 to 100,000"),
        (running, {"alpha": (0, 1)}, {"seed": -1}, "whole number"),
        (running, {"alpha": (0, 1)}, {"truth": {"alpha": 0}}, "for a forecast"),
        (lambda k, a: k[:3], {"a": (0, 1)}, {}, "one real P for each k"),
        (lambda k, a: -k, {"a": (0, 1)}, {}, "no model among"),
    ],
)
def test_bad_input_is_named(model, priors, options, cause):
    with pytest.raises(CmbnbError, match=cause):
        fit_model(model, priors, **options)


def test_a_model_may_be_annotated_with_types_that_are_not_imported():
    def annotated(k: Wavenumbers, alpha: float):  # noqa: F821
        return running(k, alpha)

    assert family.Family(annotated, {"alpha": stats.uniform(-0.1, 0.2)}, None).function is annotated
    with pytest.raises(CmbnbError, match="function of k and then of beta"):
        family.Family(annotated, {"beta": stats.uniform(-0.1, 0.2)}, None)
