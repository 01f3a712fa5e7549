"""Read HEALPix temperature maps and masks from FITS files."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import healpy as hp
import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from cmbnb.errors import CmbnbError

MAX_NSIDE = 4096
MICROKELVIN = {"K": 1e6, "mK": 1e3, "uK": 1.0}
# Headers are ASCII, so astropy reads a micro sign as question marks.
_UNIT = re.compile(r"(|m|milli|u|mu|micro|\?+)k(?:elvin)?(?:cmb|thermo|thermodynamic)?")
_FRAMES = {"G": "Galactic", "E": "ecliptic", "C": "equatorial", "Q": "equatorial"}
# healpy raises AttributeError where a header has a number or a blank in place of text.
_UNREADABLE = OSError, ValueError, TypeError, IndexError, EOFError, AttributeError, fits.VerifyError


def read_sky(path: str | Path, *, unit: str | None = None, nest: bool = False) -> np.ndarray:
    """The first column of a HEALPix file in uK, with NaN where it is UNSEEN.

    Parameters
    ----------
    path
        The FITS file, in either ordering, full-sky or partial, gzipped or not.
    unit
        "K", "mK" or "uK". It overrides the header, and is needed if the header names none.
    nest
        Whether to return NESTED order, not RING.
    """
    with _table(path) as table:
        sky, header = _column(table, nest), table.header
    named = header.get("TUNIT2" if _is_partial(header) else "TUNIT1") or header.get("BUNIT")
    unit = unit or _parse_unit(str(named or ""), path)
    if unit not in MICROKELVIN:
        raise CmbnbError(f"the unit is {unit!r}; give K, mK or uK")
    sky[~(np.abs(sky) < 1e20)] = np.nan
    sky *= MICROKELVIN[unit]
    return sky


def read_mask(path: str | Path, *, nest: bool = False) -> np.ndarray:
    """The first column of a HEALPix file as it stands, in RING order unless ``nest`` is true."""
    with _table(path) as table:
        return _column(table, nest)


def check_same_frame(sky: str | Path, mask: str | Path) -> None:
    """Refuse two files whose headers name different coordinate systems."""
    frames = []
    for path in sky, mask:
        with _table(path) as table:
            name = str(table.header.get("COORDSYS", "")).upper()
        frames.append(_FRAMES.get("Q" if name.startswith("EQ") else name[:1]))
    if all(frames) and frames[0] != frames[1]:
        raise CmbnbError(
            f"the map is in {frames[0]} coordinates and the mask in {frames[1]}; "
            "rotate one of them with healpy.Rotator"
        )


@contextmanager
def _table(path: str | Path) -> Iterator[Any]:
    """The file's first extension. Whatever goes wrong in reading it becomes one clear error."""
    if not Path(path).is_file():
        raise CmbnbError(f"there is no file {path}; check the path")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AstropyWarning)
            with fits.open(Path(path)) as file:
                if len(file) < 2 or not isinstance(file[1], fits.BinTableHDU):
                    raise ValueError("it has no table of pixels")
                yield file[1]
    except CmbnbError:
        raise
    except _UNREADABLE as error:
        cause = " ".join(str(error).split()).split(". ")[0].split(", ")[0].rstrip(".")
        raise CmbnbError(
            f"{path} is not a HEALPix map, or is damaged ({cause}); "
            "give a FITS file such as healpy.write_map writes"
        ) from error


def _is_nested(header: Any) -> bool:
    # healpy takes a missing ordering for RING, and "NEST" or "nested" too, without a word.
    ordering = str(header.get("ORDERING", "")).strip().upper()
    if ordering not in ("RING", "NEST", "NESTED"):
        raise ValueError("its header has no ORDERING of RING or NESTED")
    return ordering != "RING"


def _is_partial(header: Any) -> bool:
    return header.get("INDXSCHM") == "EXPLICIT" or header.get("OBJECT") == "PARTIAL"


def _column(table: Any, nest: bool) -> np.ndarray:
    nested, size = _is_nested(table.header), table.header["NAXIS2"] * table.columns[0].format.repeat
    # healpy would take the number of pixels in a partial map for that of the whole sky.
    if _is_partial(table.header) and not table.header.get("NSIDE"):
        raise ValueError("it covers part of the sky but its header has no NSIDE")
    nside = int(table.header.get("NSIDE") or hp.npix2nside(size))
    if nside > MAX_NSIDE:
        raise CmbnbError(f"nside {nside} is above the limit of {MAX_NSIDE}; use healpy.ud_grade")
    if not hp.isnsideok(nside, nest=True):
        raise CmbnbError(f"nside {nside} is not a power of two; resample the file to one")
    if size != hp.nside2npix(nside) and not _is_partial(table.header):
        raise ValueError(f"it has {size} pixels but says nside {nside}")
    values = hp.read_map(table, nest=None, dtype=np.float32 if nside > 512 else np.float64)
    return values if nest == nested else hp.reorder(values, r2n=nest, n2r=nested)


def _parse_unit(text: str, path: str | Path) -> str:
    if match := _UNIT.fullmatch(re.sub(r"[^a-z0-9?]", "", text.lower())):
        return {"": "K", "m": "mK", "milli": "mK"}.get(match[1], "uK")
    found = f"the unit {text!r}, which is not a CMB temperature" if text else "no unit"
    raise CmbnbError(f"the header of {path} gives {found}; state it with --unit K, mK or uK")
