import numpy as np
import pytest
from distributed import Client, LocalCluster

from cmbnb import cosmology
from cmbnb.errors import CmbnbError
from cmbnb.primordial import domains, emulator
from cmbnb.primordial.blocks import Blocks, simplified
from cmbnb.primordial.emulator import Domain
from cmbnb.primordial.parameters import PRIOR_BOX
from cmbnb.primordial.shapes import departures
from cmbnb.primordial.theory import Theory

SMALL = Theory(200, False, cosmology.LEACH, cosmology.LEACH_POWER)
LINEAR = Domain((0.023, 0.12, 1.048, 0.1, 3, 0.9), (0.024, 0.125, 1.05, 0.12, 3.2, 1.1), 1, False)


@pytest.mark.slow
def test_interrupted_training_resumes_and_dask_gives_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("CMBNB_CACHE", str(tmp_path / "cluster"))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        spread = emulator.train(SMALL, LINEAR, executor=client.get_executor())

    monkeypatch.setenv("CMBNB_CACHE", str(tmp_path / "here"))
    runs, transfer = [], cosmology.transfer

    def interrupted_once(model, *args, **options):
        runs.append(model)
        if len(runs) == 4:
            raise KeyboardInterrupt
        return transfer(model, *args, **options)

    monkeypatch.setattr(cosmology, "transfer", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        emulator.train(SMALL, LINEAR)
    here = emulator.train(SMALL, LINEAR)
    assert len(runs) == len(LINEAR.training_points()) + 1
    np.testing.assert_allclose(spread.responses, here.responses, atol=1e-6 * here.responses.max())

    with pytest.raises(CmbnbError, match=r"tau = 0\.2 is outside"):
        here.kernel(np.array([0.0235, 0.122, 1.049, 0.2, 3.1, 1]))


def test_terms_are_orthonormal_over_the_box():
    domain = Domain(LINEAR.low, LINEAR.high, 3, lensed=True)
    terms = domain.terms(domain.random_points(200_000, np.random.default_rng(0)))
    np.testing.assert_allclose(terms.T @ terms / len(terms), np.eye(len(terms.T)), atol=0.06)


def test_widening_covers_the_reach_moves_only_cut_sides_and_stops_at_the_priors():
    rng = np.random.default_rng(0)
    sd = np.ptp(LINEAR.box, axis=0) / 20
    assert domains.widened(LINEAR, LINEAR.box + sd * [[1], [-1]], sd) is None
    for _ in range(50):
        reach = np.sort(LINEAR.box.mean(axis=0) + 30 * sd * rng.normal(size=(2, 6)), axis=0)
        wider = domains.widened(LINEAR, reach, sd)
        assert wider.contains(reach.clip(*PRIOR_BOX)).all()
        assert wider.contains(LINEAR.box).all()
        assert (wider.box == wider.box.clip(*PRIOR_BOX)).all()
        roomy = reach[0] > LINEAR.box[0] + sd
        assert (wider.box[0] == LINEAR.box[0])[roomy].all()
        assert domains.widened(wider, reach, sd) is None


@pytest.mark.parametrize("width", [1, 64, 1000])
def test_a_matrix_in_blocks_multiplies_as_the_whole_does(width):
    rng, x = np.random.default_rng(width), np.arange(width)
    # Smooth rows that fall by many decades, one rough row and a stretch of zeros.
    matrix = np.vstack([np.cos(np.outer(rng.uniform(0, 0.1, 40), x)), rng.normal(size=width)])
    matrix = (matrix * np.exp(-x / 50) * ((x < 500) | (x > 700))).astype(np.float32)
    rows, centre = rng.normal(size=(5, 41)).astype(np.float32), matrix[0]
    scales = rng.uniform(1, 2, 5).astype(np.float32)
    expected = scales[:, None] * (centre + rows.astype(float) @ matrix)
    miss = Blocks.of(matrix).apply(rows, centre, scales) - expected
    assert (np.abs(miss) <= 1e-4 * np.exp(-x / 50)).all()


def test_a_simplified_matrix_has_fewer_curves_and_keeps_its_allowance():
    rng, x = np.random.default_rng(0), np.arange(1000)
    matrix, weights = np.cos(np.outer(rng.uniform(0, 0.3, 40), x)), 1.0 * (x < 500)
    simple = simplified(matrix, lambda rows: rows * weights, 1e-3)
    assert 0 < np.sum(((simple - matrix) * weights) ** 2) < 1e-3
    assert np.abs(simple - matrix)[:, weights == 0].max() < 0.02
    assert len(Blocks.of(simple).curves) < 0.8 * len(Blocks.of(matrix).curves)


def test_shapes_are_the_tilted_table_across_the_whole_prior():
    ln_nodes, ln_k = np.linspace(np.log(1e-5), np.log(3), 900), np.linspace(-6, -1, 700)
    stretch, tilt = np.array([0.2, 0, -0.2]), np.array([-0.5, 0, 0.5])
    factor = np.tile(1 + 0.1 * np.sin(np.pi * ln_k) ** 2, (3, 1))
    slid = ln_nodes - stretch[:, None]
    flat = departures(ln_nodes, stretch, tilt, ln_k, np.ones_like(factor))
    np.testing.assert_allclose(1 + flat, (np.exp(slid) / 0.05) ** tilt[:, None], 1e-6, 1e-7)
    ratio = (1 + departures(ln_nodes, stretch, tilt, ln_k, factor)) / (1 + flat)
    np.testing.assert_allclose(ratio, np.interp(slid, ln_k, factor[0]), atol=1e-4)
