"""Compare a model with the data: sample it, score it, and refuse it if the score is in doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cmbnb.cosmology import Power
from cmbnb.datasets.likelihood import Likelihood
from cmbnb.datasets.power_table import PowerTable
from cmbnb.errors import CmbnbError
from cmbnb.primordial import grids
from cmbnb.primordial.compression import models
from cmbnb.primordial.compression.held import Held
from cmbnb.primordial.compression.models import Samples
from cmbnb.primordial.compression.projection import Measurement, Projection
from cmbnb.primordial.compression.reliability import CAUSES, allowance
from cmbnb.primordial.compression.stored import CompressedLikelihood, load
from cmbnb.primordial.compression.tensors import TENSOR_K
from cmbnb.primordial.compression.version1 import AmplitudeLikelihood
from cmbnb.progress import progress

if TYPE_CHECKING:
    from cmbnb.primordial.fisher import Sensitivity

type Onto = str | Path | CompressedLikelihood | AmplitudeLikelihood | Sensitivity
"""What a model can be tested against."""


def _scored(
    model: Power | np.ndarray,
    k: np.ndarray | None,
    onto: CompressedLikelihood | AmplitudeLikelihood,
    held: Held,
    modes: int | None = None,
) -> tuple[Samples, Projection, dict[str, np.ndarray]]:
    """The model's samples and their scores. A function is sampled again if it is too fine."""
    is_old = isinstance(onto, AmplitudeLikelihood)
    limits = np.array(models.FUNCTION_RANGE if is_old else grids.MODEL_RANGE)
    can_resample = k is None and not isinstance(model, PowerTable)
    for step in (models.DENSE_STEP,) if is_old else (models.STEP, models.DENSE_STEP):
        samples = models.sample_model(model, k, onto.k, limits, step)
        PowerTable(samples.k[[0, -1]], np.full(2, 2e-9)).require_range(*onto.k_range)
        if waves := getattr(model, "tensor", None):
            samples = replace(samples, tensor=np.atleast_1d(waves(TENSOR_K)))
        result, doubts = onto.score(samples, held, modes)
        if is_old or samples.is_batch or not can_resample:
            break
        if doubts["sampling"] < 0.1 * allowance(result.delta_chi2):
            break
    return samples, result, doubts


def tensor_note(onto: CompressedLikelihood) -> str:
    """How gravitational waves were counted."""
    if onto.is_real:
        return "Gravitational waves count, in these data and against BICEP/Keck's limit on r."
    if onto.is_forecast:
        return "A forecast has no B modes, and leaves gravitational waves out."
    return "Gravitational waves count only in this simulated sky's TT, TE and EE."


def resolve(onto: Onto) -> CompressedLikelihood | AmplitudeLikelihood:
    """The compressed likelihood that a user means."""
    if isinstance(onto, str | PathLike):
        return load(onto)
    if isinstance(onto, Measurement):
        return onto
    # Imported late because it brings the emulator's code, and with it numba.
    from cmbnb.primordial.compression.forecasts import compress_forecast

    return compress_forecast(onto)


def _notes(
    model: object, samples: Samples, onto: CompressedLikelihood | AmplitudeLikelihood, held: Held
) -> tuple[str, ...]:
    notes = list(model.notes) if isinstance(model, PowerTable) else []
    if isinstance(onto, AmplitudeLikelihood):
        old = (
            "This folder's file is of version 1, which is not accurate below k = 0.003 or above "
            "0.3/Mpc. Run the fit again for one that is."
        )
        return (*notes, old)
    if samples.tensor is not None:
        notes.append(tensor_note(onto))
    if held.keep:
        notes.append(f"The model keeps its own {' and '.join(held.keep)} in delta chi^2 too.")
    first, last = samples.k[[0, -1]]
    ends = [f"below k = {first:.3g}"] * bool(first > 1.01 * onto.k[0])
    ends += [f"above k = {last:.3g}"] * bool(last < 0.99 * onto.k[-1])
    if ends:
        notes.append(
            f"The model was continued {' and '.join(ends)}/Mpc, from its end value with the tilt "
            "of its nearest power law."
        )
    return tuple(notes)


def _require_resolved(
    model: object,
    samples: Samples,
    onto: CompressedLikelihood,
    held: Held,
    delta_chi2: float,
    doubt: float,
) -> None:
    """Refuse one model whose own rows or digits leave its answer open, which no route can mend."""
    if isinstance(model, PowerTable) and (unrounded := models.without_rounding(model)):
        smooth = _scored(unrounded, None, onto, held)[1].delta_chi2[0]
        if abs(smooth - delta_chi2) > allowance(smooth):
            raise CmbnbError(
                f"P(k) has too few digits: delta chi^2 is {delta_chi2:.1f} for its stairs and "
                f"{smooth:.1f} for a curve through them; save it with exponents, as in 2.100549e-09"
            )
    if doubt > allowance(np.array(delta_chi2)):
        grid = onto.scorer.grid(samples)
        worst = grid.roughest(grid.departures(samples, slice(0, 1))[0])
        raise CmbnbError(
            f"P(k) is too coarse, most of all near k = {worst:.2g}/Mpc: leaving out every other "
            f"row moves delta chi^2 = {delta_chi2:.1f} by {3 * doubt:.1f}; give more rows, evenly "
            "spaced in ln k, with 7 digits"
        )


def _refusal(result: Projection, doubts: dict[str, np.ndarray], onto: Measurement) -> CmbnbError:
    if not doubts:
        return CmbnbError(
            f"the {len(onto.modes)} modes of this version 1 file capture "
            f"{result.captured_fraction[0]:.1%} of the model's signal, and need "
            f"{result.required_fraction[0]:.1%}; run the fit again, for a file with no such limit"
        )
    # A refit that has failed makes the other doubts meaningless.
    has_failed = not np.isfinite(doubts["refit"][0])
    cause = "refit" if has_failed else max(CAUSES, key=lambda name: doubts[name][0])
    route = "use `exact=True`, which runs CAMB"
    if isinstance(onto, CompressedLikelihood) and onto.is_forecast:
        route = "fit a FullSky of this experiment, and use the exact route onto that"
    return CmbnbError(
        f"the quick delta chi^2 of this model might miss by more than 0.5 and 10%, because "
        f"{CAUSES[cause]}; {route}"
    )


@progress("Scoring")
def project(
    model: Power | np.ndarray,
    onto: Onto = "planck2018",
    *,
    k: np.ndarray | None = None,
    keep: str | Sequence[str] | None = None,
    cosmology: Mapping[str, float] | None = None,
    exact: bool | Likelihood = False,
    modes: int | None = None,
) -> Projection:
    """Compare a primordial spectrum with the best power law, and project it onto the modes.

    An accepted delta chi^2 is within 0.5 or 10% of what CAMB and the full likelihood give. One
    model for which that cannot be promised is refused. In a batch it is flagged instead.

    Parameters
    ----------
    model
        A :class:`~cmbnb.datasets.power_table.PowerTable`, a function of k in 1/Mpc, or values at
        ``k``. Values of shape (models, len(k)), given or returned, are a batch. For an
        :class:`~cmbnb.primordial.inflation.Inflation`, its gravitational waves count too.
    onto
        The name of :doc:`shipped data </docs/project>`, the folder of a fit, or what
        :func:`~cmbnb.primordial.forecast` or :func:`cmbnb.primordial.compression.load` returns.
    k
        Where the values are given, in 1/Mpc. They are joined by straight lines in ln k, so they
        have to resolve the model. The likelihood's own ``k`` is the quickest grid for most models.
    keep
        ``"ns"``, ``"logA"`` or a list of them, for the model to keep its own tilt or amplitude in
        ``delta_chi2``. By default a P(k) keeps neither, and a model of inflation keeps its tilt.
    cosmology
        Values of any of ``ombh2``, ``omch2``, ``theta`` and ``tau``, which are then not refitted.
    exact
        Run CAMB with each model and refit the full likelihood, which needs the data and takes
        about ten seconds. For a fit of a likelihood of your own, give that likelihood here.
    modes
        Return the amplitudes of only this many modes. All of Planck's take 1.3 kB a model.

    Returns
    -------
    :class:`~cmbnb.primordial.Projection`

    Examples
    --------
    >>> import numpy as np
    >>> from cmbnb.primordial import project
    >>> def cut_off(k):
    ...     return 2.1e-9 * (k / 0.05) ** -0.035 * (1 - np.exp(-((k / 0.001) ** 3.35)))
    >>> print(f"{project(cut_off, 'planck2018').delta_chi2:.0f}")
    51
    """
    if not (modes is None or (isinstance(modes, int | np.integer) and modes >= 0)):
        raise CmbnbError(f"`modes` is {modes!r}; give a whole number from 0 up")
    held, likelihood = Held.checked(keep, cosmology, hasattr(model, "tensor")), resolve(onto)
    if exact and isinstance(likelihood, AmplitudeLikelihood):
        raise CmbnbError("a version 1 file has no exact route; name its data, or run the fit again")
    samples, result, doubts = _scored(model, k, likelihood, held, modes)
    if isinstance(likelihood, CompressedLikelihood):
        # Where the quick refit has broken down, its test of the rows means nothing either.
        has_held = np.isfinite(doubts["refit"])
        if not samples.is_batch and has_held[0]:
            doubt = doubts["sampling"][0]
            _require_resolved(model, samples, likelihood, held, result.delta_chi2[0], doubt)
        if exact:
            # Imported late because it brings the emulator's code, and with it numba.
            from cmbnb.primordial.compression.exact import rescore

            resolved = ~has_held | (doubts["sampling"] <= allowance(result.delta_chi2))
            result = rescore(result, samples, resolved, likelihood, exact, held)
    result = replace(
        result,
        delta_chi2=np.where(result.accepted, result.delta_chi2, np.nan),
        delta_chi2_as_given=np.where(result.accepted_as_given, result.delta_chi2_as_given, np.nan),
        notes=_notes(model, samples, likelihood, held) + result.notes,
    )
    if samples.is_batch:
        return result
    if not result.accepted[0]:
        raise _refusal(result, doubts, likelihood)
    arrays = {name: values[0] for name, values in vars(result).items() if name != "notes"}
    return replace(result, **arrays)
