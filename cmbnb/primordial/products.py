"""Lensed emulators take minutes to train, so their contractions ship with the project."""

import json
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cmbnb.cosmology import PowerLaw
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.primordial.contraction import Contraction
from cmbnb.primordial.emulator import Domain
from cmbnb.primordial.fisher import Sensitivity
from cmbnb.storage import data_file, load_arrays, save_arrays

MODES_COVERED = {"data": 60, "leach-planck": 16, "leach-wmap": 8}
"""How many modes of each origin a shipped contraction is good for."""

_KIND, _VERSION = "contracted emulator", 1


def folder_name(data: str) -> str:
    return data.replace(",", "+")


def signature(likelihood: Likelihood) -> np.ndarray:
    """A few numbers that any change of windows or errors would move, but rounding would not."""
    ell = np.arange(likelihood.lmax + 1)
    model = likelihood.observe(np.outer([2000, 10, 20], np.exp(-ell / 1500)))
    probes = np.cos(np.outer([0, 1, 2.5], np.arange(len(model))))
    return np.linalg.norm(likelihood.whiten(probes * model, model), axis=1)


def save(
    folder: Path, likelihood: Likelihood, sensitivity: Sensitivity, contraction: Contraction
) -> None:
    """Write ``emulator.npz``, with the large arrays in single precision."""
    arrays = vars(sensitivity) | vars(contraction)
    arrays |= {
        "power": [sensitivity.power.amplitude, sensitivity.power.ns],
        "response": sensitivity.response.astype(np.float32),
        "encoder": contraction.encoder.astype(np.float32),
        "domain": contraction.domain.box,
        "degree": contraction.domain.degree,
        "signature": signature(likelihood),
    }
    save_arrays(folder / "emulator.npz", arrays, kind=_KIND, version=_VERSION, compress=True)


@cache
def _read(path: Path) -> tuple[np.ndarray, Sensitivity, Contraction]:
    arrays: dict[str, Any] = load_arrays(path, kind=_KIND, version=_VERSION)
    low, high = arrays["domain"].tolist()
    arrays |= {
        "power": PowerLaw(*arrays["power"].tolist()),
        "response": arrays["response"].astype(float),
        "encoder": arrays["encoder"].astype(float),
        "names": tuple(arrays["names"].tolist()),
        "domain": Domain(tuple(low), tuple(high), int(arrays["degree"]), lensed=True),
    }
    return (
        arrays["signature"],
        Sensitivity(**{field.name: arrays[field.name] for field in fields(Sensitivity)}),
        Contraction(**{field.name: arrays[field.name] for field in fields(Contraction)}),
    )


def read_checks(data: str) -> dict[str, Any]:
    """The CAMB runs against which a shipped data set's products are checked."""
    return json.loads(data_file(f"products/{folder_name(data)}/checks.json").read_text())


def shipped(likelihood: Likelihood) -> tuple[Sensitivity, Contraction] | None:
    """The products that were made for these very windows and errors, if any ship."""
    # A user may name a likelihood anything, so its name is compared and never used as a path.
    for path in data_file("products").glob("*/emulator.npz"):
        if path.parent.name == folder_name(likelihood.name) and likelihood.lensed:
            made_for, sensitivity, contraction = _read(path)
            same_parameters = sensitivity.names[6:] == likelihood.nuisance_names
            if same_parameters and np.allclose(made_for, signature(likelihood), rtol=1e-8):
                return sensitivity, contraction
    return None
