"""A compressed likelihood, and its file."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cmbnb.cosmology import PowerLaw
from cmbnb.errors import CmbnbError
from cmbnb.primordial.compression.held import Held
from cmbnb.primordial.compression.models import Samples
from cmbnb.primordial.compression.projection import Measurement, Projection
from cmbnb.primordial.compression.reliability import Reliability
from cmbnb.primordial.compression.scoring import Scorer
from cmbnb.primordial.compression.tangent import SLIDES, Tangent
from cmbnb.primordial.compression.version1 import AmplitudeLikelihood
from cmbnb.storage import check_layout, data_file, load_versioned, save_arrays

FILE_NAME = "compressed.npz"

_KIND, _VERSION = "compressed likelihood", 2
_COMMON = {"name": "text", "k": "k", "k_range": "2", "power": "2", "modes": "modes k"}
_COMMON |= {"mean": "numbers", "covariance": "numbers numbers", "response": "rows k"}
_LAYOUTS = {
    1: _COMMON,
    2: _COMMON
    | {"best": "p", "residual": "rows", "derivatives": "p p", "slides": f"{len(SLIDES)} k"}
    | {"slide_unit": "", "distance_slopes": "p", "low_base": "powers low", "low_tt": "2 tt"}
    | {"low_response": "powers low k", "low_slopes": "low p", "low_ee": "5 ee", "limits": "2 6"}
    | {"bends": "bent pairs", "amplitude_signal": "", "halo_misses": "7"}
    | {
        "gaussian": "",
        "wide_bands": "",
        "tensor": "data",
        "signature": "s",
        "sky": "3 ell",
        "camb_version": "text",
    },
}
_SINGLE_PRECISION = ("modes", "response", "slides", "low_response")


@dataclass(frozen=True, repr=False)
class CompressedLikelihood(Measurement):
    """A data set reduced to what it says about any P(k), with the cosmology left to be refitted.

    ``k`` is the quickest grid on which to give models, in 1/Mpc, and ``power`` is the best power
    law. ``modes`` are given at ``k``, and ``amplitudes`` are what the data measure of them.

    ``tensor`` is the change that gravitational waves with r = 1 make to the tangent's rows, and
    then to the spectra below l = 30. ``signature`` identifies the data, and ``sky`` holds the
    true spectra if they were simulated.
    """

    tangent: Tangent
    reliability: Reliability
    tensor: np.ndarray
    signature: np.ndarray
    sky: np.ndarray
    camb_version: str

    @property
    def is_forecast(self) -> bool:
        """Whether it stands for an experiment that has no data yet."""
        return not self.signature.size

    @property
    def is_real(self) -> bool:
        """Whether it holds data of the real sky, and not a simulation or a forecast."""
        return not (self.is_forecast or self.sky.size)

    @property
    def lensed(self) -> bool:
        return bool(self.reliability.halo_misses.any())

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self, self.tangent, self.reliability, self.tensor, self.is_real)

    def score(
        self, samples: Samples, held: Held, modes: int | None = None
    ) -> tuple[Projection, dict[str, np.ndarray]]:
        """Every model's scores, trusted or not, and its doubts by their causes."""
        return self.scorer.score(samples, held, modes)

    def save(self, folder: Path) -> None:
        """Write ``compressed.npz`` in ``folder``."""
        everything = vars(self) | vars(self.tangent) | vars(self.reliability)
        arrays = {name: everything[name] for name in _LAYOUTS[_VERSION]}
        arrays["power"] = [self.power.amplitude, self.power.ns]
        arrays |= {name: arrays[name].astype(np.float32) for name in _SINGLE_PRECISION}
        save_arrays(folder / FILE_NAME, arrays, kind=_KIND, version=_VERSION, compress=True)


def _read(path: Path) -> CompressedLikelihood | AmplitudeLikelihood:
    version, arrays = load_versioned(path, kind=_KIND, versions=list(_LAYOUTS))
    check_layout(path, arrays, _LAYOUTS[version])
    values: dict[str, Any] = {
        name: arrays[name].astype(float) if arrays[name].ndim else arrays[name].item()
        for name in _LAYOUTS[version]
    }

    def build(kind: Any) -> Any:
        return kind(**{field.name: values[field.name] for field in fields(kind)})

    try:
        values["power"] = PowerLaw(*values["power"].tolist())
        np.linalg.cholesky(values["covariance"])
        if len(values["mean"]) - len(values["modes"]) not in (1, 2):
            raise ValueError("its amplitudes do not match its modes")
        if not (np.diff(values["k"], prepend=0) > 0).all():
            raise ValueError("its wavenumbers do not ascend")
        if version == 1:
            return build(AmplitudeLikelihood)
        values |= {"tangent": build(Tangent), "reliability": build(Reliability)}
        likelihood = build(CompressedLikelihood)
        likelihood.scorer  # noqa: B018  Any arrays that do not fit together fail here.
    except (ValueError, IndexError) as error:
        raise CmbnbError(f"{path} is damaged ({error}); make it again") from error
    return likelihood


def load(onto: str | Path = "planck2018") -> CompressedLikelihood | AmplitudeLikelihood:
    """Read a compressed likelihood that ships with the project, or the one in the folder of a fit.

    ``onto`` is as for :func:`~cmbnb.primordial.project`.

    Returns
    -------
    :class:`~cmbnb.primordial.compression.CompressedLikelihood`
    """
    folders = {p.parent.name: p.parent for p in data_file("products").glob(f"*/{FILE_NAME}")}
    wanted = set(str(onto).lower().replace("+", " ").replace(",", " ").split())
    shipped = [folder for name, folder in folders.items() if set(name.split("+")) == wanted]
    path = (shipped[0] if shipped and isinstance(onto, str) else Path(onto)) / FILE_NAME
    if not path.is_file():
        names = " or ".join(sorted(name.replace("+", ",") for name in folders))
        raise CmbnbError(f"cannot project onto {str(onto)!r}; give the folder of a fit, or {names}")
    return _read(path)


def load_shipped(data: str) -> CompressedLikelihood:
    """The same for the name of shipped data, whose files are never of an older version."""
    likelihood = load(data)
    assert isinstance(likelihood, CompressedLikelihood)
    return likelihood
