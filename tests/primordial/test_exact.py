"""The exact route, live, against the quick one and against values from elsewhere."""

import json

import numpy as np
import pytest

from cmbnb.cli import main
from cmbnb.cosmology import LEACH_POWER
from cmbnb.errors import CmbnbError
from cmbnb.primordial import compression, features, fit, project
from cmbnb.primordial.compression import trial

pytestmark = pytest.mark.slow


def test_the_command_scores_a_bump_that_makes_black_holes(tmp_path, capsys):
    k, onto = np.geomspace(1e-5, 30, 3000), "planck2018,act-dr6"
    power = compression.load(onto).power(k) * (1 + features.bump(k, 99, 1.0, 0.2 * np.sqrt(2)))
    np.savetxt(tmp_path / "bump.txt", np.c_[k, power])
    arguments = ["project", str(tmp_path / "bump.txt"), "--onto", onto, "--json"]
    assert main(arguments) == 2
    assert "--exact" in capsys.readouterr().err
    assert main([*arguments, "--exact"]) == 0
    result = json.loads(capsys.readouterr().out)
    # From a separate Gauss-Newton refit that called CAMB 2.1 directly, at twice its accuracy.
    assert result["delta_chi2"] == pytest.approx(99.5, rel=0.03)
    assert result["delta_chi2_as_given"] > result["delta_chi2"]


@pytest.mark.parametrize("family", ["cut-off", "ripple", "bump"])
def test_a_random_model_keeps_the_promise_against_live_camb(family):
    """Of each family, the accepted model that Planck sees best."""
    onto = compression.load("planck2018")
    scored = [
        c for c in trial.read_trial() if c["family"] == family and None not in c["full"][onto.name]
    ]
    case = max(scored, key=lambda case: case["full"][onto.name][0])
    result = compression.project(trial.power_of(case), onto, exact=True)
    live = [result.delta_chi2, result.delta_chi2_as_given]
    assert trial.quick_scores(case, onto).tolist() == pytest.approx(live, rel=0.1, abs=0.5)
    assert case["full"][onto.name] == pytest.approx(live, rel=0.03, abs=0.2)


def test_a_simulated_skys_folder_keeps_the_promise_though_it_is_not_gaussian():
    onto = fit("planck-sim", 0, check_count=0).compressed()

    def bump(k):
        return LEACH_POWER(k) * (1 + features.bump(k, 0.02))

    def cut_off(k):
        return -LEACH_POWER(k) * np.expm1(-((k / 3e-4) ** 3.35))

    quick, exact = (project(bump, onto, exact=route) for route in (False, True))
    assert quick.delta_chi2 == pytest.approx(exact.delta_chi2, rel=0.1) and exact.delta_chi2 > 5
    # Its first-order signal is far from its true score, so the quick route must not give one.
    exact = project(cut_off, onto, exact=True)
    assert abs(exact.signal - exact.delta_chi2) > 0.5
    with pytest.raises(CmbnbError, match="exact=True"):
        project(cut_off, onto)
