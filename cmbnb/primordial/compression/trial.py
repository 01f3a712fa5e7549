"""Try the shipped compressed likelihoods on random models, against CAMB and the full likelihood."""

import json
from concurrent.futures import Executor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cmbnb import datasets
from cmbnb.cache import camb_version
from cmbnb.cosmology import PLANCK_2018_POWER, Power, PowerLaw
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.datasets.names import PLANCK_WITH_ACT, SHIPPED
from cmbnb.errors import CmbnbError
from cmbnb.parallel import run_all
from cmbnb.primordial import features, grids
from cmbnb.primordial.compression import models
from cmbnb.primordial.compression.compare import project
from cmbnb.primordial.compression.exact import shape_of
from cmbnb.primordial.compression.refit import Runs, refit
from cmbnb.primordial.compression.reliability import allowance
from cmbnb.primordial.compression.stored import CompressedLikelihood, load_shipped
from cmbnb.primordial.parameters import POINT
from cmbnb.primordial.theory import shortest_theory
from cmbnb.storage import data_file, output_folder

COUNT, SEED = 100, 2718

type Model = dict[str, Any]
"""The ``family`` of a model, its ``parameters``, and the ``amplitude`` and ``ns`` under it."""

# Each family's dP/P, and the range of each parameter. They are drawn evenly in the logarithm.
_ANYWHERE, _PHASE = (1e-5, 10), (1, 1 + 2 * np.pi)
FAMILIES: dict[str, tuple[Any, list[tuple[float, float]]]] = {
    "bump": (features.bump, [(0.01, 1000), _ANYWHERE, (0.03, 1)]),
    "dip": (lambda k, *p: -features.bump(k, *p), [(0.01, 1), _ANYWHERE, (0.03, 1)]),
    "step": (lambda k, size, *p: features.step(k, 1 - size, *p), [(0.5, 2), _ANYWHERE, (0.01, 1)]),
    "cut-off": (lambda k, at, n: -np.exp(-((k / at) ** n)), [(1e-5, 0.003), (1, 6)]),
    "ripple": (features.oscillation, [(0.01, 0.2), (3, 200), _PHASE]),
    "linear ripple": (
        lambda k, height, length, phase: height * np.cos(length * k + phase),
        [(0.01, 0.2), (100, 3000), _PHASE],
    ),
    "burst": (
        lambda k, height, at, rate: features.bump(k, height, at, 0.7) * np.sin(rate * k / at),
        [(0.01, 0.5), (3e-4, 0.3), (3, 40)],
    ),
}
# Bumps span the most, so they are drawn three times as often as the others.
_TURNS = (*FAMILIES, "bump", "bump")


def draw(count: int = COUNT, seed: int = SEED) -> list[Model]:
    """Models of each family in turn, on power laws near Planck's."""
    rng, drawn = np.random.default_rng(seed), []
    for family in np.resize(_TURNS, count).tolist():
        parameters = np.exp(rng.uniform(*np.log(FAMILIES[family][1]).T))
        amplitude = PLANCK_2018_POWER.amplitude * rng.uniform(0.985, 1.015)
        law = {"amplitude": amplitude, "ns": PLANCK_2018_POWER.ns + rng.uniform(-0.006, 0.006)}
        drawn.append({"family": family, "parameters": parameters.tolist()} | law)
    return drawn


def power_of(model: Model) -> Power:
    """The P(k) of a drawn model."""
    law, departure = PowerLaw(model["amplitude"], model["ns"]), FAMILIES[model["family"]][0]
    return lambda k: law(k) * (1 + departure(k, *model["parameters"]))


def quick_scores(model: Model, onto: CompressedLikelihood) -> np.ndarray:
    """The two differences in chi^2 that ``project`` gives, with NaN for one that it refuses."""
    try:
        result = project(power_of(model), onto)
    except CmbnbError:
        return np.full(2, np.nan)
    return np.array([result.delta_chi2, result.delta_chi2_as_given])


@cache
def _loaded(name: str) -> tuple[Likelihood, CompressedLikelihood]:
    return datasets.load(name), load_shipped(name)


def _full_scores(references: dict[str, float], model: Model) -> dict[str, list[float | None]]:
    """The same from CAMB, wherever there is a quick one to check. The data share their runs."""
    widest, onto = _loaded(PLANCK_WITH_ACT)
    samples = models.sample_model(power_of(model), None, onto.k, np.array(grids.MODEL_RANGE), 2e-4)
    shape, own = shape_of(onto, samples, 0)
    runs, start = Runs(shape, shortest_theory(widest)), onto.tangent.best[POINT]
    scores: dict[str, list[float | None]] = {name: [None, None] for name in SHIPPED}
    for name, reference in references.items():
        likelihood, onto = _loaded(name)
        quick, full = quick_scores(model, onto), np.full(2, np.nan)
        for column in np.flatnonzero(np.isfinite(quick)):
            fixed = own if column else {}
            full[column] = refit(likelihood, runs, start, reference=reference, fixed=fixed).chi2
        full -= reference
        # Shared runs can be out by 0.2, so a miss that matters is settled with the data's own.
        if (np.abs(quick - full) > 0.5 * allowance(full)).any():
            exact = project(power_of(model), onto, exact=True)
            full = np.array([exact.delta_chi2, exact.delta_chi2_as_given])
        scores[name] = [round(score, 3) if np.isfinite(score) else None for score in full.tolist()]
    return scores


def _power_law_scores() -> dict[str, float]:
    widest, onto = _loaded(PLANCK_WITH_ACT)
    runs, start = Runs(np.ones_like, shortest_theory(widest)), onto.tangent.best[POINT]
    return {name: refit(_loaded(name)[0], runs, start, reference=np.inf).chi2 for name in SHIPPED}


def run_trial(out: str | Path, *, executor: Executor | None = None) -> None:
    """Write ``trial.json``, with the drawn models and their full scores, to the new folder."""
    with output_folder(out) as folder:
        drawn, task = draw(), partial(_full_scores, _power_law_scores())
        scores = run_all(task, drawn, executor=executor, label="Refitting")
        cases = [model | {"full": full} for model, full in zip(drawn, scores, strict=True)]
        record = {"format_version": 1, "camb_version": camb_version(), "models": cases}
        (folder / "trial.json").write_text(json.dumps(record) + "\n")


def read_trial() -> list[Model]:
    """The shipped trial: each model, with the ``full`` scores of each data set."""
    return json.loads(data_file("products/trial.json").read_text())["models"]
