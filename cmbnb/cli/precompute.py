"""``cmbnb precompute``."""

from argparse import ArgumentParser, Namespace

from cmbnb.datasets.names import SHIPPED

HELP = "Remake the emulator and compressed likelihood that ship for a lensed data set."


def configure(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--data", metavar="NAME[,NAME...]", help=" or ".join(SHIPPED))
    what.add_argument(
        "--trial", action="store_true", help="try the shipped likelihoods on random models instead"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--workers", metavar="N", type=int, default=1, help="processes, of up to 2 GB (default: 1)"
    )


def run(args: Namespace) -> None:
    from cmbnb.cli import _workers
    from cmbnb.primordial.compression.trial import run_trial
    from cmbnb.primordial.precompute import precompute

    with _workers.pool(args.workers) as executor:
        if args.trial:
            run_trial(args.out, executor=executor)
        else:
            precompute(args.data, args.out, executor=executor)
    print(f"Wrote {args.out}")
