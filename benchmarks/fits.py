"""Fits as users first meet them, each in a new process with empty caches, and then again."""

import json
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from timing import COMMAND, run_process

from cmbnb import cache


def band_powers(spectra: list[int], edges: np.ndarray) -> object:
    """Flat bands from half the sky, with 20 uK arcmin of noise and a beam of 5 arcmin."""
    from cmbnb.cosmology import PLANCK_2018, PLANCK_2018_POWER
    from cmbnb.cosmology import spectra as camb
    from cmbnb.datasets.fullsky import Channel, Experiment, FullSky
    from cmbnb.datasets.likelihood import BandPowers, Nuisance

    lmax = edges[-1] - 1
    sky = camb(PLANCK_2018, PLANCK_2018_POWER, lmax, lensed=True)
    windows = np.zeros((len(spectra), len(edges) - 1, 3, lmax + 1))
    for row, spectrum in enumerate(spectra):
        for band, (low, high) in enumerate(pairwise(edges)):
            windows[row, band, spectrum, low:high] = 1 / (high - low)
    windows = windows.reshape(-1, 3, lmax + 1)
    truth = np.einsum("bxl,xl->b", windows, sky)

    whole = FullSky(Experiment([Channel(5, 20, 28)], fsky=0.5, lmax=lmax), sky, lensed=True)
    inverse_errors = whole.whiten(whole.observe(windows), whole.observe(sky))
    sd = np.sum(windows**2, axis=(1, 2)) / np.linalg.norm(inverse_errors, axis=1)
    values = truth + sd * np.random.default_rng(0).standard_normal(len(sd))
    gain = Nuisance("gain", mean=1, sd=0.01, exponent=-2)
    return BandPowers(
        "mine", values, np.diag(sd**2), windows, nuisance=[gain], tau_prior=(0.0544, 0.0073)
    )


def weak_bands() -> object:
    """The example of docs/data.md, whose posterior is far wider than the usual domains."""
    from cmbnb.cosmology import PLANCK_2018, PLANCK_2018_POWER, spectra
    from cmbnb.datasets.likelihood import BandPowers, Nuisance

    windows = np.zeros((30, 3, 1550))
    windows[:, 0, 50:] = np.repeat(np.eye(30), 50, axis=1) / 50
    sky = spectra(PLANCK_2018, PLANCK_2018_POWER, 1549, lensed=True)
    values, gain = np.einsum("bxl,xl->b", windows, sky), Nuisance("gain", 1, 0.01, exponent=-2)
    covariance = np.diag((0.02 * values) ** 2)
    return BandPowers(
        "mine", values, covariance, windows, nuisance=[gain], tau_prior=(0.0544, 0.0073)
    )


def top_hats(count: int) -> object:
    from cmbnb.primordial import Modes

    k = np.geomspace(0.008, 0.17, 1000)
    shapes = np.linspace(0, count, len(k), endpoint=False) // 1 == np.arange(count)[:, None]
    return Modes(k, shapes / np.sqrt(np.log(k[-1] / k[0]) / count), np.full(count, 0.01))


def waves(count: int) -> object:
    from cmbnb.primordial import Modes

    k = np.geomspace(0.01, 0.2, 500)
    shapes = np.sin(np.outer(np.arange(count) + 5, np.linspace(0, np.pi, len(k))))
    return Modes(k, shapes * np.sqrt(2 / np.log(k[-1] / k[0])), np.full(count, 0.01))


CALLS = {
    "72 lensed bands of TT, TE and EE to ℓ = 1900, 6 modes": lambda: (
        band_powers([0, 1, 2], np.arange(100, 1901, 75)),
        6,
    ),
    "72 lensed bands of TT to ℓ = 1900, 6 modes": lambda: (
        band_powers([0], np.arange(100, 1901, 25)),
        6,
    ),
    "30 lensed bands of TT with errors of 2%, 4 modes": lambda: (weak_bands(), 4),
    "`planck2018`, 12 sine waves of your own": lambda: ("planck2018", waves(12)),
    "`planck2018`, 8 top hats of your own": lambda: ("planck2018", top_hats(8)),
}
COMMANDS = ("planck2018", 30), ("wmap1", 4), ("planck-sim", 16), ("wmap1", 16)


def first_and_cached(job: str, command: list[str], folder: Path) -> dict:
    """The command may write to OUT, which is a new folder each time."""
    caches = {"CMBNB_CACHE": str(folder / "cache"), "NUMBA_CACHE_DIR": str(folder / "numba")}
    first, cached = (
        run_process(
            job,
            [str(folder / state) if word == "OUT" else word for word in command],
            env=os.environ | caches,
        )
        for state in ("first", "cached")
    )
    row = first | {"cached_seconds": cached["seconds"]}
    print(row, file=sys.stderr, flush=True)
    return row


def other_seeds(command: list[str], folder: Path) -> dict:
    """Four more chains, whose means must all agree within their Monte Carlo errors."""
    environment = os.environ | {"CMBNB_CACHE": str(folder / "cache")}
    outputs, rows = [folder / "cached", *(folder / f"seed{n}" for n in range(1, 5))], []
    for seed, out in enumerate(outputs[1:], 1):
        rows.append(run_process("", [*command[:-1], str(out), f"--seed={seed}"], env=environment))
    fits = [json.loads((out / "summary.json").read_text())["parameters"] for out in outputs]
    mean, sd, ess = (
        np.array([[p[field] for p in fit.values()] for fit in fits])
        for field in ("mean", "sd", "ess")
    )
    gaps = np.abs(mean - mean.mean(axis=0)) / sd
    assert (gaps * np.sqrt(ess)).max() < 4
    job = f"The slowest of four more seeds, whose means agree to {gaps.max():.2f}σ"
    return max(rows, key=lambda row: row["seconds"]) | {"job": job}


def run() -> list[dict]:
    # The data stay where they are, so that the network is not timed.
    subprocess.run([*COMMAND, "data"], check=True, stdout=subprocess.DEVNULL)
    os.environ.setdefault("CMBNB_DATA", str(cache.folder() / "data"))
    rows = []
    for data, modes in COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            line = f"fit --data {data} --modes {modes}"
            command = [*COMMAND, *line.split(), "--out", "OUT"]
            rows.append(first_and_cached(f"`cmbnb {line}`", command, Path(folder)))
            if (data, modes) == ("wmap1", 16):
                rows.append(other_seeds(command, Path(folder)))
    for job in CALLS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(
                first_and_cached(f"`fit`, {job}", [sys.executable, __file__, job], Path(folder))
            )
    return rows


if __name__ == "__main__":
    from cmbnb.primordial import fit

    result = fit(*CALLS[sys.argv[1]]())
    print(result, result.emulator_errors, result.domain, file=sys.stderr)
