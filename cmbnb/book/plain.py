"""A page as a notebook that reads in Jupyter as it does on the site, with no MyST markup."""

import base64
import posixpath
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import nbformat
from docutils import nodes
from nbformat import NotebookNode, v4
from sphinx.util.math import get_node_equation_number

from cmbnb.book.markdown import MarkdownWriter

_RERUN = (
    "*The text quotes the book's own run. When you run the cells, your values appear under them.*"
)
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def _top_level(node: nodes.Node) -> Iterator[nodes.Node]:
    for child in node.children:
        yield from _top_level(child) if isinstance(child, nodes.section) else [child]


def _plain_outputs(outputs: list[NotebookNode]) -> Iterator[NotebookNode]:
    for output in outputs:
        html = output.get("data", {}).get("text/html", "")
        if "<script" in html:  # Jupyter runs no script that it did not see being made.
            output.data = {"text/markdown": "*Run this cell to draw the interactive figure.*"}
        elif html:
            output.data["text/html"] = re.sub(r'(href="[^":#]*)\.html', r"\1.ipynb", html)
        if "scrapbook" not in output.get("metadata", {}):  # A glued value stands in the text.
            yield output


def _plain_code(cell: NotebookNode) -> NotebookNode:
    """Return a code cell that JupyterLab folds as the site does."""
    tags, source = set(cell.metadata.get("tags", [])), cell.source
    outputs, folds = list(_plain_outputs(cell.outputs)), {}
    if tags & {"hide-input", "hide-cell", "remove-input", "remove-cell"}:
        # A folded cell shows its first line, so that says what is inside.
        prompt = cell.metadata.get("mystnb", {}).get("code_prompt_show", "Show the code")
        source = f"# {prompt.removeprefix('Show ').capitalize()}\n{source}"
        folds["source_hidden"] = True
    if outputs and tags & {"hide-cell", "remove-cell"}:
        folds["outputs_hidden"] = True
    return v4.new_code_cell(source, outputs=outputs, metadata={"jupyter": folds} if folds else {})


class _Page:
    """A page that the HTML builder has just written, and so knows the numbers of."""

    def __init__(self, builder: Any, name: str) -> None:
        self.builder, self.env, self.name = builder, builder.env, name
        self.writer = MarkdownWriter(self._address, self._number)
        self.images: dict[str, dict[str, str]] = {}
        self.cited: set[str] = set()
        self.citations = {c.citation_id: c for c in self.env.get_domain("cite").citations}

    def _number(self, node: nodes.Element) -> str:
        if isinstance(node, nodes.math_block):
            visitor = self.builder.create_translator(node.document, self.builder)
            return str(get_node_equation_number(visitor, node)) if node["number"] else ""
        if isinstance(node, nodes.figure):
            figures = self.builder.fignumbers.get("figure", {})
            number = ".".join(map(str, figures.get(next(iter(node["ids"]), ""), ())))
            return number and self.env.config.numfig_format["figure"] % number
        is_title = isinstance(node.parent.parent, nodes.document)
        return "".join(f"{n}." for n in self.builder.secnumbers.get("") or () if is_title)

    def _address(self, node: nodes.Element) -> str:
        if isinstance(node, nodes.image):
            path = Path(self.env.srcdir, node["candidates"]["*"])
            data = base64.b64encode(path.read_bytes()).decode()
            self.images[path.name] = {f"image/{path.suffix[1:]}": data}
            return f"attachment:{path.name}"
        address = node.get("refuri", f"#{node.get('refid')}")
        scheme, _, path, _, anchor = urlsplit(address)
        if scheme:
            return address
        if anchor in self.citations:
            self.cited.add(anchor)
            return ""
        page = posixpath.normpath(f"{self.name}/../{path}").removesuffix(".html")
        page = page if path else self.name
        if page not in self.env.tocs:
            return ""
        # Jupyter has anchors for headings only, and makes them from their text.
        entries = self.env.tocs[page].findall(nodes.reference)
        headings = (entry for entry in entries if not entry.next_node(nodes.math))
        title = next((h.astext() for h in headings if h["anchorname"] == f"#{anchor}"), "")
        file = path.replace(".html", ".ipynb") if page != self.name else ""
        return file + (f"#{title.replace(' ', '-')}" if title else "")

    def text_cell(self, text: str) -> NotebookNode:
        images = {name: data for name, data in self.images.items() if name in text}
        return v4.new_markdown_cell(text, **({"attachments": images} if images else {}))

    def references(self) -> str:
        backend = self.env.get_domain("cite").backend
        cited = (citation for id, citation in self.citations.items() if id in self.cited)
        entries = (self.writer.blocks([backend.paragraph(c.formatted_entry)]) for c in cited)
        return "## References\n\n" + "\n".join(f"- {entry}" for entry in entries)


def plain_notebook(builder: Any, name: str, doctree: nodes.document) -> NotebookNode:
    """Return the page `name` as a notebook. A Markdown page's Python examples become its cells."""
    page, path = _Page(builder, name), Path(builder.env.doc2path(name))
    stored = nbformat.read(path, 4).cells if path.suffix == ".ipynb" else []
    unplaced = {index: cell for index, cell in enumerate(stored) if cell.cell_type == "code"}

    def is_code(node: Any) -> bool:
        is_example = not stored and node.get("language") == "python"
        return is_example or node.get("nb_element") == "cell_code"

    def code_up_to(last: int) -> list[NotebookNode]:
        """A cell that the page leaves out is still needed for a run."""
        return [_plain_code(unplaced.pop(index)) for index in list(unplaced) if index <= last]

    cells = []
    group: Any
    for code, group in groupby(_top_level(doctree), is_code):
        if not code:
            cells.append(page.text_cell(page.writer.blocks(group)))
        elif not stored:
            cells += [v4.new_code_cell(example.astext().rstrip()) for example in group]
        else:
            for node in group:
                cells += code_up_to(node["cell_index"])
                cells += [
                    page.text_cell(page.writer.caption(f)) for f in node.findall(nodes.figure)
                ]
    cells += code_up_to(len(stored))
    if any(cell.cell_type == "code" for cell in stored):
        cells[0].source = re.sub(r"\n\n|\Z", rf"\n\n{_RERUN}\g<0>", cells[0].source, count=1)
    if page.cited:
        cells.append(page.text_cell(page.references()))
    cells = [cell for cell in cells if cell.source]
    for index, cell in enumerate(cells):
        cell.id = f"cell-{index}"  # Not random, so that an unchanged page gives the same file.
    metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    return v4.new_notebook(cells=cells, metadata=metadata)
