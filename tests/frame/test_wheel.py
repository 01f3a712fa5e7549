"""The package as pip installs it, away from the checkout, and the site that it builds there."""

import json
import os
import posixpath
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from html import unescape

import nbformat
import pytest
from sphinx_external_toc.parsing import parse_toc_yaml

from cmbnb.book.execution import chapters
from cmbnb.book.wheel import WHEEL
from cmbnb.storage import project_root

pytestmark = pytest.mark.slow

PAGES = [posixpath.splitext(page)[0] for page in parse_toc_yaml(project_root() / "_toc.yml")]
MARKUP = re.compile(
    r"\{[\w:-]+\}`|^ *(?:```|:::)+\{|^ *:::|^ *:[\w-]+: |^: |^\(.*\)=$|\$\$ *\(|\\label|<svg", re.M
)


def install(what, folder):
    """Install into `folder`, and return a function that runs Python with only that cmbnb."""
    options = ["-q", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, what], cwd=folder, check=True)

    def python(*arguments):
        # Python looks here before it looks at the checkout's editable install.
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    return python


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder in which an installed cmbnb has run the quick start's command for the notebooks."""
    folder = tmp_path_factory.mktemp("built")
    page = (project_root() / "docs/quickstart.md").read_text(encoding="utf-8")
    arguments = shlex.split(re.search(r"^cmbnb (book .*)", page, re.M)[1])
    install(project_root(), folder)("site/bin/cmbnb", *arguments)
    return folder


@pytest.fixture(scope="module")
def reader(built, tmp_path_factory):
    """The folder and the Python of a reader who has installed as the site's quick start says."""
    folder = tmp_path_factory.mktemp("reader")
    page = (built / "book/docs/quickstart.html").read_text(encoding="utf-8")
    shutil.copy(built / "book/docs" / re.search(r'href="([^"]*\.whl)"', page)[1], folder)
    requirement = re.search(r'pip install "(.*)"', unescape(re.sub("<.*?>", "", page)))[1]
    return folder, install(requirement, folder)


def test_an_installed_package_makes_the_wheel_that_it_came_from(built):
    with zipfile.ZipFile(built / "book" / WHEEL) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if name.startswith("cmbnb/")}
    files = (path for path in (built / "site/cmbnb").rglob("*") if path.is_file())
    installed = [path for path in files if "__pycache__" not in path.parts]
    assert packed.keys() == {path.relative_to(built / "site").as_posix() for path in installed}
    assert [name for name in packed if packed[name] != (built / "site" / name).read_bytes()] == []


def test_the_wheel_holds_all_that_the_commands_need(reader):
    folder, _ = reader

    def python(*arguments):
        # Without site (-S), the checkout's editable install is not on the path.
        path = os.pathsep.join([str(folder / "site"), sysconfig.get_path("purelib")])
        command, environment = [sys.executable, "-S", *arguments], os.environ | {"PYTHONPATH": path}
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    (folder / "flat.txt").write_text("1e-5 2.1e-9\n10 2.1e-9\n")
    result = json.loads(python("site/bin/cmbnb", "project", "flat.txt", "--json"))
    # Planck 2018 VI rejects scale invariance at 8 sigma.
    assert result["delta_chi2_as_given"] ** 0.5 == pytest.approx(8, abs=1)

    code = """
import cmbnb.claims, cmbnb.gaussianity, cmbnb.interactive as drawn, cmbnb.storage
from cmbnb.book.execution import chapters
assert cmbnb.gaussianity.analyse and cmbnb.claims.entries_by_id()
assert "<script>" in drawn.slider_html([], [], description="")
print(root := cmbnb.storage.project_root(), len(chapters(root)), (root / "docs/conf.py").exists())
"""
    count = len(chapters(project_root()))
    assert python("-c", code).split() == [str(folder / "site/cmbnb/_book"), str(count), "True"]


def shown(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [output.get("data", {}) for output in outputs]


@pytest.mark.parametrize("name", ["index.ipynb", "ledger.ipynb"])
def test_a_page_that_quotes_the_others_runs_when_downloaded_alone(name, built, reader, tmp_path):
    _, python = reader
    alone = shutil.copy(built / "book/notebooks/chapters" / name, tmp_path)
    python("-c", "from nbclient.cli import main; main()", "--inplace", alone)
    rerun, stored = (nbformat.read(f / name, 4) for f in (tmp_path, project_root() / "chapters"))
    assert shown(rerun) == shown(stored) != []


def cells(built, page, kind):
    notebook = nbformat.read(built / "notebooks" / f"{page}.ipynb", 4)
    return [cell for cell in notebook.cells if cell.cell_type == kind]


def text(built, page):
    return "\n\n".join(cell.source for cell in cells(built, page, "markdown"))


@pytest.mark.parametrize(
    "text", ["{eq}`a`", ":::{note}", "```{rubric}", "a\n: b", "$$ (a)", "(a)="]
)
def test_markup_would_be_noticed(text):
    assert MARKUP.search(text)


@pytest.mark.parametrize("page", PAGES)
def test_no_markup_is_left_in_a_plain_notebook(built, page):
    outputs = (output for cell in cells(built, page, "code") for output in cell.outputs)
    tables = (output.get("data", {}).get("text/markdown", "") for output in outputs)
    assert MARKUP.findall("\n".join([text(built, page), *tables]).replace("\\`", "`")) == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_notebooks_and_their_headings(built, page):
    prose = re.sub(r"(?s)\$\$.*?\$\$|```.*?```|\$.*?\$|`.*?`", "", text(built, page))
    for path, anchor in re.findall(
        r"\]\((?!https?:|attachment:)([^)#]*)#?((?:\(\w*\)|[^)])*)\)", prose
    ):
        target = posixpath.normpath(f"{page}/../{path}").removesuffix(".ipynb") if path else page
        headings = re.findall(r"^#+ (.*)", text(built, target), re.M)
        assert not anchor or anchor in [re.sub("[`*]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("path", chapters(project_root()), ids=lambda path: path.stem)
def test_a_plain_chapter_has_the_code_of_its_source_and_the_numbers_of_its_page(built, path):
    page = path.relative_to(project_root()).with_suffix("").as_posix()
    source = nbformat.read(built / f"site/cmbnb/_book/{page}.ipynb", 4).cells
    code = [cell for cell in source if cell.cell_type == "code"]
    for original, copy in zip(code, cells(built, page, "code"), strict=True):
        is_folded = bool(re.search("hide-|remove-", str(original.metadata.get("tags"))))
        assert copy.source.endswith(original.source)
        assert copy.metadata.get("jupyter", {}).get("source_hidden", False) == is_folded

    html, plain = (built / f"book/{page}.html").read_text(encoding="utf-8"), text(built, page)
    equations = re.findall(r'class="eqno">\((.*?)\)', html)
    assert re.findall(r"\\tag\{(.*)\}", plain) == [unescape(number) for number in equations]
    figures = re.findall(r'class="caption-number">(.*?) <', html)
    assert re.findall(r"^\*\*(Fig.*?\d)\*\* \S", plain, re.M) == figures
    assert all(unescape(value) in plain for value in re.findall(r'"pasted-text">(.*?)<', html))
    assert plain.count("<details>") == html.count("sd-summary-text")
    cited = set(re.findall(r'bibliography.html#([^"]+)"', html))
    assert plain.partition("\n## References\n")[2].count("\n- ") == len(cited)
