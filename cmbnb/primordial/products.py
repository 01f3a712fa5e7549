"""Lensed emulators take a minute or more to train, so their contractions ship with the project."""

import json
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cmbnb.cache import camb_version
from cmbnb.cosmology import PowerLaw
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.primordial.contraction import Contraction
from cmbnb.primordial.emulator import Domain
from cmbnb.primordial.fisher import Sensitivity
from cmbnb.primordial.parameters import AXES
from cmbnb.primordial.theory import probe_vectors
from cmbnb.storage import data_file, load_versioned, save_arrays

MODES_COVERED = {"data": 60, "leach-planck": 16, "leach-wmap": 8}
"""How many modes of each origin a shipped contraction is good for."""

_KIND, _VERSION = "contracted emulator", 2


def folder_name(data: str) -> str:
    return data.replace(",", "+")


def signature(likelihood: Likelihood) -> np.ndarray:
    """A few numbers that rounding would not move, but any change to the likelihood would.

    They follow its windows, errors, calibration and priors. Its values count too, because the
    products are expanded about their best fit.
    """
    model, probes = probe_vectors(likelihood)
    mean = likelihood.nuisance_mean
    moved = mean + np.sqrt(np.diag(likelihood.nuisance_covariance)) * np.eye(len(mean))
    gains = likelihood.calibrate(np.tile(probes[1], (len(mean), 1)), moved) - probes[1]
    return np.r_[
        np.linalg.norm(likelihood.whiten(np.vstack([probes, gains]), model), axis=1),
        mean,
        likelihood.nuisance_covariance.ravel(),
        likelihood.tau_prior or (),
        likelihood.lensed,
        likelihood.chi2(np.outer([1, 1.5], model)),
    ]


def matches(made_for: np.ndarray, likelihood: Likelihood) -> bool:
    """Whether a stored :func:`signature` is that of this likelihood."""
    found = signature(likelihood)
    return found.shape == made_for.shape and np.allclose(made_for, found, rtol=1e-8, atol=0)


def save(
    folder: Path, likelihood: Likelihood, sensitivity: Sensitivity, contraction: Contraction
) -> None:
    """Write ``emulator.npz``, with the large arrays in single precision."""
    arrays = vars(sensitivity) | {f.name: getattr(contraction, f.name) for f in fields(Contraction)}
    arrays |= {
        "power": [sensitivity.power.amplitude, sensitivity.power.ns],
        "response": sensitivity.response.astype(np.float32),
        "encoder": contraction.encoder.astype(np.float32),
        "domain": contraction.domain.box,
        "degree": contraction.domain.degree,
        "lensed": contraction.domain.lensed,
        "tau_degree": contraction.domain.tau_degree,
        "signature": signature(likelihood),
        "camb_version": camb_version(),
    }
    save_arrays(folder / "emulator.npz", arrays, kind=_KIND, version=_VERSION, compress=True)


@dataclass(frozen=True)
class Products:
    """An ``emulator.npz``. Version 1 has no CAMB version, and a signature that matches nothing."""

    signature: np.ndarray
    camb_version: str
    sensitivity: Sensitivity
    contraction: Contraction


@cache
def read(path: Path) -> Products:
    """Read an ``emulator.npz`` of any version."""
    arrays: dict[str, Any] = {"lensed": True, "tau_degree": 0, "camb_version": "unknown"}
    arrays |= load_versioned(path, kind=_KIND, versions=range(1, _VERSION + 1))[1]
    training = {
        name: np.asarray(arrays[name]).item() for name in ("degree", "lensed", "tau_degree")
    }
    arrays |= {
        "power": PowerLaw(*arrays["power"].tolist()),
        "response": arrays["response"].astype(float),
        "encoder": arrays["encoder"].astype(float),
        "names": tuple(arrays["names"].tolist()),
        "domain": Domain.of(arrays["domain"], **training),
    }
    return Products(
        arrays["signature"],
        str(arrays["camb_version"]),
        Sensitivity(**{field.name: arrays[field.name] for field in fields(Sensitivity)}),
        Contraction(**{field.name: arrays[field.name] for field in fields(Contraction)}),
    )


def read_checks(data: str) -> dict[str, Any]:
    """The CAMB runs against which a shipped data set's products are checked."""
    return json.loads(data_file(f"products/{folder_name(data)}/checks.json").read_text())


def shipped(likelihood: Likelihood) -> tuple[Sensitivity, Contraction] | None:
    """The products that were made for this very likelihood, if any ship."""
    # A user may name a likelihood anything, so its name is compared and never used as a path.
    for path in data_file("products").glob("*/emulator.npz"):
        if path.parent.name == folder_name(likelihood.name):
            found = read(path)
            same_names = found.sensitivity.names[len(AXES) :] == likelihood.nuisance_names
            if same_names and matches(found.signature, likelihood):
                return found.sensitivity, found.contraction
    return None
