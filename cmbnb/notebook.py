"""Put computed numbers into a chapter's prose and tables, and check what the prose says."""

import ast
import json
import os
import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from cmbnb.errors import CmbnbError
from cmbnb.formatting import signed, typeset, unbroken
from cmbnb.storage import project_root

# Under this prefix MyST-NB keeps an output for quoting, and does not show it.
_HIDDEN = "application/papermill.record/"

STRICT = "CMBNB_STRICT"
"""The environment variable by which the build and the tests make a failed check an error."""


def notice(text: str) -> None:
    """Say that a rerun no longer bears out the book. In the build and the tests, raise instead."""
    if os.environ.get(STRICT):
        raise CmbnbError(text)
    from IPython.display import Markdown, display

    display(Markdown(f"> **Not as in the book.** {plain_markdown(text)}."))


def link(page: str, anchor: str) -> str:
    """The address of a place in a chapter: on the site in a build, and for a reader in Jupyter."""
    return f"{page}.{'html' if os.environ.get(STRICT) else 'ipynb'}#{anchor}"


def check(holds: object, statement: str) -> None:
    """Test a statement of the chapter's text. A reader who has changed a value gets a `notice`."""
    if not holds:
        notice(f"It is no longer true that {statement}")


def _store(name: str, data: dict[str, str]) -> None:
    from IPython.display import display

    display(data, metadata={"scrapbook": {"name": name, "mime_prefix": _HIDDEN}}, raw=True)


def glue(name: str, value: object, fmt: str = "") -> None:
    """Store `value`, formatted with `fmt`, for the page's ``glue:text`` role to quote by `name`."""
    text = typeset(value, fmt)
    # Unquoted, MyST-NB would read 0.50 as 0.5. The HTML is for Jupyter, which fills in no prose.
    shown = f"<code>{escape(name)}</code> {escape(text)}"
    _store(name, {_HIDDEN + "text/plain": repr(text), "text/html": shown})


def chapters_folder() -> Path:
    """Return where the front page and the ledger are to read the other chapters.

    In the book's source, or a build's copy of it, those are their neighbours. A notebook that was
    downloaded alone has none, and reads the chapters that came with the package.
    """
    is_in_source = Path.cwd().name == "chapters" and Path("../data/claims.toml").exists()
    return Path() if is_in_source else project_root() / "chapters"


def _stored_cells(chapter: str) -> list[dict[str, Any]]:
    return json.loads((chapters_folder() / chapter).read_text(encoding="utf-8"))["cells"]


def quote(chapter: str, *names: str) -> None:
    """Glue here the values that another notebook glued, as its outputs hold them."""
    outputs = (output for cell in _stored_cells(chapter) for output in cell.get("outputs", []))
    stored = {o.get("metadata", {}).get("scrapbook", {}).get("name"): o for o in outputs}
    for name in names:
        glue(name, ast.literal_eval("".join(stored[name]["data"][_HIDDEN + "text/plain"])))


def quote_figure(chapter: str, name: str) -> None:
    """Glue here the figure that another notebook stores under `name`, for ``glue:figure``."""
    for cell in _stored_cells(chapter):
        if cell["metadata"].get("mystnb", {}).get("figure", {}).get("name") == name:
            return _store(name, {_HIDDEN + "image/png": cell["outputs"][0]["data"]["image/png"]})
    raise KeyError(f"{chapter} has no figure {name!r}")


def _table_cell(cell: object) -> str:
    pieces = re.split(r"(\$.*?\$|`.*?`)", str(cell))
    pieces[::2] = (
        re.sub(r"(?<![\w.])-\d[\d.]*%?", lambda number: signed(number[0]), prose)
        for prose in pieces[::2]
    )
    return unbroken("".join(pieces))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Display a Markdown table. Cells may hold ``$math$``, and numbers get true minus signs."""
    from IPython.display import Markdown, display

    lines = [header, ["---"] * len(header), *rows]
    if any(len(line) != len(header) for line in lines):
        raise ValueError(f"every row needs {len(header)} cells, as the header has")
    cells = ([_table_cell(cell).replace("|", r"\|") for cell in line] for line in lines)
    display(Markdown("\n".join(f"| {' | '.join(line)} |" for line in cells)))


def plain_markdown(text: str) -> str:
    """Escape `text`, so that Markdown shows it as it is."""
    return re.sub(r"([!-/:-@[-`{-~])", r"\\\1", text)
