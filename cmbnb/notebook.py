"""Put computed numbers into a chapter's prose and tables."""

import ast
import base64
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def typeset(value: object, fmt: str = "") -> str:
    """Format a value for print: a number gets a true minus sign and a power of ten."""
    text = format(value, fmt)
    if isinstance(value, str):
        return text
    text = re.sub(r"e([+-]\d+)$", lambda m: " × 10" + str(int(m[1])).translate(_SUPERSCRIPTS), text)
    # A value that rounds to zero must not show the sign of its rounding noise.
    return re.sub(r"^-(?=[0.]+%?$)", "", text).replace("-", "−")


def glue(name: str, value: object, fmt: str = "") -> None:
    """Store `value`, formatted with `fmt`, for the page's ``glue:text`` role to quote by `name`."""
    import myst_nb

    myst_nb.glue(name, typeset(value, fmt), display=False)


def _stored_cells(chapter: str) -> list[dict[str, Any]]:
    return json.loads(Path(chapter).read_text(encoding="utf-8"))["cells"]


def quote(chapter: str, *names: str) -> None:
    """Glue here the values that another notebook glued, as its outputs hold them."""
    outputs = (output for cell in _stored_cells(chapter) for output in cell.get("outputs", []))
    stored = {
        o["metadata"]["scrapbook"]["name"]: o
        for o in outputs
        if "scrapbook" in o.get("metadata", {})
    }
    for name in names:
        (text,) = stored[name]["data"].values()
        glue(name, ast.literal_eval("".join(text)))


def quote_figure(chapter: str, name: str) -> None:
    """Glue here the figure that another notebook stores under `name`, for ``glue:figure``."""
    import myst_nb
    from IPython.display import Image

    for cell in _stored_cells(chapter):
        if cell["metadata"].get("mystnb", {}).get("figure", {}).get("name") == name:
            picture = Image(base64.b64decode(cell["outputs"][0]["data"]["image/png"]))
            return myst_nb.glue(name, picture, display=False)
    raise KeyError(f"{chapter} has no figure {name!r}")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Display a Markdown table. Cells are shown as given, and may hold ``$math$``."""
    from IPython.display import Markdown, display

    lines = [header, ["---"] * len(header), *rows]
    if any(len(line) != len(header) for line in lines):
        raise ValueError(f"every row needs {len(header)} cells, as the header has")
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    display(Markdown("\n".join(f"| {' | '.join(line)} |" for line in cells)))
