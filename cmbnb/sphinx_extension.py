"""The little that the book's configuration cannot say in YAML."""

import importlib
import pkgutil
import re
from dataclasses import dataclass, field
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinxcontrib.bibtex.plugin import register_plugin
from sphinxcontrib.bibtex.style.referencing import BracketStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle


def _round_brackets() -> BracketStyle:
    return BracketStyle(left="(", right=")")


@dataclass
class _AuthorYearRound(AuthorYearReferenceStyle):
    bracket_parenthetical: BracketStyle = field(default_factory=_round_brackets)
    bracket_textual: BracketStyle = field(default_factory=_round_brackets)


def _document_package(marker: re.Match[str]) -> str:
    package = importlib.import_module(marker[1])
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return "\n".join(
        f"### {name}\n\n```{{eval-rst}}\n.. automodule:: {marker[1]}.{name}\n```\n"
        for name in names
        if not name.startswith("_")
    )


def _expand_api(app: Any, page: str, source: list[str]) -> None:
    """Turn a line ``% modules of PACKAGE`` into their reference, so that none is forgotten."""
    source[0] = re.sub(r"^% modules of (\S+)$", _document_package, source[0], flags=re.MULTILINE)


def _drop_folded_code(app: Any, doctree: Any, page: str) -> None:
    """Paper cannot fold, so the PDF leaves out the plotting code that the site hides."""
    if app.builder.format == "latex":
        for node in list(doctree.findall(nodes.container)):
            if "cell_input" in node["classes"] and "tag_hide-input" in node.parent["classes"]:
                node.parent.remove(node)


def _drop_long_values(app: Any, doctree: Any, page: str) -> None:
    """The API gives each constant's value, which for an array could fill a page."""
    for node in list(doctree.findall(addnodes.desc_annotation)):
        if len(node.astext()) > 80:
            node.parent.remove(node)


def setup(app: Any) -> dict[str, bool]:
    """Cite as "Leach (2006)", and list the API's modules."""
    register_plugin("sphinxcontrib.bibtex.style.referencing", "author_year_round", _AuthorYearRound)
    app.connect("source-read", _expand_api)
    app.connect("doctree-resolved", _drop_folded_code)
    app.connect("doctree-resolved", _drop_long_values)
    app.set_html_assets_policy("always")  # Any page may show a title with math in its menu.
    return {"parallel_read_safe": True}
