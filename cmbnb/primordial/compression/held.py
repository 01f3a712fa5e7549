"""Which of the six parameters a refit may not move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cmbnb.errors import CmbnbError
from cmbnb.primordial.parameters import AXES, BACKGROUND, POWER_LAW, PRIORS


@dataclass(frozen=True)
class Held:
    """The model's own ``logA`` or ``ns`` if they are in ``keep``, and this ``cosmology``."""

    keep: tuple[str, ...] = ()
    cosmology: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def checked(
        cls, keep: str | Sequence[str] | None, cosmology: Mapping[str, float] | None, predicts: bool
    ) -> Held:
        """From a user's arguments. By default a model that ``predicts`` its tilt keeps it."""
        names = ("ns",) * predicts if keep is None else [keep] if isinstance(keep, str) else keep
        if not set(names) <= set(AXES[POWER_LAW]):
            raise CmbnbError(f'`keep` is {keep!r}; give "ns", "logA", both in a list, or []')
        for name, value in (cosmology or {}).items():
            if name not in AXES[BACKGROUND]:
                raise CmbnbError(f"`cosmology` takes {', '.join(AXES[BACKGROUND])}, not {name!r}")
            low, high = PRIORS[name]
            if not low <= value <= high:
                raise CmbnbError(f"{name} = {value:g} is outside [{low:g}, {high:g}]")
        return cls(tuple(name for name in AXES if name in names), dict(cosmology or {}))

    @property
    def as_given(self) -> Held:
        """The same, with both the amplitude and the tilt kept."""
        return Held(tuple(AXES[POWER_LAW]), self.cosmology)

    def shifts(self, best: np.ndarray, power_laws: np.ndarray) -> dict[int, np.ndarray]:
        """Each held parameter's offset from ``best``, for models near these ``power_laws``."""
        own = dict(zip(AXES[POWER_LAW], power_laws.T))
        held = {AXES.index(name): own[name] for name in self.keep}
        for name, value in self.cosmology.items():
            held[AXES.index(name)] = np.full(len(power_laws), value - best[AXES.index(name)])
        return held
