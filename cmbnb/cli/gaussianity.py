"""``cmbnb gaussianity``: test a HEALPix temperature map for Gaussianity."""

import argparse
import json
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from cmbnb.cli import _flags
from cmbnb.errors import CmbnbError

if TYPE_CHECKING:
    from cmbnb.gaussianity.sky import SkyResult

HELP = "test a HEALPix temperature map for Gaussianity"
_RECORDED = ("map", "mask", "unit", "cl", "noise", "hits", "variance")
_COLUMN_FLAGS = {"map": "--column", "mask": "--mask-column"}
# Below this many pixels in all the skies, starting the workers takes longer than they save.
_WORTH_WORKERS = 4e7


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add = parser.add_argument
    add("map", metavar="MAP", help="HEALPix FITS file of the temperature")
    add("--column", metavar="COL", help="its column, by name or by number from 0, if not plain")
    add("--fwhm", metavar="ARCMIN", type=float, required=True, help="FWHM of its Gaussian beam")
    add("--mask", metavar="FILE", help="HEALPix FITS file at any nside: 1 keeps a pixel, 0 cuts it")
    add("--mask-column", metavar="COL", help="the mask's column, likewise")
    add(
        "--no-pixel-window",
        dest="pixel_window",
        action="store_false",
        help="the pixels are samples of the sky, not averages, as healpy.synfast makes by default",
    )
    add("--unit", choices=["K", "mK", "uK"], help="the map's unit (default: from its header)")
    add(
        "--lmax", metavar="L", type=int, help="highest multipole, up to 1536 (default: 192 at most)"
    )
    add("--cl", metavar="FILE", help="text columns l and D_l in uK^2 (default: Planck's best fit)")
    add("--noise", metavar="UK_ARCMIN", type=float, default=0.0, help="white noise (default: 0)")
    add("--hits", metavar="FILE", help="HEALPix hit counts, which spread --noise unevenly")
    add("--variance", metavar="FILE", help="HEALPix noise variance per pixel, in place of --noise")
    add("--noise-column", metavar="COL", help="the column of --hits or --variance")
    add(
        "--max-order",
        type=int,
        choices=[3, 4, 5, 6],
        default=3,
        help="also fit alpha_3 to this alpha together, with emcee (default: alpha_3 alone)",
    )
    add("--nsims", metavar="N", type=int, default=1000, help="calibration skies (default: 1000)")
    add("--seed", metavar="S", type=int, default=0, help="random seed (default: 0)")
    add("--workers", metavar="N", type=int, help="processes (default: one per core, up to 4)")
    add("--json", action="store_true", help="print the result as JSON")
    add("--out", metavar="DIR", help="new folder for summary.json, a figure and the posterior")


def run(args: argparse.Namespace) -> None:
    """Run the test, print its result, and write the files if asked."""
    from cmbnb.gaussianity.sky import report
    from cmbnb.storage import output_folder

    with ExitStack() as stack:
        folder = stack.enter_context(output_folder(args.out)) if args.out is not None else None
        columns = _find_columns(args)
        result = _analyse(args, {kind: found["number"] for kind, found in columns.items()})
        summary = result.summary() | {"columns": columns}
        summary["settings"] |= {name: getattr(args, name) for name in _RECORDED}
        summary["cautions"] = [_flags.respell(caution) for caution in summary["cautions"]]
        if folder:
            report.write_sky(result, summary, folder)
    print(json.dumps(summary, indent=2) if args.json else _flags.respell(report.in_words(summary)))


def _find_columns(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """For each HEALPix file that was given, the column to read and those left out."""
    from cmbnb.datasets import healpix

    if args.mask_column is not None and args.mask is None:
        raise CmbnbError(
            "--mask-column needs --mask; name the map's file again if the mask is there"
        )
    if args.noise_column is not None and args.hits is None and args.variance is None:
        raise CmbnbError("--noise-column needs --hits or --variance; give the file too")
    asked = {"map": args.column, "mask": args.mask_column}
    asked |= dict.fromkeys(("hits", "variance"), args.noise_column)
    columns = {}
    for kind, column in asked.items():
        if (path := getattr(args, kind)) is not None:
            try:
                number, names = healpix.find_column(path, kind, column)
            except CmbnbError as error:
                flag = _COLUMN_FLAGS.get(kind, "--noise-column")
                raise CmbnbError(_flags.respell(str(error), {"column": flag})) from None
            columns[kind] = {"number": number, "name": names.pop(number), "left_out": names}
            if kind != "map":
                healpix.check_same_frame(args.map, path, kind)
    return columns


def _analyse(args: argparse.Namespace, columns: dict[str, int]) -> SkyResult:
    from cmbnb.cli import _workers
    from cmbnb.datasets import healpix
    from cmbnb.datasets.spectrum_file import read_dl
    from cmbnb.gaussianity import sky
    from cmbnb.gaussianity.sky import checks
    from cmbnb.parallel import cores

    dl = None if args.cl is None else read_dl(args.cl)
    mask = hits = variance = None
    # The mask comes first and is kept as booleans, so that it is small while the map is read.
    if "mask" in columns:
        mask = checks.kept_by(healpix.read_mask(args.mask, nest=True, column=columns["mask"]))
    temperature = healpix.read_sky(args.map, unit=args.unit, nest=True, column=columns["map"])
    if "hits" in columns:
        hits = healpix.read_hits(args.hits, nest=True, column=columns["hits"])
    if "variance" in columns:
        unit = args.unit or healpix.sky_unit(args.map, columns["map"])
        variance = healpix.read_variance(
            args.variance, default_unit=unit, nest=True, column=columns["variance"]
        )

    workers = args.workers
    if workers is None:
        is_large = args.nsims * temperature.size > _WORTH_WORKERS
        workers = min(cores(), 4) if is_large else 1
    with _workers.pool(workers) as executor:
        return sky.analyse(
            temperature,
            fwhm=args.fwhm,
            mask=mask,
            nest=True,
            lmax=args.lmax,
            dl=dl,
            noise=args.noise,
            hits=hits,
            variance=variance,
            pixel_window=args.pixel_window,
            max_order=args.max_order,
            nsims=args.nsims,
            seed=args.seed,
            executor=executor,
        )
