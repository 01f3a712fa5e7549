"""Sphinx's settings. Paths are relative to this folder, and page names to the one above."""

project = html_title = "Testing inflation with the CMB"
author = "The cmbnb developers"

extensions = [
    "myst_nb",
    "sphinx_book_theme",
    "sphinx_copybutton",
    "sphinx_design",
    "sphinx_external_toc",
    "sphinx_multitoc_numbering",
    "sphinx_togglebutton",
    "sphinx-mathjax-offline",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinxcontrib.bibtex",
    "cmbnb.book.sphinx_extension",
    "cmbnb.book.downloads",
]

# The pages
external_toc_exclude_missing = True
exclude_patterns = ["**.ipynb_checkpoints", "_build"]
numfig = True
default_role = "code"
toc_object_entries = False
myst_enable_extensions = ["amsmath", "colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
# The primers have letters, so that the chapters count from 1.
cmbnb_lettered = {"chapters/primer": "A", "chapters/inference": "B"}
# These list things that other pages explain, so a search ranks them last.
cmbnb_lookup_pages = ["chapters/ledger", "chapters/symbols", "docs/api", "docs/bibliography"]

# `cmbnb book` executes the chapters itself: MyST-NB's cache does not notice changes in cmbnb.
nb_execution_mode = "off"
nb_output_stderr = "error"
nb_render_markdown_format = "myst"
nb_merge_streams = True
nb_code_prompt_show = "Show the code"

bibtex_bibfiles = ["references.bib"]
bibtex_reference_style = "author_year_round"
bibtex_default_style = "plain"

# The API page
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True}
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
# Only full cmbnb names must resolve: other packages' inventories would need the network.
nitpick_ignore_regex = [("py:.*", r"(?!cmbnb\.).*")]

# The site
html_theme = "sphinx_book_theme"
html_theme_options = {"home_page_in_toc": True, "navbar_persistent": []}
html_context = {"default_mode": "auto"}
html_static_path = ["_static"]
html_css_files = ["book.css"]
html_js_files = [("book.js", {"defer": "defer"})]
html_favicon = "_static/icon.svg"
html_show_copyright = False
html_sourcelink_suffix = ""
pygments_style = "sphinx"

# The PDF
latex_engine = "xelatex"
latex_documents = [("chapters/index", "cmbnb.tex", project, author, "manual", False)]
latex_use_xindy = False
latex_domain_indices = False
latex_elements = {
    "papersize": "a4paper",
    "extraclassoptions": "oneside",
    "printindex": "",
    "fncychap": "",
    "fvset": r"\fvset{fontsize=\footnotesize}",
    "tableofcontents": r"\renewcommand{\contentsname}{Contents}\sphinxtableofcontents",
    "preamble": r"""
% The bibliography's page has its own heading.
\renewenvironment{sphinxthebibliography}[1]
  {\renewcommand{\chapter}[2]{}\begin{thebibliography}{#1}}{\end{thebibliography}}
% The narrowest column of a table holds a name in code, which cannot be hyphenated.
\setlength{\tymin}{70pt}
% Subscript letters that FreeSerif lacks
\usepackage{newunicodechar}
\newunicodechar{ₖ}{\textsubscript{k}}
\newunicodechar{ₗ}{\textsubscript{l}}
\newunicodechar{ₘ}{\textsubscript{m}}
\newunicodechar{ₙ}{\textsubscript{n}}
\newunicodechar{ₛ}{\textsubscript{s}}
""",
}
