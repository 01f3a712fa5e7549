"""The build, on a small book with the real configuration."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import nbformat
import pytest
from nbformat import v4

from cmbnb import book
from cmbnb.book.execution import chapters
from cmbnb.book.wheel import WHEEL
from cmbnb.book.workspace import NOTEBOOKS
from cmbnb.errors import CmbnbError
from cmbnb.storage import project_root

pytestmark = pytest.mark.slow

PROJECT = project_root()


def write_chapter(root, name, code, data=(), prose=""):
    stored = v4.new_output("stream", text="stored output")
    cells = [v4.new_markdown_cell(f"# {name}\n{prose}"), v4.new_code_cell(code, outputs=[stored])]
    metadata = {"cmbnb": {"data": list(data)}, "language_info": {"name": "python"}}
    notebook = v4.new_notebook(cells=cells, metadata=metadata)
    nbformat.write(notebook, root / "chapters" / f"{name}.ipynb")


def write_contents(root, *names):
    pages = "".join(f"- file: chapters/{name}\n" for name in names)
    (root / "_toc.yml").write_text(f"format: jb-book\nroot: chapters/index\nchapters:\n{pages}")


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "source"
    shutil.copytree(PROJECT / "docs/_static", root / "docs/_static")
    shutil.copy(PROJECT / "docs/references.bib", root / "docs")
    shutil.copy(PROJECT / "docs/conf.py", root / "docs")
    (root / "data").mkdir()
    (root / "chapters").mkdir()
    (root / "chapters/index.md").write_text("# Front")
    write_contents(root, "one")
    monkeypatch.setenv("CMBNB_DATA", str(tmp_path / "no data"))
    return root


def test_build_and_rebuild(root, tmp_path):
    write_contents(root, "ledger", "one", "needy")
    write_chapter(root, "one", "print(111 * 111)")
    write_chapter(root, "ledger", "print('fresh', '12321' in open('one.ipynb').read())")
    write_chapter(root, "needy", "1 / 0", data=["vsa"])
    source = (root / "chapters/one.ipynb").read_bytes()
    out, said = tmp_path / "out", []
    assert book.build(out, root=root, say=said.append).is_file()
    assert "fresh True" in (out / "chapters/ledger.html").read_text()
    assert "stored output" in (out / "chapters/needy.html").read_text()
    assert "needy.ipynb" in said[-2] and "cmbnb data vsa" in said[-2]
    assert (root / "chapters/one.ipynb").read_bytes() == source

    (out / "chapters/mine.txt").write_text("not the book's")
    write_contents(root, "one")
    book.build(out, root=root, execute=False)
    assert sorted(os.listdir(out / "chapters")) == ["index.html", "mine.txt", "one.html"]
    assert "stored output" in (out / "chapters/one.html").read_text()


def test_a_glued_number_shows_in_jupyter_and_only_in_the_prose_of_the_page(root, tmp_path):
    code = "from cmbnb.notebook import glue; glue('half', 1 / 2, '.2f')"
    write_chapter(root, "one", code, prose="It is {glue:text}`half`.")
    book.build(tmp_path / "out", root=root)
    page = (tmp_path / "out/chapters/one.html").read_text()
    assert page.count("0.50<") == 1 and '"pasted-text">0.50<' in page
    copy = nbformat.read(tmp_path / "out/notebooks/chapters/one.ipynb", 4)
    assert copy.cells[0].source.endswith("It is 0.50.") and copy.cells[1].outputs == []
    with zipfile.ZipFile(tmp_path / "out" / WHEEL) as wheel:
        executed = nbformat.reads(wheel.read("cmbnb/_book/chapters/one.ipynb").decode(), 4)
    assert executed.cells[1].outputs[0].data["text/html"] == "<code>half</code> 0.50"


def test_the_front_page_quotes_the_run_of_its_own_build(root, tmp_path):
    """The package's own chapter of this name holds another value."""
    write_contents(root, "ledger", "primer")
    (root / "data/claims.toml").touch()
    write_chapter(root, "primer", "from cmbnb.notebook import glue; glue('fresh', 111 * 111)")
    code = "from cmbnb.notebook import quote; quote('primer.ipynb', 'fresh')"
    write_chapter(root, "ledger", code, prose="It is {glue:text}`fresh`.")
    book.build(tmp_path / "out", root=root)
    assert ">12321<" in (tmp_path / "out/chapters/ledger.html").read_text()


@pytest.mark.parametrize("address", ["", "https://github.com/OWNER/NAME"])
def test_pages_link_to_a_repository_only_if_they_are_given_one(root, monkeypatch, address):
    monkeypatch.setenv("CMBNB_REPOSITORY", address)
    monkeypatch.setenv("CMBNB_COMMIT", "abc123")
    write_chapter(root, "one", "1", prose="```{clone}\n```")
    book.build(root / "out", root=root, execute=False)
    page, front = ((root / f"out/chapters/{name}.html").read_text() for name in ("one", "index"))
    links = re.findall(r'href="(https://(?:github.com|mybinder.org)[^"]*)"', page)
    notebook = "notebooks/chapters/one.ipynb"
    binder = f"https://mybinder.org/v2/gh/OWNER/NAME/abc123?urlpath=lab/tree/{notebook}"
    assert links == ([binder, address] if address else [])
    assert ("git clone" in page) == bool(address) and "mybinder" not in front
    assert f'href="../{notebook}"' in page


def test_the_workflow_and_binder_give_what_the_links_need():
    workflow = (PROJECT / ".github/workflows/book.yml").read_text()
    assert "CMBNB_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}" in workflow
    assert f"--notebooks {NOTEBOOKS}\n" in (PROJECT / ".binder/postBuild").read_text()


def test_a_failing_cell_fails_the_build(root, tmp_path):
    write_chapter(root, "one", "1 / 0")
    with pytest.raises(CmbnbError, match=r"one\.ipynb failed in cell 2: ZeroDivisionError"):
        book.build(tmp_path / "out", root=root)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("victim", "status", "message"), [("getppid", 130, "interrupted"), ("getpid", 2, "kernel died")]
)
def test_a_killed_build_or_kernel_ends_in_one_line(root, victim, status, message):
    write_chapter(root, "one", f"import os, time; os.kill(os.{victim}(), 15); time.sleep(60)")
    code = (
        "import pathlib, sys, cmbnb.book.builder, cmbnb.cli\n"
        "cmbnb.book.builder.project_root = pathlib.Path.cwd\n"
        "sys.exit(cmbnb.cli.main(['book', '--out', 'out']))"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert (run.returncode, run.stderr.count("\n")) == (status, 1), run.stderr
    assert message in run.stderr
    assert not (root / "out").exists()


def test_a_warning_fails_the_build(root, tmp_path):
    write_chapter(root, "one", "", prose="See {eq}`nowhere`.")
    said = []
    with pytest.raises(CmbnbError, match="did not render"):
        book.build(tmp_path / "out", root=root, execute=False, say=said.append)
    assert "nowhere" in said[-1]


def test_a_folder_of_other_things_is_refused(root):
    with pytest.raises(CmbnbError, match="other than an earlier book"):
        book.build(root / "docs", root=root)


@pytest.mark.parametrize("folder", ["", "_toc.yml", "out/notebooks"])
def test_an_unfit_folder_for_the_notebooks_is_refused_before_the_build(root, monkeypatch, folder):
    monkeypatch.chdir(root)
    with pytest.raises(CmbnbError, match="; name a"):
        book.build("out", root=root, notebooks=folder)


@pytest.mark.parametrize(("ci", "outcome"), [("", "2 skipped"), ("true", "1 failed, 1 error")])
def test_missing_data_skips_a_check_except_in_ci(root, ci, outcome):
    shutil.copy(PROJECT / "conftest.py", root)
    write_chapter(root, "one", "1 / 0", data=["vsa"])
    (root / "test_it.py").write_text("from cmbnb.datasets import load\ndef test(): load('cbi')")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-ra"]
    run = subprocess.run(
        command, cwd=root, env=os.environ | {"CI": ci}, capture_output=True, text=True
    )
    assert outcome in run.stdout
    assert "cmbnb data vsa" in run.stdout and "cmbnb data cbi" in run.stdout


def test_the_contents_list_every_chapter():
    notebooks = PROJECT.glob("chapters/**/*.ipynb")
    assert set(chapters(PROJECT)) == {n for n in notebooks if "checkpoint" not in n.name}
