"""Sphinx's settings for `make docs`. The sources are the repository's Markdown, read in place."""

import re
import shutil
from pathlib import Path

from fastcluster_engine import __version__

project = "fastcluster-engine"
release = __version__
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/api/*.rst"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

templates_path = [str(Path(__file__).with_name("templates"))]
myst_heading_anchors = 3
smartquotes_action = "D"  # Dashes only, so that a quoted value can be copied.
default_role = "literal"
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autodoc_default_options = {"members": True, "inherited-members": True}
napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = html_copy_source = False


def add_navigation(app, name, source):
    """The README's table of pages becomes the sidebar, with a section for each row."""
    if name != root_doc:
        return
    for topic, cell in re.findall(r"^\| ([\w ]+) \| (\[.*) \|$", source[0], re.M):
        pages = "\n".join(re.findall(r"\]\((.*?)\.md\)", cell))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {topic}\n\n{pages}\n```\n"


def is_foreign(app, kind, name, member, skip, options):
    """Leave out the methods that a class inherits from scikit-learn or Python."""
    inherited = callable(member) and not (getattr(member, "__module__", None) or "").startswith(
        "fastcluster_engine"
    )
    return skip or inherited or name.endswith("_request")


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("autodoc-skip-member", is_foreign)
    app.connect("build-finished", add_index)
