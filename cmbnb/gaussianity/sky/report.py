"""A map's result as a summary, as a folder and in words."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cmbnb import __version__
from cmbnb.cosmology import ARCMIN
from cmbnb.datasets.healpix_columns import is_polarisation
from cmbnb.gaussianity.sky.posterior import PRIOR_LIMIT
from cmbnb.progress import progress
from cmbnb.storage import save_arrays

if TYPE_CHECKING:
    from cmbnb.gaussianity.sky.result import SkyResult

LEVEL = 0.05
"""A map is called non-Gaussian if its overall p-value is at most this."""

_VERSION = 1


def sky_summary(result: SkyResult) -> dict[str, Any]:
    """What ``summary.json`` holds. Whoever read the map from files fills in its ``columns``."""
    whitening = result.test.whitening
    joint = {name: {"mean": x.mean(), "sd": x.std()} for name, x in result.joint.items()}
    return {
        "format_version": _VERSION,
        **result.full.summary(),
        "alpha3_prior": [-PRIOR_LIMIT, PRIOR_LIMIT],
        "sky_fraction": float(whitening.keep.mean()),
        "working_nside": whitening.nside,
        "noise_level": whitening.noise**0.5 / ARCMIN,
        "columns": {},
        "bands": [band.summary() for band in result.octaves],
        "cautions": result.cautions(),
        **({"joint": joint} if joint else {}),
        "settings": result.test.settings,
        "versions": {"cmbnb": __version__} | {name: version(name) for name in ("camb", "healpy")},
    }


@progress("Writing the result")
def write_sky(result: SkyResult, summary: dict[str, Any], folder: Path) -> None:
    """Fill an existing ``folder`` with the result's ``summary``, posterior and figure."""
    # Imported late because Matplotlib is slow to import.
    from matplotlib import rc_context

    from cmbnb.gaussianity.sky_figures import overview
    from cmbnb.plotting import use_style

    with rc_context():
        use_style()
        overview(result).savefig(folder / "gaussianity.png")
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    full = result.full
    arrays = {
        "amplitude": full.posterior.amplitudes,
        "alpha3": full.posterior.alphas,
        "weight": full.posterior.weights,
        "whitened_map": full.band.as_map(full.pixels),
    }
    if result.joint:
        arrays["chain"] = np.column_stack(list(result.joint.values()))
    save_arrays(folder / "posterior.npz", arrays, kind="sky posterior", version=_VERSION)


def in_words(s: dict[str, Any]) -> str:
    """A report of the summary of a map that was read from files."""
    nsims = s["settings"]["nsims"]

    def p_value(key: str) -> str:
        return f"p = {s[key]:.3g}" + (" (the smallest possible)" if s[key] * nsims < 1 else "")

    lines = [
        *_inputs(s),
        f"Multipoles 2 to lmax = {s['lmax']} (see `lmax`), on {s['sky_fraction']:.1%} of the sky",
        "",
        f"alpha3     {s['alpha3']:+.5f} +- {s['alpha3_sd']:.5f}",
        f"amplitude  {s['amplitude']:8.3f} +- {s['amplitude_sd']:.3f} times the assumed spectrum",
        f"ln B       {s['ln_bayes_factor']:+8.1f} for alpha3 uniform in {s['alpha3_prior']} "
        "over the Gaussian",
        "",
        f"Against {nsims} Gaussian skies",
        f"skewness   {p_value('p_value')}",
        f"kurtosis   {p_value('kurtosis_p_value')}, at {s['kurtosis_sigma']:+.1f} sigma",
        f"overall    {p_value('overall_p_value')}",
        "",
        f"{'multipoles':<12}{'alpha3':^19}{'skewness p':>11}{'kurtosis p':>12}{'amplitude':>14}",
        *(
            f"{b['lmin']:>4} to {b['lmax']:<4}{b['alpha3']:+9.4f} +- {b['alpha3_sd']:.4f}"
            f"{b['p_value']:11.3f}{b['kurtosis_p_value']:12.3f}"
            f"{b['amplitude']:9.3f} +- {b['amplitude_sd']:.3f}"
            for b in s["bands"]
        ),
    ]
    if "joint" in s:
        lines += ["", "Fitted together"]
        lines += [f"{k:<11}{v['mean']:+.5f} +- {v['sd']:.5f}" for k, v in s["joint"].items()]
    return "\n".join([*lines, "", *(f"Caution: {text}" for text in s["cautions"]), _verdict(s)])


def _inputs(s: dict[str, Any]) -> list[str]:
    """What was read from each file, and the noise that was assumed."""
    lines = []
    for kind, column in s["columns"].items():
        lines.append(f"{kind.capitalize()}: column {column['name']} of {s['settings'][kind]}")
        if kind == "map" and any(map(is_polarisation, column["left_out"])):
            lines[-1] += "; Q and U were left out"
    spread = "uneven" if {"hits", "variance"} & set(s["columns"]) else "taken as even"
    return [*lines, f"Noise: {s['noise_level']:.4g} uK arcmin, {spread}"]


def _verdict(s: dict[str, Any]) -> str:
    """The closing line. It follows the overall p-value."""
    if (s["settings"]["nsims"] + 1) * LEVEL < 1:
        return f"Too few calibration skies for a verdict at the {LEVEL:.0%} level; raise `nsims`."
    scope = (
        f"Tested: skewness and kurtosis, to l = {s['lmax']}. "
        "Not tested: higher orders, bispectrum shapes, polarisation."
    )
    if s["overall_p_value"] > LEVEL:
        return f"Consistent with a Gaussian sky at the {LEVEL:.0%} level. {scope}"
    tails = "heavy tails" if s["kurtosis_sigma"] > 0 else "light tails"
    found = {"skewness": s["p_value"], tails: s["kurtosis_p_value"]}
    # Two departures can be significant together though neither is alone.
    named = [name for name, p in found.items() if p <= LEVEL] or list(found)
    return (
        f"The map is not Gaussian at the {LEVEL:.0%} level, judging by its {' and '.join(named)}. "
        f"Rule out foregrounds and sources first. {scope}"
    )
