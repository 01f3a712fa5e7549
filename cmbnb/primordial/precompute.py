"""Make the products that ship for a lensed data set, and the CAMB runs that check them."""

import json
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

from cmbnb import cache, datasets
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.errors import CmbnbError
from cmbnb.parallel import run_all
from cmbnb.primordial import analysis, checks, domains, fisher, products
from cmbnb.primordial.compression.linearise import linearise, with_measured_modes
from cmbnb.primordial.contraction import contract
from cmbnb.primordial.emulator import Emulator, train
from cmbnb.primordial.modes import Modes
from cmbnb.primordial.posterior import Posterior
from cmbnb.primordial.theory import theory_for
from cmbnb.progress import progress
from cmbnb.storage import output_folder

CHECKED_MODES, CHECKED_SAMPLES = 30, 5
# Enough to include the largest scales. Worse modes are too fine for the kernel's own sampling.
_WORST_MODE_ERROR = 0.35


def converged_at(posterior: Posterior, values: np.ndarray) -> np.ndarray:
    """CAMB's data vector at one sample, with the structure that it has at every multipole."""
    return checks.camb_vectors(posterior, values[None], every_ell_to=2000)[0]


def _check_record(posterior: Posterior, executor: Executor | None) -> dict[str, object]:
    """CAMB's data vectors at a few samples of ``posterior``, and the error of those runs."""
    samples = posterior.parameters(posterior.chain(posterior.peak(), seed=0))
    points = checks.check_points(posterior, samples, CHECKED_SAMPLES)
    task = partial(checks.camb_vectors, posterior)
    exact = np.vstack(list(run_all(task, points[:, None], executor=executor, label="Checking")))
    gap = posterior.likelihood.whiten(converged_at(posterior, points[0]) - exact[0], exact[0])
    return {
        "format_version": 2,
        "camb_version": cache.camb_version(),
        "modes": len(posterior.modes),
        "samples": points.tolist(),
        "camb_vectors": exact.tolist(),
        "camb_convergence_chi2": float(gap @ gap),
    }


def write_products(
    likelihood: Likelihood, emulator: Emulator, folder: Path, executor: Executor | None = None
) -> None:
    """Fill ``folder`` with ``compressed.npz``, ``emulator.npz`` and ``checks.json``."""
    compressed = linearise(likelihood, contract(emulator, likelihood, [Modes.none()]))
    about = emulator.theory.model_at(compressed.tangent.best)
    sensitivity = fisher.sensitivity(likelihood, about=about)
    modes = sensitivity.modes()
    modes = modes.first(int(np.sum(modes.errors < _WORST_MODE_ERROR)))
    with_measured_modes(compressed, modes).save(folder)

    families = [
        analysis.find_modes(sensitivity, origin, orthogonalise).first(count)
        for origin, count in products.MODES_COVERED.items()
        for orthogonalise in fisher.ORTHOGONALISATIONS
    ]
    contraction = contract(emulator, likelihood, families)
    products.save(folder, likelihood, sensitivity, contraction)
    posterior = Posterior(likelihood, contraction, families[0].first(CHECKED_MODES))
    (folder / "checks.json").write_text(json.dumps(_check_record(posterior, executor)) + "\n")


@progress("Making the products")
def precompute(
    data: str | Sequence[str], out: str | Path, *, executor: Executor | None = None
) -> None:
    """Train the emulator of a named data set, and write its products to the new folder ``out``.

    :doc:`The page on fits </docs/fit>` lists the files. CAMB runs on ``executor`` if one is given.
    """
    likelihood = datasets.load(data)
    if not likelihood.lensed:
        raise CmbnbError(f"{likelihood.name} needs no products: its emulator trains quickly")
    with output_folder(out) as folder:
        domain = domains.shipped_domain(likelihood.name)
        emulator = train(theory_for(likelihood), domain, executor=executor)
        write_products(likelihood, emulator, folder, executor)
