"""``cmbnb project``."""

import json
import math
from argparse import ArgumentParser, Namespace

from cmbnb.datasets.names import SHIPPED

HELP = "Test a primordial spectrum against Planck, ACT or SPT, in milliseconds and offline."


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("pk_file", metavar="PK_FILE", help="two columns: k in 1/Mpc, and P(k)")
    parser.add_argument(
        "--onto",
        default="planck2018",
        metavar="NAME|DIR",
        help=f"{' or '.join(SHIPPED)}, or a fit's folder (default: %(default)s)",
    )
    parser.add_argument("--h", type=float, help="converts the file's k from h/Mpc; such as 0.674")
    parser.add_argument(
        "--exact",
        action="store_true",
        help="run CAMB and refit the full likelihood, which needs the data and about ten seconds",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every amplitude")


def run(args: Namespace) -> None:
    from cmbnb.datasets.power_table import read_power_table
    from cmbnb.primordial import compression

    onto = compression.load(args.onto)
    result = compression.project(read_power_table(args.pk_file, h=args.h), onto, exact=args.exact)
    as_given = float(result.delta_chi2_as_given)
    if args.json:
        head = {"format_version": 1, "onto": onto.name, "exact": args.exact}
        print(json.dumps(head | result.summary()))
        return
    route = "by CAMB and the full likelihood of" if args.exact else "against"
    unknown = "not found" if args.exact else "too large for the quick route; use --exact"
    print(
        f"Tested {route} {onto.name}.\n\n"
        f"delta chi^2          = {result.delta_chi2:+.2f}\n"
        "  The model's chi^2 minus the best power law's, with the cosmology, amplitude and tilt\n"
        "  refitted in both. It tests the model's shape; a negative value favours the model.\n"
        f"delta chi^2 as given = {unknown if math.isnan(as_given) else f'{as_given:+.2f}'}\n"
        "  The same, but the model keeps its own amplitude and tilt. It tests this very spectrum.\n"
    )
    if len(onto.modes):
        first = " ".join(f"{value:+.5f}" for value in result.amplitudes[:6])
        print(
            f"The {len(onto.modes)} modes capture {result.captured_fraction:.1%} of the model's "
            f"signal.\nFirst amplitudes: {first}"
        )
    for note in result.notes:
        print(note)
