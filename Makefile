# Every target first sets up .venv with the versions pinned in requirements.txt.
PYTHON ?= python3.14
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Two processes, which each take whole files, since the cells of a notebook share a kernel.
# In their own order the files end with the chapters, which are short, so the two finish together.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: book html test quick-test notebook-diffs browser-test lint bench refresh lab edit pdf pin

book: $(READY)  ## execute every chapter and render to _build/html
	$(BIN)/cmbnb book --out _build/html

html: $(READY)  ## render the stored outputs to _build/html
	$(BIN)/cmbnb book --out _build/html --no-execute

pdf: $(READY)  ## typeset the stored outputs as _build/pdf/cmbnb.pdf; needs XeLaTeX
	$(BIN)/cmbnb book --out _build/pdf --no-execute --pdf

test: $(READY)  ## run the unit tests, then rerun every chapter against its stored outputs
	$(PYTEST) --nbval --nbval-current-env tests chapters

quick-test: $(READY)  ## run the unit tests that are not slow
	$(PYTEST) -m 'not slow and not browser'

browser-test: html  ## check every rendered page in Chromium
	$(PYTEST) -m browser

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python benchmarks/run.py

refresh: $(READY)  ## execute the notebooks in place; CHAPTERS="chapters/primer.ipynb" picks some
	$(BIN)/python -c 'import sys, cmbnb.book; cmbnb.book.refresh(sys.argv[1:])' $(CHAPTERS)

lab: _build/lab/index.html $(BIN)/jupyter-lab  ## open your own copies of the chapters, in notebooks/
	$(BIN)/python -c 'import cmbnb.book.workspace as w; w.update_notebooks("_build/lab", "notebooks")'
	$(BIN)/jupyter-lab --ServerApp.root_dir=notebooks notebooks/chapters/index.ipynb

edit: $(READY) $(BIN)/jupyter-lab  ## open the chapters' source, with its markup, in JupyterLab
	$(BIN)/jupyter-lab chapters

_build/lab/index.html: $(READY) _toc.yml \
		$(wildcard chapters/*.* chapters/*/*.ipynb docs/*.* cmbnb/book/*.py)
	$(BIN)/cmbnb book --out _build/lab --no-execute

$(BIN)/jupyter-lab: | $(READY)
	$(BIN)/python -m pip install -q -c requirements.txt jupyterlab

notebook-diffs: $(READY)  ## make git compare and merge this clone's notebooks cell by cell
	test -x $(BIN)/nbdime || $(BIN)/python -m pip install -q -c requirements.txt nbdime
	git config diff.jupyternotebook.command '"$(abspath $(BIN))/git-nbdiffdriver" diff'
	git config merge.jupyternotebook.driver '"$(abspath $(BIN))/git-nbmergedriver" merge %O %A %B %L %P'

pin:  ## pin the latest releases that pyproject.toml allows; needs uv
	uv pip compile -q pyproject.toml --extra dev --universal --upgrade \
		--no-annotate --custom-compile-command 'make pin' -o requirements.txt

# The stamp is a copy, so that a checkout which only touches the pins needs no network.
$(READY): requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' || \
		{ echo "the pinned wheels need Python 3.14: make PYTHON=/path/to/python3.14" >&2; exit 2; }
	@$(PYTHON) -c 'import sys, platform as p; sys.exit(\
		p.system() != "Linux" and (p.system(), p.machine()) != ("Darwin", "arm64"))' || \
		{ echo "the pinned wheels need Linux or an arm64 Python on macOS: on Windows use WSL;" \
			"numba has none for an Intel Mac" >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	cmp -s $< $@ || $(BIN)/python -m pip install -q --disable-pip-version-check -r $< -e .
	cp $< $@
