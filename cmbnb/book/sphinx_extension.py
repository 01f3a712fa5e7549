"""The book's style of citation, and the modules that shape its pages."""

from dataclasses import dataclass, field
from typing import Any

from sphinxcontrib.bibtex.plugin import register_plugin
from sphinxcontrib.bibtex.style.referencing import BracketStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle


def _round_brackets() -> BracketStyle:
    return BracketStyle(left="(", right=")")


@dataclass
class _AuthorYearRound(AuthorYearReferenceStyle):
    bracket_parenthetical: BracketStyle = field(default_factory=_round_brackets)
    bracket_textual: BracketStyle = field(default_factory=_round_brackets)


def setup(app: Any) -> dict[str, bool]:
    """Cite as "Leach (2006)", and load the modules that shape the pages."""
    register_plugin("sphinxcontrib.bibtex.style.referencing", "author_year_round", _AuthorYearRound)
    for module in "folds", "line_breaks", "numbering", "search":
        app.setup_extension(f"cmbnb.book.{module}")
    app.set_html_assets_policy("always")  # Any page may show a title with math in its menu.
    return {"parallel_read_safe": True}
