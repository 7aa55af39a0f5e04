"""Sphinx's settings. `make docs` builds from the top folder, so links work as on a git host."""

import re

import cirq_subpure

project = "cirq_subpure"
release = cirq_subpure.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.typer"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "build"]
html_theme = "furo"
html_show_copyright = False
# Dashes only, since the quotes in docstrings are those of code.
smartquotes_action = "D"

myst_heading_anchors = 3

default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
# Keeps the last character of fitted attributes, such as `angles_`, from making a link.
strip_signature_backslash = True


def escape_kets(app, what, name, obj, options, lines):
    """In reStructuredText, the bar of a ket would begin a substitution."""
    lines[:] = [re.sub(r"\|(?=\S+⟩)", r"\\|", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_kets)
